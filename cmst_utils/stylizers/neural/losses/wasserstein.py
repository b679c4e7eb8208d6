"""The WGAN-GP losses (Gulrajani et al., 2017)."""

from collections.abc import Callable

import torch
from torch import Tensor


def compute_critic_gap(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    """The critic's estimate of the Wasserstein distance, d in MLST's Algorithm 3, from two (B,)."""
    return real_scores.mean() - fake_scores.mean()


def compute_gradient_penalty(
    critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor, weights: Tensor
) -> Tensor:
    """Mean of (‖∇critic‖ − 1)² over whole images (Gulrajani et al., Eq. 3).

    `weights`, (B,) in [0, 1], interpolate from `real` to `fake`, which are both (B, C, H, W).
    """
    interpolated = torch.lerp(real, fake, weights.view(-1, 1, 1, 1)).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(critic(interpolated).sum(), interpolated, create_graph=True)
    return (gradient.flatten(1).norm(dim=1) - 1).square().mean()
