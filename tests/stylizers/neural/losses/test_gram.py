import pytest
import torch

from cmst_utils.stylizers.neural.losses.gram import compute_gram_loss, compute_gram_matrix

FEATURES = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).view(1, 2, 1, 2)


def test_gram_matrix_is_divided_by_the_element_count():
    assert compute_gram_matrix(FEATURES).tolist() == [[[5 / 4, 11 / 4], [11 / 4, 25 / 4]]]


def test_loss_sums_mse_over_layers():
    first_layer_loss = (5**2 + 11**2 + 11**2 + 25**2) / 4**2 / 4
    ones = torch.ones(1, 1, 2, 3)
    loss = compute_gram_loss([FEATURES, 2 * ones], [0 * FEATURES, ones])
    assert loss.item() == pytest.approx(first_layer_loss + (4 - 1) ** 2)


def test_loss_is_invariant_to_spatial_order():
    assert compute_gram_loss([FEATURES], [FEATURES.flip(3)]) == 0
