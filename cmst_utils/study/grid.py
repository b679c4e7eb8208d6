"""The benchmark grid: one trial per method, frame count, synthetic count and seed."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from cmst_utils.jobs.job import Job
from cmst_utils.study.detector_jobs import run_export_job, run_scoring_job, run_training_job
from cmst_utils.study.study import Overrides, Study
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.rendering import render_color_images

TRAINING_VERSION = 2


@dataclass(frozen=True)
class Trial:
    """The jobs of one detector. Only the `test` job receives the test frames."""

    method: str
    real_frames: int
    synthetic_per_batch: int
    seed: int
    train: Job
    val: Job
    test: Job


def get_benchmark_skip_reason(study: Study) -> str | None:
    if not study.data.has_labels:
        return "The benchmark needs labels, and the thermal or the color dataset has none."
    if not study.data.color and not study.benchmarked_methods:
        return "Every method needs labeled color images. Set color.path, or add `none` to methods."
    if not study.data.thermal.test.box_count:
        return "The benchmark needs test frames that contain a requested class, and there are none."
    return None


def _create_mix_arguments(
    study: Study, name: str, recipe: Recipe, fit: Job | Path | None, size: int
) -> dict[str, Any]:
    """Return the training arguments for a stylizer. A neural one renders each image only once."""
    frames = study.get_color_frames(name)
    if not recipe.neural:
        return {"color_frames": frames, "stylizer": recipe, "stylizer_fit": fit}
    inputs = {"recipe": recipe, "fit": fit, "color_frames": frames, "photo_size": size}
    job = study.create_job(f"render-{name}", f"render {name}", render_color_images, 0.1, **inputs)
    return {"color_frames": frames, "rendered": job}


def create_trial(
    study: Study,
    name: str,
    frame_count: int,
    synthetic_count: int | None,
    seed: int,
    overrides: Overrides | None = None,
) -> Trial:
    """If `synthetic_count` is None, the method derives it from `frame_count`."""
    thermal = study.data.thermal
    settings = study.get_settings(name, "detector", overrides)
    method = study.available_methods[name]
    synthetic_count = (synthetic_count or method.mix(frame_count)) if method.stylizer else 0
    arguments: dict[str, Any] = {}
    if method.augmenter:
        fit = study.get_fit(name, method.augmenter, frame_count, seed, overrides)
        arguments |= {"augmenter": method.augmenter, "augmenter_fit": fit}
    if method.stylizer:
        fit = study.get_fit(name, method.stylizer, frame_count, seed, overrides)
        arguments |= _create_mix_arguments(study, name, method.stylizer, fit, settings.photo_size)
        arguments["synthetic_per_batch"] = synthetic_count
    label = f"{name}, {frame_count} frames, seed {seed}"
    train = study.create_job(
        f"detector-{name}",
        f"train {label}",
        run_training_job,
        1,
        TRAINING_VERSION,
        real_frames=study.sample_labeled_frames(frame_count, seed).unpaired,
        preprocessing=study.preprocessing,
        settings=settings.reset_unused_fields(uses_color_images=bool(method.stylizer)),
        steps=settings.get_step_count(len(thermal.fit_frames)),  # the same for any real_frames
        seed=seed,
        **arguments,
    )
    val, test = (
        study.create_job(
            f"score-{split}",
            f"score {label}",
            run_scoring_job,
            0.03,
            detector=train,
            frames=frames,
            miss_rate=study.data.thermal_format == "kaist",
        )
        for split, frames in [("val", thermal.val), ("test", thermal.test)]
    )
    return Trial(name, frame_count, synthetic_count, seed, train, val, test)


def create_trials(study: Study) -> list[Trial]:
    """A method without a stylizer has one trial for all values of `synthetic_per_batch`."""
    axes = study.benchmarked_methods, study.frame_counts, study.synthetic_counts, study.params.seeds
    trials = [create_trial(study, *coordinates) for coordinates in product(*axes)]
    return list({trial.train.key: trial for trial in trials}.values())


def select_first_trials(trials: list[Trial]) -> dict[str, Trial]:
    first_trials: dict[str, Trial] = {}
    for trial in trials:
        first_trials.setdefault(trial.method, trial)
    return first_trials


def create_export_job(study: Study, trials: list[Trial]) -> Job:
    """Export the detector with the best validation mAP@0.5, with its preprocessing."""
    best = max(trials, key=lambda trial: trial.val.result["map50"] or 0)
    training = {key: getattr(best, key) for key in ("method", "real_frames", "seed")}
    about = {"input": study.preprocessing.to_json(), "trained": training}
    label = "export the detector"
    return study.create_job("export", label, run_export_job, 0.05, detector=best.train, about=about)


def create_detection_table(study: Study, trials: list[Trial]) -> pd.DataFrame:
    """Return one row per finished trial. Scores are on test frames, except `val_map50`."""
    rows = [
        {
            "dataset": study.params.name,
            "method": trial.method,
            "real_frames": trial.real_frames,
            "synthetic_per_batch": trial.synthetic_per_batch,
            "seed": trial.seed,
            **trial.test.result,
            "val_map50": trial.val.result["map50"],
            "seconds": round(trial.train.record["seconds"], 1),
            "cpu_seconds": round(trial.train.record["cpu_seconds"], 1),
            "device": trial.train.record["device"],
            "hardware": trial.train.record.get("hardware", ""),
            "detector": study.params.detector.name,
            "note": study.format_caveat(trial.method, include_detector=True),
        }
        for trial in trials
    ]
    score_columns = [*trials[0].test.result, "val_map50"]
    return pd.DataFrame(rows).astype(dict.fromkeys(score_columns, float))
