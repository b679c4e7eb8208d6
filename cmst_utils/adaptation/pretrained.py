"""Loading a pretrained detector by name, and choosing its output for each requested class."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.classes import ClassNameResolver
from cmst_utils.data.sampling import load_gray
from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.structures.boxes import compute_iou
from cmst_utils.structures.frames import FrameSet

DEFAULT_FRAME_SIZE = 864  # near the size at which COCO detectors are trained
MAX_PROBE_FRAMES = 8  # per class that the model lacks


def load_pretrained_detector(name: str) -> Detector:
    """Load an ultralytics model or `.pt` file, or a transformers hub name or directory."""
    path = Path(name).expanduser()
    if not path.is_dir() and (path.is_file() or re.fullmatch(r"yolo[\w-]*|.*\.pt", name)):
        from cmst_utils.detectors.yolo.pretrained import load_ultralytics_model

        return load_ultralytics_model(name, DEFAULT_FRAME_SIZE).eval()
    from cmst_utils.detectors.huggingface.detector import TransformersDetector

    source = str(path) if path.is_dir() else name
    return TransformersDetector.from_pretrained(source, DEFAULT_FRAME_SIZE)


def match_class_names(detector: Detector, class_names: Sequence[str]) -> list[int | None]:
    """Return the detector's class index for each name or its alias, or None if it has none."""
    get_key = ClassNameResolver().get_key
    indices = {get_key(name): index for index, name in enumerate(detector.class_names)}
    matches = [indices.get(get_key(name)) for name in class_names]
    return [None if index in matches[:i] else index for i, index in enumerate(matches)]


def choose_class_indices(detector: Detector, labeled: FrameSet) -> list[int]:
    """Match classes by name. Any other starts from the unused output that responds to it most."""
    if len(labeled.classes) > len(detector.class_names):
        raise CmstError(
            f"The pretrained model has {len(detector.class_names)} classes, which is fewer than "
            f"the {len(labeled.classes)} requested. Choose another --model."
        )
    matches = match_class_names(detector, labeled.classes)
    indices: list[int] = []
    for label, index in enumerate(matches):
        if index is None:
            responses = _measure_responses(detector, labeled, label)
            responses[[i for i in (*matches, *indices) if i is not None]] = -1
            index = int(responses.argmax())
        indices.append(index)
    return indices


def _measure_responses(detector: Detector, labeled: FrameSet, label: int) -> np.ndarray:
    """Sum, per pretrained class, the scores of detections that overlap boxes of `label`."""
    frames = [frame for frame in labeled if label in frame.labels][:MAX_PROBE_FRAMES]
    if not frames:
        raise CmstError(
            f"No frame has a labeled '{labeled.classes[label]}', and the pretrained model has no "
            "such class. Label a few, or correct --classes."
        )
    responses = np.zeros(len(detector.class_names))
    for frame, detections in zip(
        frames, detect_objects(detector, map(load_gray, frames)), strict=True
    ):
        ious = compute_iou(detections.boxes, frame.boxes[frame.labels == label]).max(1)
        np.add.at(responses, detections.labels, detections.scores * (ious > 0.5))
    return responses
