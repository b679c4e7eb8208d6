"""Time to a target quality for the MLST search and the GAN, against their published recipes."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from timing import BenchmarkConfig, Row

from cmst_utils import FitData, Stylizer
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.sampling import load_color, load_gray
from cmst_utils.evaluation.distances import compute_histogram_distance, compute_kernel_distance
from cmst_utils.params.mlst import MlstSettings
from cmst_utils.params.translators import ContrastiveGanSettings
from cmst_utils.study.fidelity import score_pairs
from cmst_utils.study.realism import describe_images, read_description
from cmst_utils.study.study import Study
from cmst_utils.stylizers.intensity import compute_histogram
from cmst_utils.stylizers.mlst import search as mlst
from cmst_utils.stylizers.neural.contrastive_gan import ContrastiveGan
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import save_stylizer
from cmst_utils.training import train

EVALUATION_IMAGE_COUNT = 100
SEEDS = (0, 1, 2)
BASELINE_SEARCH_SETTINGS = MlstSettings(
    search="relaxed", batch_size=4, load_size=256, crop_size=192, learning_rate=4e-3
)
BASELINE_GAN_SETTINGS = ContrastiveGanSettings(precision="float32")


class TrainingTimeout(Exception):
    pass


@dataclass
class TimedContext(RuntimeContext):
    """Calls `callback(training_seconds)` every `interval` seconds, and stops after `timeout`."""

    checkpoint_seconds: float = np.inf
    timeout: float = 0
    interval: float = 0
    callback: Callable[[float], None] = lambda _: None
    training_seconds: float = 0  # excludes the time spent in `callback`
    interval_start: float = 0

    def report_progress(self, done: int, total: int) -> None:
        self.interval_start = self.interval_start or time.perf_counter()
        elapsed = time.perf_counter() - self.interval_start
        if elapsed >= self.interval:
            self.training_seconds += elapsed
            self.callback(self.training_seconds)
            self.interval_start = time.perf_counter()
        if self.training_seconds >= self.timeout:
            raise TrainingTimeout


def get_fit_data(study: Study, method: str) -> FitData:
    return study.get_fit(method, METHODS[method].stylizer).arguments["data"]


def time_fit(study: Study, method: str, seed: int, **overrides: Any) -> tuple[Stylizer, float]:
    settings = study.get_settings(method, method, {method: overrides})
    data = get_fit_data(study, method)
    with tempfile.TemporaryDirectory() as directory:
        context = RuntimeContext(Path(directory))
        start_time = time.perf_counter()
        stylizer = METHODS[method].stylizer.fit_function(data, settings, seed, context)
        return stylizer, time.perf_counter() - start_time


def compute_validation_distance(study: Study, stylizer: Stylizer) -> float:
    real = [compute_histogram(load_gray(frame)) for frame in study.data.thermal.val]
    frames = study.data.color.sample(EVALUATION_IMAGE_COUNT, 0)
    rng = np.random.default_rng(0)
    images = (stylizer(load_color(frame, 320), rng=rng) for frame in frames for _ in range(8))
    stylized = list(map(compute_histogram, images))
    return compute_histogram_distance(np.mean(stylized, axis=0), np.mean(real, axis=0))


def measure_search(config: BenchmarkConfig) -> Iterator[Row]:
    """The target is the baseline's lowest distance, timed when the baseline first reaches it."""
    study = config.create_study()

    def run_baseline() -> list[tuple[float, float]]:
        curve = []
        torch.manual_seed(0)
        search = mlst.PolicySearch(BASELINE_SEARCH_SETTINGS, 0, "cpu")

        def record_distance(seconds: float) -> None:
            curve.append((compute_validation_distance(study, search.policy.export()), seconds))

        timeout = 600 * config.timeout_scale
        directory = config.work_directory / "search"
        context = TimedContext(
            directory, timeout=timeout, interval=timeout / 10, callback=record_distance
        )
        with suppress(TrainingTimeout), patch.object(mlst, "PolicySearch", return_value=search):
            mlst.fit_unsupervised(get_fit_data(study, "mlst"), BASELINE_SEARCH_SETTINGS, 0, context)
        return curve

    target, baseline_seconds = min(config.get_or_measure("search", run_baseline))
    speedups = []
    results = []
    for seed in SEEDS:
        for steps in (60, 125, 250, 500, 1000):
            policy, seconds = time_fit(study, "mlst", seed, steps=steps)
            distance = compute_validation_distance(study, policy)
            if distance <= target:
                speedups.append(baseline_seconds / seconds)
                results.append(f"{distance:.0f} in {seconds:.0f} s")
                break
    detail = f"baseline {target:.0f} in {baseline_seconds:.0f} s; cmst {', '.join(results)}"
    values = speedups if len(speedups) == len(SEEDS) else []
    yield Row("MLST search", "Faster AutoAugment's recipe", values, detail=detail)


def evaluate_gan(study: Study, stylizer: Stylizer) -> dict[str, float]:
    """Return the kernel distance to the validation frames, and SSIM on the validation pairs."""
    recipe = METHODS["contrastive_gan"].stylizer
    val = study.data.thermal.val
    color_frames = study.data.color.sample(EVALUATION_IMAGE_COUNT, 0)
    features = []
    with tempfile.TemporaryDirectory() as directory:
        context = RuntimeContext(Path(directory))
        save_stylizer(stylizer, recipe, context.directory)
        for frames, fit in [(val, ()), (color_frames, (recipe, context.directory))]:
            describe_images(context, frames, study.params.analysis, 640, *fit)
            features.append(read_description(context.directory)["features"])
        ssim = score_pairs(stylizer, val.pairs, 640, context)["ssim"]
    return {"distance": compute_kernel_distance(*features), "ssim": ssim}


def measure_gan(config: BenchmarkConfig) -> Iterator[Row]:
    study = config.create_study()

    def run_baseline() -> dict[str, float]:
        torch.manual_seed(0)
        trainer = ContrastiveGan(get_fit_data(study, "contrastive_gan"), BASELINE_GAN_SETTINGS)
        timeout = 2400 * config.timeout_scale
        context = TimedContext(config.work_directory / "gan", timeout=timeout, interval=timeout)
        with suppress(TrainingTimeout):
            train(trainer, trainer.create_phases(), context, 0, "float32")
        metrics = evaluate_gan(study, trainer.create_stylizer(0))
        return {"seconds": context.training_seconds, **metrics}

    baseline = config.get_or_measure("gan", run_baseline)
    settings = study.params.contrastive_gan
    speedups = []
    for fraction in (0.25, 0.5, 1):
        steps = {
            key: round(fraction * getattr(settings, key)) for key in ("steps", "warm_up_steps")
        }
        stylizer, seconds = time_fit(study, "contrastive_gan", 0, **steps)
        result = {"seconds": seconds, **evaluate_gan(study, stylizer)}
        if result["distance"] <= baseline["distance"] and result["ssim"] >= baseline["ssim"]:
            speedups.append(baseline["seconds"] / seconds)
            break
    template = "distance {distance:.2f}, SSIM {ssim:.3f} in {seconds:.0f} s"
    detail = f"baseline {template.format(**baseline)}; cmst {template.format(**result)}"
    yield Row("Contrastive GAN on the CPU", "Published recipe", speedups, detail=detail)
