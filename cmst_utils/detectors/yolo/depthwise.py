"""Gradients of depthwise convolutions, for training in bfloat16 on a CPU.

There, torch's backward pass is 10 to 100 times slower than its forward pass if the stride is 2 or
the kernel is larger than 3x3. This module computes both gradients as forward convolutions.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.grad import conv2d_weight


class DepthwiseConv(torch.autograd.Function):
    """Convolve (B, C, H, W) with (C, 1, K, K), for an odd K and a padding of K // 2."""

    @staticmethod
    def forward(context: Any, images: Tensor, kernels: Tensor, stride: int) -> Tensor:
        context.save_for_backward(images, kernels)
        context.stride = stride
        return conv2d(images, kernels, None, stride, kernels.shape[-1] // 2, groups=len(kernels))

    @staticmethod
    def backward(context: Any, output_grad: Tensor) -> tuple[Tensor, Tensor, None]:
        images, kernels = context.saved_tensors
        stride = context.stride
        channels, _, _, size = kernels.shape
        dilated = output_grad
        if stride > 1:
            dilated = torch.zeros_like(images)
            dilated[..., ::stride, ::stride] = output_grad
        image_grad = conv2d(dilated, kernels.flip(2, 3), padding=size // 2, groups=channels)
        if size <= 3:
            grad = conv2d_weight(images, kernels.shape, output_grad, stride, size // 2, 1, channels)
            return image_grad, grad, None
        # Convolve each (image, channel) plane with its output gradient, in channels-last layout.
        planes = images.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
        filters = output_grad.flatten(0, 1)[:, None]
        grad = conv2d(planes, filters, None, 1, size // 2, stride, len(filters))
        return image_grad, grad[0, :, :size, :size].reshape(-1, *kernels.shape).sum(0), None


def _run_depthwise(layer: nn.Conv2d, images: Tensor) -> Tensor:
    return DepthwiseConv.apply(images.bfloat16(), layer.weight.bfloat16(), layer.stride[0])


def replace_depthwise_gradients(network: nn.Module) -> None:
    """Route bias-free, same-padded depthwise layers to `DepthwiseConv`, keeping the state dict."""
    for layer in network.modules():
        if type(layer) is not nn.Conv2d or layer.bias is not None:
            continue
        size = layer.kernel_size[0]
        is_depthwise = layer.groups == layer.in_channels == layer.out_channels
        actual = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode
        expected = (size, size), (layer.stride[0],) * 2, (size // 2, size // 2), (1, 1), "zeros"
        if is_depthwise and size % 2 and actual == expected:
            layer.forward = partial(_run_depthwise, layer)  # type: ignore[method-assign]
