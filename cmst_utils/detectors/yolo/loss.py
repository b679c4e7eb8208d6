"""YOLOv8's detection loss, with ignore regions.

It equals ultralytics' loss. No tensor shape depends on a value, so it never synchronizes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from cmst_utils.detectors.yolo.library import DFLoss, bbox_iou
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.frames import ANY_CLASS

LOSS_WEIGHTS = {"box": 7.5, "class": 0.5, "distribution": 1.5}
ASSIGNER_TOP_K = 10  # anchor points per object
SCORE_EXPONENT = 0.5
IOU_EXPONENT = 6
EPSILON = 1e-9


class YoloLoss:
    """Each of A anchor points predicts class logits, and binned distances to a box's four edges."""

    def __init__(self, bin_count: int, strides: Sequence[float]) -> None:
        self.bin_count = bin_count
        self.strides = strides
        self.distribution_loss = DFLoss(bin_count)

    def __call__(self, predictions: dict[str, Any], batch: DetectionBatch) -> dict[str, Tensor]:
        """Return the weighted box, class and distribution losses."""
        logits = predictions["scores"].float()  # (B, classes, A)
        with torch.autocast(logits.device.type, enabled=False):
            points, strides = self._create_anchors(batch.images).split([2, 1], 1)
            bins = predictions["boxes"].float().unflatten(1, (4, self.bin_count))
            bin_values = torch.arange(self.bin_count, device=logits.device)[:, None]
            has_bins = self.bin_count > 1  # YOLO26 regresses distances directly
            distances = (bins.softmax(2) * bin_values if has_bins else bins).sum(2).mT * strides
            boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], 2)
            box_indices, weights = self._assign_targets(logits.sigmoid(), boxes, batch, points)

            labels = batch.labels.gather(1, box_indices)
            targets = batch.boxes.gather(1, box_indices[..., None].expand(-1, -1, 4))
            classes = torch.arange(logits.shape[1], device=logits.device)[:, None]
            target_scores = (labels[:, None] == classes) * weights[:, None]
            class_loss = binary_cross_entropy_with_logits(logits, target_scores, reduction="none")
            ignore_mask = _compute_ignore_mask(batch, points, classes) & (target_scores == 0)
            ious = bbox_iou(boxes / strides, targets / strides, xywh=False, CIoU=True)[..., 0]
            target_distances = torch.cat([points - targets[..., :2], targets[..., 2:] - points], 2)
            if has_bins:
                distribution_loss = self.distribution_loss(
                    bins.permute(0, 3, 1, 2).reshape(-1, self.bin_count),
                    (target_distances / strides).flatten(0, 1),
                )
            else:
                distribution_loss = (distances - target_distances).abs().mean(
                    2
                ) / batch.images.shape[3]
            losses = {
                "box": (1 - ious) * weights,
                "class": class_loss.masked_fill(ignore_mask, 0),
                "distribution": distribution_loss.view_as(weights) * weights,
            }
            total = weights.sum().clamp(min=1)
            return {name: LOSS_WEIGHTS[name] * loss.sum() / total for name, loss in losses.items()}

    def _create_anchors(self, images: Tensor) -> Tensor:
        """Return (A, 3) rows of x, y and stride."""
        levels = []
        for stride in self.strides:
            axes = (
                torch.arange(stride / 2, n, stride, device=images.device) for n in images.shape[2:]
            )
            levels.append(pad(torch.cartesian_prod(*axes).flip(1), (0, 1), value=stride))
        return torch.cat(levels)

    @torch.no_grad()
    def _assign_targets(
        self, scores: Tensor, boxes: Tensor, batch: DetectionBatch, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Task-aligned assignment (Feng et al., 2021, Eq. 9) of M boxes to A anchor points.

        Returns each anchor point's box index and its target score in [0, 1], both (B, A).
        """
        targets = batch.boxes[:, :, None]  # (B, M, 1, 4)
        centers = (targets[..., 2:] + targets[..., :2]) / 2
        # Clamp box sizes to `strides[1]` so that each box contains an anchor point.
        sizes = (targets[..., 2:] - targets[..., :2]).clamp(min=self.strides[1])
        is_near = (points - centers).abs() < sizes / 2
        is_inside = is_near[..., 0] & is_near[..., 1] & batch.is_target[..., None]
        ious = bbox_iou(targets, boxes[:, None], xywh=False, CIoU=True)[..., 0].relu() * is_inside
        scores = scores.gather(1, batch.labels.clamp(min=0)[..., None].expand_as(ious))
        alignment = scores**SCORE_EXPONENT * ious**IOU_EXPONENT
        top_indices = alignment.topk(ASSIGNER_TOP_K).indices
        is_assigned = torch.zeros_like(is_inside).scatter_(2, top_indices, True) & is_inside

        # An anchor point that several boxes select goes to the box with the highest IoU.
        is_best = (ious == ious.amax(1, keepdim=True)) & batch.is_target[..., None]
        is_assigned = torch.where(is_assigned.sum(1, keepdim=True) > 1, is_best, is_assigned)
        alignment = alignment * is_assigned
        max_ious = (ious * is_assigned).amax(2, keepdim=True)
        weights = alignment * max_ious / (alignment.amax(2, keepdim=True) + EPSILON)
        box_indices = torch.arange(targets.shape[1], device=targets.device)[:, None]
        return (box_indices * is_assigned).amax(1), weights.amax(1)


def _compute_ignore_mask(batch: DetectionBatch, points: Tensor, classes: Tensor) -> Tensor:
    """Mark, as (B, classes, A), anchor points in an ignore region and in no object of the class."""
    boxes = batch.boxes[:, :, None]
    is_within = (points >= boxes[..., :2]) & (points <= boxes[..., 2:])
    is_inside = (is_within[..., 0] & is_within[..., 1]).float()  # (B, M, A)
    applies = (batch.labels[:, None] == classes) | (batch.labels[:, None] == ANY_CLASS)
    ignored_counts = (applies & batch.is_ignored[:, None]).float() @ is_inside
    target_counts = (applies & batch.is_target[:, None]).float() @ is_inside
    return (ignored_counts > 0) & (target_counts == 0)
