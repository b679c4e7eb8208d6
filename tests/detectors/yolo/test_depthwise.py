from copy import deepcopy

import pytest
import torch
from torch import nn

from cmst_utils.detectors.yolo.depthwise import DepthwiseConv, replace_depthwise_gradients


@pytest.mark.parametrize("kernel_size", [1, 3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(2, 2), (6, 9), (7, 12)])
def test_values_and_gradients_match_torch(kernel_size, stride, size):
    torch.manual_seed(0)
    images = torch.randn(3, 4, *size).to(memory_format=torch.channels_last).requires_grad_()
    layer = nn.Conv2d(4, 4, kernel_size, stride, kernel_size // 2, groups=4, bias=False)
    actual = DepthwiseConv.apply(images, layer.weight, stride)
    expected = layer(images)
    output_grad = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(out, (images, layer.weight), output_grad)
            for out in (actual, expected)
        )
    )


def test_replacement_preserves_state_keys_and_bfloat16_gradients():
    torch.manual_seed(0)
    original = nn.Sequential(
        nn.Conv2d(3, 8, 3, 1, 1, bias=False),
        nn.Conv2d(8, 8, 5, 2, 2, groups=8, bias=False),
        nn.Conv2d(8, 8, 3, 1, 0, groups=8, bias=False),
        nn.Conv2d(8, 8, 3, 1, 1, groups=8),
    )
    patched = deepcopy(original)
    replace_depthwise_gradients(patched)
    assert ["forward" in vars(layer) for layer in patched] == [False, True, False, False]
    assert patched.state_dict().keys() == original.state_dict().keys()
    images = torch.randn(2, 3, 16, 16)
    for network in (original, patched):
        with torch.autocast("cpu", torch.bfloat16):
            loss = network(images).float().square().sum()
        loss.backward()
    for actual, expected in zip(patched.parameters(), original.parameters(), strict=True):
        assert (actual.grad - expected.grad).norm() < 0.02 * expected.grad.norm()
