"""The loss between Gram matrices (Gatys et al., 2016, Eqs. 3 to 5)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import mse_loss


def compute_gram_matrix(features: Tensor) -> Tensor:
    """Map (B, C, H, W) to its channels' inner products (B, C, C), divided by C * H * W."""
    samples = features.flatten(2)
    return (samples @ samples.mT).float() / samples[0].numel()


def compute_gram_loss(features: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Return the MSE between the Gram matrices of (B, C, H, W) maps, summed over layers."""
    pairs = zip(map(compute_gram_matrix, features), map(compute_gram_matrix, targets), strict=True)
    return torch.stack([mse_loss(*pair) for pair in pairs]).sum()
