"""Policy speed compared with albumentations, and the fraction of a step spent in `mlst_object`."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import loky
import numpy as np
from timing import BenchmarkConfig, Row, compute_ratios, run_cmst, time_call, time_interleaved

from cmst_utils import load_stylizer
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.pixels.io import read_color, write_image
from cmst_utils.data.sampling import resize_image
from cmst_utils.jobs.worker import JobPayload
from cmst_utils.study.grid import create_trials
from cmst_utils.stylizers.mlst.policy import Policy
from cmst_utils.stylizers.object_aware.compositor import TileCompositor
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import save_stylizer

# One operation per stage, always applied, so that both implementations do the same work.
MAGNITUDES = {"brightness": 0.2, "contrast": 0.5, "solarize": 0.6, "gamma": 40, "blur": 1.5}
SIZES = {"320x240": (320, 240), "640x480": (640, 480), "4000x3000": (4000, 3000)}


def save_policy(directory: Path) -> Path:
    stages = [{n: {"chosen": 1, "applied": 1, "magnitude": m}} for n, m in MAGNITUDES.items()]
    save_stylizer(Policy.from_state({"stages": stages}, {}), METHODS["mlst"].stylizer, directory)
    return directory


def create_baseline_transform(gray_method: str) -> Callable[..., Any]:
    """`gray_method` is `weighted_average` (luma, the fastest) or `average` (as in the paper)."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a

    transforms = [
        a.ToGray(1, gray_method, p=1),
        a.RandomBrightnessContrast(0.2, (0, 0.5), p=1),
        a.Solarize((0.6, 0.6), p=1),
        a.RandomGamma((60, 140), p=1),
        a.GaussianBlur((3, 3), (0.01, 1.5), p=1),
    ]
    return a.Compose(transforms)


def measure_policy(config: BenchmarkConfig) -> Iterator[Row]:
    policy = load_stylizer(save_policy(config.work_directory / "chain"))
    rng = np.random.default_rng(0)
    frames = config.create_study().data.color.sample(8, 0)
    source_images = [read_color(frame.image.path) for frame in frames]
    luma, mean = map(create_baseline_transform, ("weighted_average", "average"))
    calls = [lambda x: policy(x, rng=rng), lambda x: luma(image=x), lambda x: mean(image=x)]
    cv2.setNumThreads(1)
    for name, size in SIZES.items():
        images = [resize_image(image, *size) for image in source_images] * max(1, 8000 // size[0])
        loops = (lambda call=call, images=images: list(map(call, images)) for call in calls)
        policy_times, *baseline_times = time_interleaved(*loops)
        detail = f"{1000 * min(policy_times) / len(images):.2f} ms per image"
        for gray_method, times in zip(("luma", "channel mean"), baseline_times, strict=True):
            speedups = compute_ratios(times, policy_times)
            yield Row(f"A policy, {name}", f"albumentations, {gray_method}", speedups, "x", detail)


def measure_directory(config: BenchmarkConfig) -> Iterator[Row]:
    """The time of `cmst stylize` includes interpreter startup; the baselines run in-process."""
    frames = config.create_study().data.color
    transform = create_baseline_transform("weighted_average")
    policy_directory = save_policy(config.work_directory / "chain")
    for name, count in [("640x480", 4000), ("4000x3000", 100)]:
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "images")
            output = Path(directory, "out")
            for index in range(50):
                image = resize_image(read_color(frames[index].image.path), *SIZES[name])
                write_image(source / f"{index}.jpg", image)
            for index in range(50, count):
                shutil.copy(source / f"{index % 50}.jpg", source / f"{index}.jpg")
            converters: list[Callable[[Path, Path], None]] = [
                partial(run_cmst, "stylize", policy_directory),
                partial(transform_sequentially, transform),
                transcode_images,
            ]
            calls = (partial(run_converter, convert, source, output) for convert in converters)
            cmst_times, baseline_times, codec_times = time_interleaved(*calls, rounds=3)
        task = f"`cmst stylize`, {count} images of {name}"
        speedups = compute_ratios(baseline_times, cmst_times)
        yield Row(task, "albumentations in a loop", speedups, detail=f"{min(cmst_times):.1f} s")
        yield Row(
            task, "Time relative to the codecs alone", compute_ratios(cmst_times, codec_times)
        )


def run_converter(convert: Callable[[Path, Path], None], source: Path, output: Path) -> None:
    """Start from an empty `output` directory. Renaming the previous one is faster than deleting."""
    if output.exists():
        output.rename(tempfile.mkdtemp(dir=output.parent))
    output.mkdir()
    convert(source, output)


def transform_sequentially(transform: Callable[..., Any], source: Path, output: Path) -> None:
    cv2.setNumThreads(loky.cpu_count())
    for path in source.iterdir():
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        cv2.imwrite(output / path.name, transform(image=image)["image"])


def transcode_images(source: Path, output: Path) -> None:
    def transcode_image(path: Path) -> None:
        cv2.imwrite(output / path.name, cv2.extractChannel(cv2.imread(path), 1))

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(loky.cpu_count()) as pool:
        list(pool.map(transcode_image, source.iterdir()))


def measure_compositing(config: BenchmarkConfig) -> Iterator[Row]:
    """Train for a tenth of the schedule. The first round fills the image cache and is discarded."""
    study = config.create_study(methods="mlst_object", real_frames=16, detector={"steps": 180})
    job = create_trials(study)[0].train
    study.run_jobs(job.dependencies)
    payload = JobPayload.from_job(job)
    compose_tile = TileCompositor.__call__
    tile_times = []
    percentages = []

    def time_tile(*arguments: Any) -> object:
        start_time = time.perf_counter()
        tile = compose_tile(*arguments)
        tile_times.append(time.perf_counter() - start_time)
        return tile

    for _ in range(3):
        tile_times.clear()
        with (
            tempfile.TemporaryDirectory() as name,
            patch.object(TileCompositor, "__call__", time_tile),
        ):
            context = RuntimeContext(Path(name))
            total_seconds = time_call(partial(payload.function, context, **payload.arguments))
        percentages.append(100 * sum(tile_times) / total_seconds)
    detail = f"{1000 * total_seconds / 180:.0f} ms per step"
    yield Row("`mlst_object`", "Fraction of a detector step", percentages[1:], "%", detail)
