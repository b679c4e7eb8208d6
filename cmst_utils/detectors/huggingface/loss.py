"""DETR's set prediction loss (Carion et al., 2020, Eqs. 1 and 2), with ignore regions."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import one_hot
from torchvision.ops import (
    box_convert,
    generalized_box_iou,
    generalized_box_iou_loss,
    sigmoid_focal_loss,
)

from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.frames import ANY_CLASS

L1_WEIGHT = 5
GIOU_WEIGHT = 2
BACKGROUND_WEIGHT = 0.1  # of an unmatched query, under softmax
MIN_IGNORED_FRACTION = 0.5  # of a query's box, inside an ignore region


def compute_class_scores(logits: Tensor, has_background: bool) -> Tensor:
    """Map (..., C + 1) softmax logits or (..., C) sigmoid logits to (..., C) scores in [0, 1]."""
    return logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid()


def compute_set_losses(
    logits: Tensor, boxes: Tensor, batch: DetectionBatch, has_background: bool
) -> dict[str, Tensor]:
    """Average the losses of L decoder layers.

    `logits` are (L, B, Q, C or C + 1), and `boxes` are (L, B, Q, 4) relative center and size.
    """
    class_count = logits.shape[-1] - has_background
    height, width = batch.images.shape[2:]
    target_corners = batch.boxes / batch.boxes.new_tensor([width, height, width, height])
    corners = box_convert(boxes, "cxcywh", "xyxy")
    scores = compute_class_scores(logits, has_background)
    layers, images, queries, targets = _match_queries(scores, corners, target_corners, batch)

    labels = torch.full(logits.shape[:3], class_count, device=logits.device)
    labels[layers, images, queries] = batch.labels[images, targets]
    is_unmatched = (labels == class_count)[..., None]
    is_ignored = _compute_ignore_mask(corners, target_corners, batch, class_count) & is_unmatched
    is_correct = one_hot(labels, class_count + 1).bool()
    normalizer = max(len(targets), len(logits))
    if has_background:
        # An ignored class counts as background, so that neither prediction is penalized.
        is_correct[..., :-1] |= is_ignored
        errors = -logits.log_softmax(-1).masked_fill(~is_correct, -torch.inf).logsumexp(-1)
        weights = torch.where(is_unmatched[..., 0], BACKGROUND_WEIGHT, 1.0)
        class_loss = (errors * weights).sum() / weights.sum()
    else:
        errors = sigmoid_focal_loss(logits, is_correct[..., :-1].float())
        class_loss = errors.masked_fill(is_ignored, 0).sum() / normalizer

    matched_corners = target_corners[images, targets]
    l1_errors = boxes[layers, images, queries] - box_convert(matched_corners, "xyxy", "cxcywh")
    giou_errors = generalized_box_iou_loss(corners[layers, images, queries], matched_corners)
    return {
        "class": class_loss,
        "box": L1_WEIGHT * l1_errors.abs().sum() / normalizer,
        "giou": GIOU_WEIGHT * giou_errors.sum() / normalizer,
    }


@torch.no_grad()
def _match_queries(
    scores: Tensor, corners: Tensor, target_corners: Tensor, batch: DetectionBatch
) -> Tensor:
    """Hungarian matching. Returns (4, N) indices of layer, image, query and target."""
    device = scores.device
    scores, corners, target_corners, labels, is_target = (
        values.cpu() for values in (scores, corners, target_corners, batch.labels, batch.is_target)
    )
    matches = []
    for image, mask in enumerate(is_target):
        indices = mask.nonzero()[:, 0]
        pair = (corners[:, image].flatten(0, 1), target_corners[image, indices])
        query_boxes, target_boxes = (box_convert(each, "xyxy", "cxcywh") for each in pair)
        costs = L1_WEIGHT * torch.cdist(query_boxes, target_boxes, p=1)
        costs -= GIOU_WEIGHT * generalized_box_iou(*pair)
        costs = (
            costs.unflatten(0, (len(scores), -1)) - scores[:, image][..., labels[image, indices]]
        )
        for layer, layer_costs in enumerate(costs.nan_to_num()):
            assignment = zip(*linear_sum_assignment(layer_costs.numpy()), strict=True)
            matches += [(layer, image, query, int(indices[i])) for query, i in assignment]
    return torch.tensor(matches, dtype=torch.long, device=device).view(-1, 4).T


@torch.no_grad()
def _compute_ignore_mask(
    corners: Tensor, regions: Tensor, batch: DetectionBatch, class_count: int
) -> Tensor:
    """Mark, as (L, B, Q, C), the queries that lie mostly in an ignore region of each class."""
    corners = corners[..., None, :]
    regions = regions[:, None]  # (B, 1, M, 4)
    low = torch.maximum(corners[..., :2], regions[..., :2])
    high = torch.minimum(corners[..., 2:], regions[..., 2:])
    areas = (corners[..., 2:] - corners[..., :2]).prod(-1)
    is_inside = (high - low).relu().prod(-1) > MIN_IGNORED_FRACTION * areas
    labels = batch.labels[..., None]
    applies = (labels == torch.arange(class_count, device=labels.device)) | (labels == ANY_CLASS)
    return is_inside.float() @ (applies & batch.is_ignored[..., None]).float() > 0
