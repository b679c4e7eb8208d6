"""Running detectors on frames within a stage's budget, and storing their detections."""

import time
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from cmst_utils.adaptation.stages import StageContext
from cmst_utils.common.devices import move_to_device
from cmst_utils.common.files import atomic_path
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.inference import GPU_BATCH_SIZE, detect_objects
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import Frame

DETECTIONS_FILE = "detections.npz"


def write_detections(path: Path, detections: Sequence[Detections]) -> None:
    rows = np.concatenate([frame_detections.to_rows() for frame_detections in detections])
    with atomic_path(path) as temporary_path:
        np.savez(temporary_path, rows=rows, counts=list(map(len, detections)))


def read_detections(directory: Path, name: str = DETECTIONS_FILE) -> list[Detections]:
    """Read each frame's detections, as `write_detections` stored them."""
    with np.load(directory / name) as saved:
        per_frame = np.split(saved["rows"], saved["counts"].cumsum()[:-1])
    return [Detections.from_rows(rows) for rows in per_frame]


def predict_within_budget(
    context: StageContext, detectors: Sequence[Detector], frames: Sequence[Frame], min_count: int
) -> dict[str, int]:
    """Run every detector on the first frames: `min_count`, and more while time is left.

    Writes `<index of the detector>.npz`, and returns the number of frames.
    """
    start_time = time.monotonic()
    predictions: list[list[Detections]] = [[] for _ in detectors]
    for chunk in batched(frames, 2 if context.device == "cpu" else GPU_BATCH_SIZE):
        images = [read_gray(frame.image.path) for frame in chunk]
        for detector, detections in zip(detectors, predictions, strict=True):
            detections += detect_objects(move_to_device(detector, context.device), images)
        count = len(predictions[0])
        time_fraction = min((time.monotonic() - start_time) / context.seconds, count / min_count, 1)
        context.on_progress(max(time_fraction, count / len(frames)))
        if time_fraction == 1:
            break
    for index, detections in enumerate(predictions):
        write_detections(context.directory / f"{index}.npz", detections)
    return {"frames": len(predictions[0])}


def read_predictions(directory: Path) -> list[list[Detections]]:
    """Read what `predict_within_budget` wrote, for each detector."""
    return [read_detections(directory, path.name) for path in sorted(directory.glob("?.npz"))]
