"""Turning teachers' detections on unlabeled frames into targets and ignore regions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmst_utils.detectors.fusion import (
    Calibration,
    calibrate_scores,
    fit_calibration,
    fuse_detections,
)
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import Frame, FrameSet

TARGET_SCORE = 0.45  # calibrated; a fused box above it is a target,
IGNORE_SCORE = 0.15  # and one between the two scores is an ignore region
MAX_LABEL_RATIO = 2  # between the object count that the labels suggest and the teachers' count
MIN_LABELED_REAL_FRACTION = 0.25


def count_confident_detections(
    detections: Sequence[Detections], min_score: float, class_count: int
) -> np.ndarray:
    labels = np.concatenate([each.labels[each.scores > min_score] for each in detections])
    return np.bincount(labels, minlength=class_count)


def estimate_object_counts(
    teacher_counts: Sequence[np.ndarray], labeled: FrameSet, frame_count: int
) -> np.ndarray:
    """Estimate each class's object count in `frame_count` unlabeled frames.

    It is the geometric mean of the teachers' count and the labels' rate. That rate is clipped,
    because users tend to label frames that hold many objects.
    """
    counts = np.mean(teacher_counts, axis=0)
    if not labeled:
        return counts
    labels = np.concatenate([frame.labels for frame in labeled])
    from_labels = np.bincount(labels, minlength=len(counts)) * frame_count / len(labeled)
    return np.sqrt(counts * from_labels.clip(counts / MAX_LABEL_RATIO, counts * MAX_LABEL_RATIO))


def fit_calibrations(
    predictions: Sequence[Sequence[Detections]],
    confident_scores: Sequence[float],
    labeled: FrameSet,
) -> list[Calibration]:
    """Calibrate each detector, given its detections on the same frames."""
    teacher_counts = [
        count_confident_detections(detections, score, len(labeled.classes))
        for detections, score in zip(predictions, confident_scores, strict=True)
    ]
    object_counts = estimate_object_counts(teacher_counts, labeled, len(predictions[0]))
    return [
        fit_calibration(detections, object_counts, score)
        for detections, score in zip(predictions, confident_scores, strict=True)
    ]


def fuse_predictions(
    predictions: Sequence[Sequence[Detections]], calibrations: Sequence[Calibration]
) -> list[Detections]:
    return [
        fuse_detections(list(map(calibrate_scores, frame_detections, calibrations)))
        for frame_detections in zip(*predictions, strict=True)
    ]


def create_pseudo_labeled_frame(frame: Frame, detections: Detections) -> Frame:
    has_area = (detections.boxes[:, 2:] - detections.boxes[:, :2] >= 1).all(1)
    detections = detections[has_area & (detections.scores > IGNORE_SCORE)]
    targets = detections[detections.scores > TARGET_SCORE]
    ignored = detections[detections.scores <= TARGET_SCORE]
    return replace(
        frame,
        boxes=targets.boxes,
        labels=targets.labels,
        ignored_boxes=ignored.boxes,
        ignored_labels=ignored.labels,
    )


def combine_frames(labeled: FrameSet, pseudo_labeled: FrameSet) -> FrameSet:
    """Pool both sets, repeating labeled frames to `MIN_LABELED_REAL_FRACTION` of the result."""
    odds = MIN_LABELED_REAL_FRACTION / (1 - MIN_LABELED_REAL_FRACTION)
    repeat_count = max(1, round(odds * len(pseudo_labeled) / max(len(labeled), 4)))
    return labeled.with_frames([*labeled.frames * repeat_count, *pseudo_labeled])
