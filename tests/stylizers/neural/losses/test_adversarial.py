from math import log

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from cmst_utils.stylizers.neural.losses.adversarial import (
    compute_discriminator_loss,
    compute_generator_loss,
)

REAL_SCORES = torch.tensor([log(3), 0])  # logits of 3/4 and 1/2
FAKE_SCORES = torch.tensor([0, -log(3)])  # logits of 1/2 and 1/4


@pytest.mark.parametrize(
    ("loss_type", "real", "fake", "expected_generator", "expected_discriminator"),
    [
        ("least_squares", torch.tensor([1, 0.5]), torch.tensor([0.5, -1]), 2.125, 0.375),
        ("standard", REAL_SCORES, FAKE_SCORES, (log(2) + log(4)) / 2, (log(4 / 3) + log(2)) / 2),
        ("relativistic", REAL_SCORES, FAKE_SCORES, log(4), log(4 / 3)),
    ],
)
def test_known_values(loss_type, real, fake, expected_generator, expected_discriminator):
    generator_loss = compute_generator_loss(loss_type, fake, real)
    discriminator_loss = compute_discriminator_loss(loss_type, real, fake)
    assert generator_loss.item() == pytest.approx(expected_generator)
    assert discriminator_loss.item() == pytest.approx(expected_discriminator)


def test_relativistic_loss_is_cross_entropy_of_paired_differences():
    real, fake = torch.randn(2, 3, 1, 4, 5, generator=torch.Generator().manual_seed(0))
    ones = torch.ones_like(real)
    generator_loss = compute_generator_loss("relativistic", fake, real)
    discriminator_loss = compute_discriminator_loss("relativistic", real, fake)
    assert generator_loss.allclose(binary_cross_entropy_with_logits(fake - real, ones))
    assert discriminator_loss.allclose(binary_cross_entropy_with_logits(real - fake, ones))


@pytest.mark.parametrize("loss_type", ["least_squares", "standard", "relativistic"])
def test_gradients_do_not_saturate_at_extreme_scores(loss_type):
    real = torch.tensor([200.0])
    fake = torch.tensor([-200.0, 300.0], requires_grad=True)
    assert torch.autograd.grad(compute_generator_loss(loss_type, fake, real), fake)[0][0] < -0.1
    assert torch.autograd.grad(compute_discriminator_loss(loss_type, real, fake), fake)[0][1] > 0.1
