"""Sampling of the boxes that CyCADA's classifiers crop from each training image."""

import numpy as np
import torch

from cmst_utils.structures.frames import Frame
from cmst_utils.stylizers.neural.batches import CropTransform, FrameCrops
from cmst_utils.stylizers.neural.losses.semantic import IGNORE_LABEL
from cmst_utils.training import Batch

BACKGROUND_LABEL = 0  # object classes start at 1
RELATIVE_MARGIN = 0.15  # context around an object, as a fraction of its box size
RANDOM_SIZE_RANGE = (0.1, 0.5)  # as fractions of `crop_size`


def sample_boxes(
    frame: Frame, crop: CropTransform, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return (count, 4) xyxy boxes, normalized to `crop`, and their labels (count,).

    Up to half are objects whose center is inside `crop`. The rest are random, and are labeled as
    background only if the frame has annotations and they overlap none.
    """
    sizes = rng.uniform(*RANDOM_SIZE_RANGE, (count, 2))
    starts = rng.random((count, 2)) * (1 - sizes)
    ends = starts + sizes

    annotations = np.concatenate([frame.boxes, frame.ignored_boxes]).reshape(-1, 2, 2)
    corners = crop.transform_points(annotations / (frame.width, frame.height))
    lower, upper = np.sort(corners, axis=1).swapaxes(0, 1)  # a flip reverses the x order
    overlaps = ((starts[:, None] < upper) & (ends[:, None] > lower)).all(2).any(1)
    labels = np.where(overlaps | (len(annotations) == 0), IGNORE_LABEL, BACKGROUND_LABEL)

    is_inside = (np.abs((lower + upper) / 2 - 0.5) < 0.5).all(1)[: len(frame.boxes)]
    indices = rng.permutation(np.flatnonzero(is_inside))[: count // 2]
    margins = RELATIVE_MARGIN * (upper[indices] - lower[indices])
    starts[: len(indices)] = lower[indices] - margins
    ends[: len(indices)] = upper[indices] + margins
    labels[: len(indices)] = frame.labels[indices] + 1
    return np.hstack([starts, ends]).clip(0, 1).astype(np.float32), labels


def sample_box_batch(prefix: str, crops: FrameCrops, count: int, rng: np.random.Generator) -> Batch:
    """Return `<prefix>_boxes` (B, count, 4) and `<prefix>_labels` (B * count,)."""
    samples = [sample_boxes(frame, crop, count, rng) for frame, crop in crops]
    return {
        f"{prefix}_boxes": torch.from_numpy(np.stack([boxes for boxes, _ in samples])),
        f"{prefix}_labels": torch.from_numpy(np.concatenate([labels for _, labels in samples])),
    }
