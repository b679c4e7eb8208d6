"""Timings of the features that have no baseline to compare with."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from timing import BenchmarkConfig, Row, run_cmst, time_call, time_interleaved

from cmst_utils import Stylizer, load_stylizer
from cmst_utils.data.preparation.prepare import prepare_data
from cmst_utils.data.sampling import load_color
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.rendering import load_stylized_image


def measure_features(config: BenchmarkConfig) -> Iterator[Row]:
    """Uses the demo's stylizers and detector, which `rerun` writes to the work directory."""
    study = config.create_study()
    demo_run = config.work_directory / "demo"
    with tempfile.TemporaryDirectory() as directory:
        prepare = partial(prepare_data, study.params, Path(directory, "data"))
        yield Row("Preparing both datasets", "", [time_call(prepare)], " s")
        yield Row("Loading them from the cache", "", [time_call(prepare)], " s")
        val = study.data.thermal.val
        frame_path = val[0].image.path
        for name, path in [("one frame", frame_path), (f"{len(val)} frames", frame_path.parent)]:
            detect = partial(run_cmst, "detect", demo_run, path, Path(directory, "boxes.csv"))
            yield Row(f"`cmst detect`, {name}", "", [time_call(detect)], " s")
        output = Path(directory, "out")
        export = partial(run_cmst, "stylize", "gray", config.color, output, "--dataset=yolo")
        yield Row("`cmst stylize --dataset`, the color source", "", [time_call(export)], " s")
    frames = study.data.color.sample(10, 0)
    for frame in frames:
        load_color(frame, 640)
    for source in ["gray", "thermaldet", *sorted(demo_run.glob("stylizers/*"))]:
        stylizer = load_stylizer(source).for_classes(frames.classes)
        (times,) = time_interleaved(partial(stylize_frames, stylizer, frames), rounds=3)
        milliseconds = [1000 * seconds / len(frames) for seconds in times]
        yield Row(f"`{Path(source).name}`, per image", "", milliseconds, " ms")


def stylize_frames(stylizer: Stylizer, frames: FrameSet) -> None:
    for frame in frames:
        load_stylized_image(stylizer, 640, frame, np.random.default_rng(0))
