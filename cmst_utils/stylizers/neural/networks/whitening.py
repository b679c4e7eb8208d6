"""The whitening and coloring transform (Li et al., 2017), as WCT2 applies it."""

import torch
from torch import Tensor


def compute_statistics(features: Tensor, power: float, ridge: float) -> tuple[Tensor, Tensor]:
    """Map (1, C, H, W) to its mean (C,), and (covariance + ridge * I) ** power as (C, C)."""
    samples = features[0].flatten(1)
    mean = samples.mean(1)
    centered = samples - mean[:, None]
    covariance = centered @ centered.T / (samples.shape[1] - 1)
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance.cpu().double())  # MPS has no float64
    matrix = eigenvectors * (eigenvalues.clamp(min=0) + ridge) ** power @ eigenvectors.T
    return mean, matrix.to(features.dtype).to(features.device)


def whiten_and_color(features: Tensor, mean: Tensor, root: Tensor, ridge: float) -> Tensor:
    """Transform (1, C, H, W) to have `mean` (C,) and the covariance `root @ root` (C, C)."""
    content_mean, whitening = compute_statistics(features, -0.5, ridge)
    colored = (features.permute(0, 2, 3, 1) - content_mean) @ (root @ whitening).T + mean
    return colored.permute(0, 3, 1, 2)
