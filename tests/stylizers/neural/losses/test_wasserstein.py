import pytest
import torch

from cmst_utils.stylizers.neural.losses.wasserstein import (
    compute_critic_gap,
    compute_gradient_penalty,
)


def test_critic_gap_is_difference_of_mean_scores():
    assert compute_critic_gap(torch.tensor([3.0, 5.0]), torch.tensor([0.0, 1.0])) == 3.5


def test_penalty_uses_per_image_gradient_norm():
    slope = torch.tensor(2.0, requires_grad=True)
    real, fake = torch.rand(2, 5, 1, 3, 3)
    penalty = compute_gradient_penalty(
        lambda x: slope * x.sum((1, 2, 3)), real, fake, torch.rand(5)
    )
    penalty.backward()
    assert penalty.item() == pytest.approx((2 * 3 - 1) ** 2)
    assert slope.grad.item() == pytest.approx(2 * (2 * 3 - 1) * 3)


def test_penalty_interpolates_real_and_fake():
    real = torch.zeros(2, 1, 2, 2)
    fake = torch.ones(2, 1, 2, 2)
    weights = torch.tensor([0.25, 1.0])  # the gradient is the interpolated image: norms 0.5 and 2
    penalty = compute_gradient_penalty(lambda x: x.square().sum((1, 2, 3)) / 2, real, fake, weights)
    assert penalty.item() == pytest.approx((0.25 + 1) / 2)
