from math import exp, log

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from torch.nn.functional import normalize

from cmst_utils.stylizers.neural.losses.contrastive import compute_patch_nce_loss


def sample_unit_vectors(seed, *shape):
    generator = torch.Generator().manual_seed(seed)
    return normalize(torch.randn(shape, dtype=torch.float64, generator=generator), dim=2)


def test_orthogonal_patches_match_closed_form():
    patches = torch.eye(4)[None]
    loss = compute_patch_nce_loss([patches], [patches], temperature=0.5)
    assert loss.item() == pytest.approx(log(1 + 3 * exp(-2)))


def test_matches_loop_implementation():
    queries = [sample_unit_vectors(0, 2, 5, 3), sample_unit_vectors(1, 2, 7, 4)]
    keys = [sample_unit_vectors(2, 2, 5, 3), sample_unit_vectors(3, 2, 7, 4)]
    layer_losses = []
    for layer_queries, layer_keys in zip(queries, keys, strict=True):
        losses = []
        for image, image_keys in zip(layer_queries.numpy(), layer_keys.numpy(), strict=True):
            for index, query in enumerate(image):
                similarities = image_keys @ query / 0.07
                losses.append(logsumexp(similarities) - similarities[index])
        layer_losses.append(np.mean(losses))
    assert compute_patch_nce_loss(queries, keys, 0.07).item() == pytest.approx(
        np.mean(layer_losses)
    )


def test_only_queries_receive_gradient():
    query, key = (sample_unit_vectors(seed, 1, 4, 3).requires_grad_() for seed in (0, 1))
    assert torch.autograd.gradcheck(lambda q: compute_patch_nce_loss([q], [key], 0.5), query)
    compute_patch_nce_loss([query], [key], 0.5).backward()
    assert key.grad is None
