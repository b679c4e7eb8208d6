"""From a network's candidate boxes to final detections."""

from torch import Tensor
from torchvision.ops import batched_nms

from cmst_utils.structures.detections import MAX_DETECTIONS, Detections

MAX_NMS_CANDIDATES = 3000


def select_detections(
    boxes: Tensor, scores: Tensor, score_threshold: float, iou_threshold: float
) -> Detections:
    """Apply per-class NMS to (A, 4) xyxy boxes with (A, classes) scores in [0, 1], on the CPU."""
    class_count = scores.shape[1]
    candidate_count = min(MAX_NMS_CANDIDATES, int((scores > score_threshold).sum()))
    scores, indices = scores.flatten().topk(candidate_count)
    boxes = boxes[indices // class_count]
    labels = indices % class_count
    keep_indices = batched_nms(boxes, scores, labels, iou_threshold)[:MAX_DETECTIONS]
    return Detections(*(values[keep_indices].numpy() for values in (boxes, scores, labels)))
