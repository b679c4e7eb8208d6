"""Jobs and tables that evaluate stylized images without training a detector on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cmst_utils.evaluation.distances import compute_histogram_distance, compute_kernel_distance
from cmst_utils.jobs.job import Job
from cmst_utils.params.translators import ABLATIONS, PUBLISHED_SCHEDULES
from cmst_utils.structures.frames import FrameSet, ThermalData
from cmst_utils.study.embedding import embed_features, extract_features
from cmst_utils.study.fidelity import CONSTANT_GRAY, V_CHANNEL, score_control, score_stylizer
from cmst_utils.study.grid import Trial
from cmst_utils.study.realism import describe_images, read_description
from cmst_utils.study.study import Overrides, Study
from cmst_utils.stylizers.registry import METHODS

REAL = "real"
CONTROLS = ["gray", "gray_inverted"]
FIDELITY_COLUMNS = ["dataset", "method", "psnr", "ssim", "pairs", "study", "note"]
CONTROL_FRAME_COUNT = 200  # sample size for the constant control's mean intensity


def select_stylizing_methods(study: Study, names: list[str]) -> list[str]:
    """Return the methods that have a stylizer, or none if there are no color images."""
    names = names if study.get_color_frames() else []
    return [name for name in dict.fromkeys(names) if study.available_methods[name].stylizer]


def _get_job_inputs(study: Study, name: str, overrides: Overrides | None = None) -> dict[str, Any]:
    recipe = study.available_methods[name].stylizer
    size = study.params.detector.photo_size
    return {"recipe": recipe, "fit": study.get_fit(name, recipe, overrides=overrides), "size": size}


def _sample_reference_frames(study: Study) -> FrameSet:
    """Sample the real frames to compare with: validation frames, if there are at least two."""
    thermal = study.data.thermal
    frames = thermal.val if len(thermal.val) > 1 else thermal.fit_frames
    return frames.sample(study.params.analysis.images, 0).unpaired


def create_description_jobs(study: Study, names: list[str]) -> dict[str, Job]:
    """Create one job for the real frames, and one per method on the same color images."""
    settings = study.params.analysis
    size = study.params.detector.photo_size
    inputs = {REAL: {"frames": _sample_reference_frames(study), "size": size}}
    for name in select_stylizing_methods(study, names):
        frames = study.get_color_frames(name).sample(settings.images, 0)
        inputs[name] = {"frames": frames, **_get_job_inputs(study, name)}
    return {
        name: study.create_job(
            "describe", f"describe {name}", describe_images, 0.03, 2, settings=settings, **arguments
        )
        for name, arguments in inputs.items()
    }


def read_histograms(jobs: dict[str, Job]) -> dict[str, np.ndarray]:
    return {name: read_description(job.directory)["histogram"] for name, job in jobs.items()}


def create_realism_table(study: Study, jobs: dict[str, Job]) -> pd.DataFrame:
    """Tabulate distances to real frames (the first row), and each class's median contrast."""
    descriptions = {name: read_description(job.directory) for name, job in jobs.items()}
    real = descriptions[REAL]
    rows = []
    for name, description in descriptions.items():
        histogram = description["histogram"]
        features = description["features"]
        row: dict[str, Any] = {"dataset": study.params.name, "method": name}
        row["histogram_distance"] = row["kernel_distance"] = np.nan
        if name != REAL:
            row["histogram_distance"] = compute_histogram_distance(histogram, real["histogram"])
            if min(len(features), len(real["features"])) > 1:
                row["kernel_distance"] = compute_kernel_distance(features, real["features"])
        labels, contrasts = description["contrasts"].T
        medians = pd.Series(contrasts).groupby(labels).median()
        row |= {f"contrast_{c}": medians.get(i, np.nan) for i, c in enumerate(study.data.classes)}
        caveat = "" if study.params.analysis.pretrained else "untrained features"
        rows.append(row | {"note": "; ".join(filter(None, [study.format_caveat(name), caveat]))})
    return pd.DataFrame(rows)


@dataclass(frozen=True)
class Comparison:
    """One row of the fidelity table."""

    dataset: str
    method: str
    note: str
    job: Job


def get_held_out_pairs(study: Study) -> dict[str, tuple[ThermalData, FrameSet]]:
    """Return the test pairs of the study and of `cameras`, except those that a fit may use."""
    datasets = {study.params.name: (study.data.thermal, study.data.thermal.test.pairs)}
    for name, settings in study.params.cameras.items():
        datasets[name] = study.cameras[name], study.get_unseen_test_frames(settings).pairs
    return {name: (data, pairs.without_labels) for name, (data, pairs) in datasets.items() if pairs}


def _get_variants(study: Study) -> dict[str, tuple[str, Overrides]]:
    """Map each row name of the fidelity table to a method name and its overrides."""
    variants: dict[str, tuple[str, Overrides]] = {}
    for name in select_stylizing_methods(study, study.methods):
        group = study.available_methods[name].recipes[0].settings or ""
        has_schedule = study.params.own_schedules and group in PUBLISHED_SCHEDULES
        if name not in study.params.stylized_folders:
            variants[name] = name, {group: PUBLISHED_SCHEDULES[group]} if has_schedule else {}
    if study.params.ablations:
        name = "contrastive_gan"
        schedule = PUBLISHED_SCHEDULES[name] if study.params.own_schedules else {}
        for ablation, overrides in {"": {}, **ABLATIONS}.items():
            variants[f"{name} {ablation}".strip()] = name, {name: {**schedule, **overrides}}
    return variants


def create_fidelity_jobs(study: Study) -> list[Comparison]:
    """Score every stylizer on every set of held-out pairs, after the two controls."""
    comparisons = []
    size = study.params.detector.photo_size
    for dataset, (data, pairs) in get_held_out_pairs(study).items():
        train = data.fit_frames.sample(CONTROL_FRAME_COUNT, 0).without_labels
        for control in (V_CHANNEL, CONSTANT_GRAY):
            inputs = {"control": control, "train": train, "pairs": pairs, "size": size}
            job = study.create_job("fidelity", f"score {control}", score_control, 0.01, **inputs)
            comparisons.append(Comparison(dataset, control, study.format_caveat(), job))
        for variant, (name, overrides) in _get_variants(study).items():
            inputs = {"pairs": pairs, **_get_job_inputs(study, name, overrides)}
            job = study.create_job("fidelity", f"score {variant}", score_stylizer, 0.03, **inputs)
            comparisons.append(Comparison(dataset, variant, study.format_caveat(name), job))
    return comparisons


def create_fidelity_table(study: Study, comparisons: list[Comparison]) -> pd.DataFrame:
    """The `dataset` column names the source of the pairs; `study` names that of the fit."""
    rows = [
        {**vars(row), **row.job.result, "pairs": len(row.job.arguments["pairs"])}
        for row in comparisons
    ]
    return pd.DataFrame(rows, columns=FIDELITY_COLUMNS).assign(study=study.params.name)


def create_embedding_job(study: Study, trial: Trial, stylizer: str) -> Job:
    """Embed the features that the trial's detector computes for Figure 8's four image sets."""
    size = study.params.detector.photo_size
    frames = _sample_reference_frames(study)
    color_frames = study.get_color_frames().sample(study.params.analysis.images, 0)
    augmenter = "mlst_aug" if "mlst_aug" in study.methods else "aug"
    image_sets = {  # the names are part of the job key
        "real": {"frames": frames, "size": size},
        "colour": {"frames": color_frames, "size": size, "recipe": METHODS["identity"].stylizer},
        f"augmented ({augmenter})": {
            "frames": frames,
            "size": size,
            "recipe": METHODS[augmenter].augmenter,
            "fit": study.get_main_fit(augmenter),
        },
        f"stylized ({stylizer})": {
            "frames": study.get_color_frames(stylizer).sample(len(color_frames), 0),
            **_get_job_inputs(study, stylizer),
        },
    }
    features = {
        key: study.create_job(
            "features", f"features of {key}", extract_features, 0.03, detector=trial.train, **inputs
        )
        for key, inputs in image_sets.items()
    }
    return study.create_job("umap", "UMAP", embed_features, 0.1, **features)
