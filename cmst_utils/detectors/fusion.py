"""Score calibration, and the fusion of several detectors' boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from cmst_utils.structures.boxes import compute_iou
from cmst_utils.structures.detections import MAX_DETECTIONS, Detections

CLUSTER_IOU_THRESHOLD = 0.45
# A detector's score at a rank of n times the expected object count maps to this probability.
RELATIVE_RANKS = (16, 6, 3, 1.5, 1, 0.6, 0.25)
PROBABILITIES = (0.005, 0.02, 0.07, 0.25, 0.5, 0.8, 0.95)
MIN_OBJECT_COUNT = 10  # for a calibration by rank alone

Calibration = list[list[float]]  # per class, the ascending scores at `RELATIVE_RANKS`


def fit_calibration(
    detections: Sequence[Detections], object_counts: np.ndarray, confident_score: float
) -> Calibration:
    """Fit a monotonic score map by rank, without labels, given each class's expected count.

    For a rare class, it tends to the shift of log-odds that maps `confident_score` to 0.5.
    """
    default_knots = expit(logit(PROBABILITIES) + logit(confident_score))
    scores = np.concatenate([each.scores for each in detections])
    labels = np.concatenate([each.labels for each in detections])
    calibration = []
    for label, object_count in enumerate(object_counts):
        ranked = np.sort(scores[labels == label])[::-1]
        ranks = np.multiply(RELATIVE_RANKS, object_count)
        knots = np.interp(ranks, np.arange(len(ranked) + 2), np.r_[1, ranked, 0])
        weight = min(1, object_count / MIN_OBJECT_COUNT)
        calibration.append((weight * knots + (1 - weight) * default_knots).tolist())
    return calibration


def calibrate_scores(detections: Detections, calibration: Calibration) -> Detections:
    scores = np.zeros_like(detections.scores)
    for label, knots in enumerate(calibration):
        is_class = detections.labels == label
        scores[is_class] = np.interp(
            detections.scores[is_class], [0, *knots, 1], [0, *PROBABILITIES, 1]
        )
    return replace(detections, scores=scores)[np.argsort(-scores, kind="stable")]


def fuse_detections(members: Sequence[Detections]) -> Detections:
    """Weighted boxes fusion (Solovyev et al., 2021) of one image's calibrated detections.

    A cluster takes at most one box of each member, and its score is their mean over all members.
    """
    rows = np.concatenate([member.to_rows() for member in members])
    member_indices = np.repeat(np.arange(len(members)), list(map(len, members)))
    order = np.argsort(-rows[:, 4], kind="stable")
    merged = Detections.from_rows(rows[order])
    member_indices = member_indices[order]
    is_neighbor = compute_iou(merged.boxes, merged.boxes) > CLUSTER_IOU_THRESHOLD
    is_neighbor &= merged.labels == merged.labels[:, None]
    is_free = merged.scores > 0
    fused = []
    for index in range(len(merged)):
        if not is_free[index]:
            continue
        is_neighbor[index, index] = True
        cluster = np.flatnonzero(is_neighbor[index] & is_free)
        is_free[cluster] = False
        best = merged[cluster[np.unique(member_indices[cluster], return_index=True)[1]]]
        box = np.average(best.boxes, axis=0, weights=best.scores)
        fused.append([*box, best.scores.sum() / len(members), merged.labels[index]])
    fused.sort(key=lambda row: -row[4])
    return Detections.from_rows(np.array(fused[:MAX_DETECTIONS]))
