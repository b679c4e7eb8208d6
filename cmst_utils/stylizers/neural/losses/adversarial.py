"""Adversarial losses, which map raw discriminator scores of any shape to a scalar.

`least_squares` (Mao et al., 2017) regresses real scores to 1 and fake scores to 0.
`standard` (Goodfellow et al., 2014) is the non-saturating cross-entropy.
`relativistic` (Suárez and Sappa, Eqs. 1 and 2) is the cross-entropy of paired score differences.
"""

from typing import Literal

from torch import Tensor
from torch.nn.functional import softplus

type LossType = Literal["least_squares", "standard", "relativistic"]


def compute_generator_loss(loss_type: LossType, fake: Tensor, real: Tensor | None = None) -> Tensor:
    if loss_type == "least_squares":
        return (fake - 1).square().mean()
    if loss_type == "standard":
        return softplus(-fake).mean()
    assert real is not None, "The relativistic loss needs `real` scores."
    return softplus(real - fake).mean()


def compute_discriminator_loss(loss_type: LossType, real: Tensor, fake: Tensor) -> Tensor:
    if loss_type == "least_squares":
        return ((real - 1).square().mean() + fake.square().mean()) / 2
    if loss_type == "standard":
        return (softplus(-real).mean() + softplus(fake).mean()) / 2
    return softplus(fake - real).mean()
