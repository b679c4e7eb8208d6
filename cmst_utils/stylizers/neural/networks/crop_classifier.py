"""CyCADA's classifier (Hoffman et al., 2018), and differentiable cropping of its input."""

import torch
from torch import Tensor, nn

from cmst_utils.stylizers.neural.networks.layers import LeakyReLU

CROP_SIZE = 32


class CropClassifier(nn.Sequential):
    """Maps (B, C, 32, 32) in [-1, 1] to float32 logits (B, class_count)."""

    def __init__(self, channels: int, width: int, class_count: int) -> None:
        layers: list[nn.Module] = [nn.Conv2d(channels, width, 3, 2), LeakyReLU()]
        for in_width, out_width in [(width, width), (width, 2 * width), (2 * width, 4 * width)]:
            layers += [nn.Conv2d(in_width, out_width, 3, 2), nn.BatchNorm2d(out_width), LeakyReLU()]
        head = [nn.Flatten(), nn.Linear(4 * width, 16 * width), nn.Linear(16 * width, class_count)]
        super().__init__(*layers, *head)

    def forward(self, crops: Tensor) -> Tensor:
        return super().forward(crops).float()


def crop_and_resize(images: Tensor, boxes: Tensor) -> Tensor:
    """Resample boxes of (B, C, H, W) to (B * K, C, 32, 32), differentiably in the images.

    `boxes` are (B, K, 4) xyxy, normalized to the image size. Resampling is bilinear and
    anti-aliased, by two matrix products, whose gradient is deterministic on every device.
    """
    rows = _compute_resampling_weights(boxes[..., 1], boxes[..., 3], images.shape[2])
    columns = _compute_resampling_weights(boxes[..., 0], boxes[..., 2], images.shape[3])
    return torch.einsum("bkyh,bchw,bkxw->bkcyx", rows, images, columns).flatten(0, 1)


def _compute_resampling_weights(start: Tensor, end: Tensor, length: int) -> Tensor:
    """Map (B, K) bounds on one axis to output-by-input pixel weights (B, K, 32, length)."""
    stride = ((end - start) * length / CROP_SIZE)[..., None, None]
    output_centers = torch.arange(CROP_SIZE, device=start.device)[:, None] + 0.5
    input_centers = torch.arange(length, device=start.device) + 0.5
    distance = (start[..., None, None] * length + output_centers * stride - input_centers).abs()
    weights = (1 - distance / stride.clamp(min=1)).clamp(min=0)
    return weights / weights.sum(3, keepdim=True)
