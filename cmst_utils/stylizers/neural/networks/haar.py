"""Lossless Haar wavelet pooling and unpooling (Yoo et al., 2019, Eq. 1)."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Each band's 2x2 kernel, in row-major order and before scaling by 1/2: LL, LH, HL, HH.
KERNEL_SIGNS = ((1, 1, 1, 1), (-1, 1, -1, 1), (-1, -1, 1, 1), (1, -1, -1, 1))


def pool_haar(features: Tensor) -> list[Tensor]:
    """Split (B, C, H, W), with even H and W, into the bands LL, LH, HL, HH: (B, C, H/2, W/2)."""
    blocks = features.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
    corners = [corner.permute(0, 3, 1, 2) for row in blocks.unbind(2) for corner in row.unbind(3)]
    return [_sum_with_signs(corners, signs) for signs in KERNEL_SIGNS]


def unpool_haar(bands: Sequence[Tensor]) -> Tensor:
    """Invert `pool_haar`: four bands (B, C, H, W) give (B, C, 2H, 2W)."""
    return _interleave_corners(
        [_sum_with_signs(bands, signs) for signs in zip(*KERNEL_SIGNS, strict=True)]
    )


def upsample_bands(bands: Sequence[Tensor]) -> Tensor:
    """Concatenate the four terms that `unpool_haar` sums, as (B, 4C, 2H, 2W)."""
    scaled_bands = [band / 2 for band in bands]
    corners = [
        torch.cat([band * sign for band, sign in zip(scaled_bands, signs, strict=True)], 1)
        for signs in zip(*KERNEL_SIGNS, strict=True)
    ]
    return _interleave_corners(corners)


def _sum_with_signs(terms: Sequence[Tensor], signs: Sequence[int]) -> Tensor:
    total = terms[0] * (signs[0] / 2)
    for term, sign in zip(terms[1:], signs[1:], strict=True):
        total = total.add(term, alpha=sign / 2)
    return total


def _interleave_corners(corners: Sequence[Tensor]) -> Tensor:
    """Join the four corners of every 2x2 block into one map, in channels-last memory."""
    pixels = [corner.permute(0, 2, 3, 1) for corner in corners]
    blocks = torch.stack([torch.stack(pixels[:2], 3), torch.stack(pixels[2:], 3)], 2)
    return blocks.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
