"""Command startup time, the time to rerun a finished study, and memory growth."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
from timing import BenchmarkConfig, Row, run_cmst, time_interleaved

from cmst_utils.data.pixels.io import write_image
from cmst_utils.data.sampling import MAX_CACHE_BYTES, load_color
from cmst_utils.structures.frames import ImageFile


def measure_startup(config: BenchmarkConfig) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "image.jpg")
        write_image(image_path, np.zeros((480, 640, 3), np.uint8))
        stylize = partial(run_cmst, "stylize", "gray", image_path, Path(directory, "out"))
        help_times, stylize_times = time_interleaved(partial(run_cmst, "--help"), stylize)
    yield Row("`cmst --help`", "", help_times, " s")
    yield Row("`cmst stylize gray`, one image", "", stylize_times, " s")


def measure_rerun(config: BenchmarkConfig) -> Iterator[Row]:
    """The warm-up round runs the study's jobs."""
    run_demo = partial(run_cmst, "run", "demo", "--out", config.work_directory / "demo")
    yield Row("Rerunning the finished demo", "", time_interleaved(run_demo, rounds=2)[0], " s")


def measure_memory(config: BenchmarkConfig) -> Iterator[Row]:
    """Load color images as training does. Each has a unique digest, so it misses the cache."""
    frames = config.create_study().data.color
    for start, stop in pairwise((0, 1000, 4000, 16000)):
        for index in range(start, stop):
            frame = frames[index % len(frames)]
            load_color(replace(frame, image=ImageFile(frame.image.path, str(index))), 640)
        resident_gib = psutil.Process().memory_info().rss / 2**30
        detail = f"the cache limit is {MAX_CACHE_BYTES / 2**30:.0f} GiB"
        yield Row(f"Memory after {stop} images", "", [resident_gib], " GiB", detail)
