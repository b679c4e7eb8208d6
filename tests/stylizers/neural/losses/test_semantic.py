from math import log

import pytest
import torch

from cmst_utils.stylizers.neural.losses.semantic import (
    IGNORE_LABEL,
    compute_semantic_loss,
    compute_task_loss,
)

LOGITS = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8], [0.2, 0.6, 0.2]]).log()


def test_task_loss_averages_over_known_labels():
    loss = compute_task_loss(LOGITS, torch.tensor([1, IGNORE_LABEL, 0]))
    assert loss.item() == pytest.approx((log(4) + log(5)) / 2)


def test_task_loss_is_zero_without_a_known_label():
    assert compute_task_loss(LOGITS, torch.full((3,), IGNORE_LABEL)) == 0


def test_semantic_loss_uses_source_top_class_as_label():
    source_logits = torch.tensor([[2.0, 1, 0], [0, 1, 0], [0, 0, 0.1]])
    expected = (log(2) + log(10) + log(5)) / 3
    assert compute_semantic_loss(LOGITS, source_logits).item() == pytest.approx(expected)
