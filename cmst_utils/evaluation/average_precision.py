"""Average precision by pycocotools, with ignore regions as crowd annotations."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cmst_utils.structures.detections import MAX_DETECTIONS, Detections
from cmst_utils.structures.frames import ANY_CLASS, FrameSet

BOOTSTRAP_COUNT = 100


def _create_annotation(image_id: int, label: int, box: np.ndarray, **fields: Any) -> dict[str, Any]:
    left, top, right, bottom = box.tolist()
    bbox = [left, top, right - left, bottom - top]
    area = bbox[2] * bbox[3]
    return {"image_id": image_id, "category_id": int(label), "bbox": bbox, "area": area, **fields}


def _create_coco(frames: FrameSet, annotations: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(len(frames))],
        "categories": [{"id": label} for label in range(len(frames.classes))],
        # COCOeval treats id 0 as unmatched.
        "annotations": [{"id": id_, **entry} for id_, entry in enumerate(annotations, start=1)],
    }
    coco.createIndex()
    return coco


def score_detections(frames: FrameSet, detections: Sequence[Detections]) -> dict[str, float | None]:
    """Return map50, map50_95 and each class's AP@0.5. A class with no box is None, in no mean."""
    targets = []
    predictions = []
    for index, (frame, output) in enumerate(zip(frames, detections, strict=True)):
        for box, label in zip(frame.boxes, frame.labels, strict=True):
            targets.append(_create_annotation(index, label, box, iscrowd=0))
        for box, region_label in zip(frame.ignored_boxes, frame.ignored_labels, strict=True):
            labels = range(len(frames.classes)) if region_label == ANY_CLASS else [region_label]
            targets += [_create_annotation(index, label, box, iscrowd=1) for label in labels]
        for box, score, label in zip(output.boxes, output.scores, output.labels, strict=True):
            predictions.append(_create_annotation(index, label, box, score=float(score)))

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _create_coco(frames, targets), _create_coco(frames, predictions), "bbox"
        )
        evaluation.params.maxDets = [MAX_DETECTIONS]
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]  # (IoU thresholds, recalls, classes)

    def compute_ap(values: np.ndarray) -> float | None:
        return float(values[values >= 0].mean()) if (values >= 0).any() else None

    aps = {f"ap50_{name}": compute_ap(precision[0, :, i]) for i, name in enumerate(frames.classes)}
    return {"map50": compute_ap(precision[0]), "map50_95": compute_ap(precision), **aps}


def compute_map_interval(frames: FrameSet, detections: Sequence[Detections]) -> tuple[float, float]:
    """Return a 90% percentile bootstrap interval of mAP@0.5, resampling whole frames."""
    scores = []
    for indices in np.random.default_rng(0).integers(
        len(frames), size=(BOOTSTRAP_COUNT, len(frames))
    ):
        resampled = frames.with_frames(frames[index] for index in indices)
        scores.append(
            score_detections(resampled, [detections[index] for index in indices])["map50"]
        )
    low, high = np.quantile([score for score in scores if score is not None], (0.05, 0.95))
    return float(low), float(high)
