"""The KAIST metric: the log-average miss rate in the reasonable setting (Hwang et al. 2015)."""

import math
import re
from collections.abc import Sequence

import numpy as np
from pycocotools.mask import iou

from cmst_utils.data.classes import ClassNameResolver
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import ANY_CLASS, Frame, FrameSet

MIN_HEIGHT = 55
BORDER_WIDTH = 5
MIN_IOU = 0.5
FALSE_POSITIVES_PER_IMAGE = np.logspace(-2, 0, 9)
_NIGHT_SETS = (3, 4, 5, 9, 10, 11)

# The (score, is_true_positive) of a frame's counted detections, and its number of targets.
type Matches = tuple[list[tuple[float, bool]], int]


def _get_time_of_day(frame: Frame) -> str | None:
    match = re.match(r"set(\d\d)", frame.sequence or "")
    return None if match is None else "night" if int(match[1]) in _NIGHT_SETS else "day"


def _split_targets(frame: Frame, label: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes of `label` that are in the reasonable setting, and the ignore regions."""
    boxes = frame.boxes[frame.labels == label]
    max_corner = np.subtract((frame.width, frame.height), BORDER_WIDTH)
    is_target = ((boxes[:, :2] >= BORDER_WIDTH) & (boxes[:, 2:] <= max_corner)).all(axis=1)
    is_target &= (boxes[:, 3] - boxes[:, 1]).round(3) >= MIN_HEIGHT
    is_target &= ~np.isin(np.flatnonzero(frame.labels == label), frame.occluded)
    regions = frame.ignored_boxes[np.isin(frame.ignored_labels, (label, ANY_CLASS))]
    return boxes[is_target], np.concatenate([boxes[~is_target], regions])


def _compute_iou(boxes: np.ndarray, targets: np.ndarray, is_crowd: bool) -> np.ndarray:
    """Return (boxes, targets) IoU. If `is_crowd`, the divisor is the box's area, not the union."""
    xywh = [np.c_[b[:, :2], b[:, 2:4] - b[:, :2]].astype(float) for b in (boxes, targets)]
    return np.reshape(iou(*xywh, [int(is_crowd)] * len(targets)), (len(boxes), len(targets)))


def _match_detections(frame: Frame, detections: Detections, label: int) -> Matches:
    """Match the detections of `label` to targets greedily, in order of descending score."""
    targets, regions = _split_targets(frame, label)
    detections = detections[detections.labels == label]
    detections = detections[np.argsort(-detections.scores, kind="stable")]
    ious = _compute_iou(detections.boxes, targets, is_crowd=False)
    ignore_mask = (_compute_iou(detections.boxes, regions, is_crowd=True) >= MIN_IOU).any(axis=1)
    outcomes = []
    for score, row, is_ignored in zip(detections.scores, ious, np.ravel(ignore_mask), strict=True):
        if is_match := bool((row >= MIN_IOU).any()):
            ious[:, row.argmax()] = 0
        if is_match or not is_ignored:
            outcomes.append((float(score), is_match))
    return outcomes, len(targets)


def _compute_log_average(matches: Sequence[Matches]) -> float:
    if not (target_count := sum(count for _, count in matches)):
        return math.nan
    scores, hits = np.reshape([pair for outcomes, _ in matches for pair in outcomes], (-1, 2)).T
    hits = hits[np.lexsort((hits, -scores))]  # among equal scores, false positives come first
    fppi = np.r_[0, np.cumsum(1 - hits)] / len(matches)  # false positives per image
    miss_rates = 1 - np.r_[0, np.cumsum(hits)] / target_count
    indices = np.searchsorted(fppi, FALSE_POSITIVES_PER_IMAGE + 1e-12, "right") - 1
    return float(np.prod(miss_rates[indices]) ** (1 / len(indices)))


def compute_miss_rates(frames: FrameSet, detections: Sequence[Detections]) -> dict[str, float]:
    """Return the miss rates of all, day and night frames, in [0, 1]; NaN if there is no person."""
    labels, is_ignored = ClassNameResolver().resolve_target("person", frames.classes)
    label = len(frames.classes) if is_ignored else labels[0]
    matches = [_match_detections(*pair, label) for pair in zip(frames, detections, strict=True)]
    times = list(map(_get_time_of_day, frames))
    return {
        f"miss_rate_{subset}": _compute_log_average(
            [match for match, time in zip(matches, times, strict=True) if subset in ("all", time)]
        )
        for subset in ("all", "day", "night")
    }
