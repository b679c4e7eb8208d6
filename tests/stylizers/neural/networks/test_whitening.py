import numpy as np
import torch
from scipy.linalg import sqrtm

from cmst_utils.stylizers.neural.networks.whitening import compute_statistics, whiten_and_color


def sample_features(height, width):
    mixed = torch.randn(4, 4).double() @ torch.randn(4, height * width).double() + torch.randn(4, 1)
    return mixed.view(1, 4, height, width)


def flatten_features(features):
    return features[0].flatten(1).numpy()


def transfer_style(content, style, ridge):
    return whiten_and_color(content, *compute_statistics(style, 0.5, ridge), ridge)


def test_result_has_style_mean_and_covariance():
    content = sample_features(9, 13)
    style = sample_features(11, 7)
    result = flatten_features(transfer_style(content, style, ridge=0))
    np.testing.assert_allclose(result.mean(1), flatten_features(style).mean(1))
    np.testing.assert_allclose(np.cov(result), np.cov(flatten_features(style)))


def test_ridge_is_added_to_both_covariances():
    content = sample_features(9, 13)
    style = sample_features(11, 7)
    source = flatten_features(content)
    target = flatten_features(style)
    matrix = sqrtm(np.cov(target) + np.eye(4)) @ np.linalg.inv(sqrtm(np.cov(source) + np.eye(4)))
    expected = matrix @ (source - source.mean(1, keepdims=True)) + target.mean(1, keepdims=True)
    np.testing.assert_allclose(flatten_features(transfer_style(content, style, ridge=1)), expected)


def test_constant_content_maps_to_style_mean():
    style = sample_features(5, 6)
    result = transfer_style(torch.ones(1, 4, 2, 3).double(), style, ridge=1)
    assert result.allclose(style.mean((2, 3), keepdim=True))
