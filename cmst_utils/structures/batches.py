"""A batch of training images with padded boxes."""

from typing import NamedTuple

from torch import Tensor


class DetectionBatch(NamedTuple):
    images: Tensor  # uint8 (B, 3, H, W), channels last in memory
    boxes: Tensor  # float32 (B, M, 4), xyxy pixels
    labels: Tensor  # int64 (B, M); an ignore region's label may be ANY_CLASS
    is_target: Tensor  # bool (B, M)
    is_ignored: Tensor  # bool (B, M); both masks are False for padding
