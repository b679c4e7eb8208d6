"""A grid of four detectors, against default `YOLO.train` on stylized images written to disk."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import loky
import matplotlib
import numpy as np
import torch
import yaml
from timing import BenchmarkConfig, Row, time_call

from cmst_utils import load_stylizer
from cmst_utils.common.files import write_text
from cmst_utils.data.pixels.io import write_image
from cmst_utils.data.sampling import load_color, load_gray
from cmst_utils.detectors.yolo.network import build_network
from cmst_utils.evaluation.average_precision import score_detections
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import Frame
from cmst_utils.study.grid import create_trials
from cmst_utils.study.study import Study
from cmst_utils.workflows.stylize_dataset import format_yolo_rows

METHOD_NAMES = ["none", "gray", "gray_inverted", "thermaldet"]


def write_example(directory: Path, image: np.ndarray, frame: Frame) -> None:
    write_image(directory / "images" / f"{frame.image.digest}.jpg", image)
    write_text(directory / "labels" / f"{frame.image.digest}.txt", format_yolo_rows(frame))


def run_baseline_trial(config: BenchmarkConfig, study: Study, method: str) -> dict[str, float]:
    """Use the defaults, but with no plots and four validation frames, to maximize training time."""
    from ultralytics import YOLO

    thermal = study.data.thermal
    directory = config.work_directory / f"stock-{method}"
    shutil.rmtree(directory, ignore_errors=True)
    fonts = Path(os.environ["YOLO_CONFIG_DIR"], "Ultralytics")
    fonts.mkdir(exist_ok=True)  # without a font there, ultralytics downloads one
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), fonts / "Arial.ttf")
    start_time = time.perf_counter()
    for split, frames in [("train", thermal.train), ("val", thermal.val.sample(4, 0))]:
        for frame in frames:
            write_example(directory / split, load_gray(frame), frame)
    if method != "none":
        for frame in study.data.color.sample(len(thermal.train) // 7, 0):
            write_example(directory / "train", load_stylizer(method)(load_color(frame, 640)), frame)
    names = list(study.data.classes)
    data = {"path": str(directory), "train": "train/images", "val": "val/images", "names": names}
    (directory / "data.yaml").write_text(yaml.safe_dump(data))
    architecture = build_network(study.params.detector, len(names)).yaml
    architecture["backbone"][0][3] = [study.params.detector.backbone, True]  # pretrained=True
    (directory / "model.yaml").write_text(yaml.safe_dump(architecture))

    model = YOLO(directory / "model.yaml", task="detect")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(loky.cpu_count()))
    options = {"batch": 8, "val": False, "plots": False, "augmentations": [], "device": "cpu"}
    hours = config.timeout_scale / 6
    model.train(data=directory / "data.yaml", time=hours, project=directory, **options)
    predict = partial(model.predict, conf=0.001, iou=0.6, verbose=False)
    predictions = [predict(frame.image.path)[0].boxes.data.numpy() for frame in thermal.val]
    map50 = score_detections(thermal.val, list(map(Detections.from_rows, predictions)))["map50"]
    return {"map50": map50, "seconds": time.perf_counter() - start_time}


def measure_grid(config: BenchmarkConfig) -> Iterator[Row]:
    """Time the shortest schedule on which every trial reaches its baseline's score."""
    study = config.create_study()
    baselines = [
        config.get_or_measure(f"grid-{method}", partial(run_baseline_trial, config, study, method))
        for method in METHOD_NAMES
    ]
    targets = [baseline["map50"] for baseline in baselines]
    baseline_seconds = sum(baseline["seconds"] for baseline in baselines)
    speedups = []
    for steps in (600, 900, 1800):
        study = config.create_study(methods=METHOD_NAMES, detector={"steps": steps}, device="cpu")
        shutil.rmtree(study.directory / "jobs", ignore_errors=True)
        jobs = [trial.val for trial in create_trials(study)]
        seconds = time_call(partial(study.run_jobs, jobs))
        scores = [job.result["map50"] for job in jobs]
        if min(np.subtract(scores, targets)) >= 0:
            speedups.append(baseline_seconds / seconds)
            break
    detail = (
        f"baseline mAP@0.5 {np.round(targets, 2).tolist()} in {baseline_seconds:.0f} s; "
        f"cmst {np.round(scores, 2).tolist()} in {seconds:.0f} s, at {steps} steps"
    )
    yield Row("Four detectors", "Stock YOLO.train", speedups, detail=detail)
