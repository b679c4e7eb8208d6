"""Layers and weight initializers that several networks use."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad
from torch.nn.utils.parametrizations import spectral_norm

WEIGHTED_LAYER_TYPES = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)

type NormFactory = Callable[[int], nn.Module]  # takes the channel count
LeakyReLU = partial(nn.LeakyReLU, negative_slope=0.2)


class InstanceNorm(nn.GroupNorm):
    """Instance norm that preserves channels-last format, unlike `nn.InstanceNorm2d`."""

    def __init__(self, channels: int, affine: bool = False) -> None:
        super().__init__(channels, channels, affine=affine)

    def forward(self, features: Tensor) -> Tensor:
        if len(features) > 1:
            return super().forward(features)
        # For one image, batch norm is equivalent and has a much faster backward pass.
        return nn.functional.batch_norm(features, None, None, self.weight, self.bias, training=True)


def select_batch_norm(batch_size: int) -> NormFactory:
    """Return batch norm or, for `batch_size` 1, the instance norm that it equals in training."""
    return partial(InstanceNorm, affine=True) if batch_size == 1 else nn.BatchNorm2d


class SameConv(nn.Conv2d):
    """A convolution that preserves H and W by reflection padding."""

    def __init__(self, in_channels: int, out_channels: int, size: int = 3) -> None:
        super().__init__(in_channels, out_channels, size, padding=size // 2, padding_mode="reflect")


class BlurPool(nn.Module):
    """Halves H and W of (B, C, H, W) after a [1, 2, 1] blur on both axes (Zhang, 2019)."""

    def forward(self, features: Tensor) -> Tensor:
        return avg_pool2d(avg_pool2d(pad(features, (1, 1, 1, 1), "reflect"), 2, stride=1), 2)


class FloatTanh(nn.Module):
    """Tanh in float32: near -1, bfloat16 barely resolves one 8-bit intensity step."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.tanh(features.float())


def _initialize_he_normal(weight: Tensor, gain: float = 1.0) -> Tensor:
    """Preserve the activation variance through a convolution and a ReLU (He et al., 2015)."""
    return nn.init.normal_(weight, std=gain * (2 / weight[0].numel()) ** 0.5)


INITIALIZERS: dict[str, Callable[..., Tensor]] = {
    "normal": partial(nn.init.normal_, std=0.02),
    "xavier": partial(nn.init.xavier_normal_, gain=0.02),
    "orthogonal": nn.init.orthogonal_,
    "he": _initialize_he_normal,
}


def initialize_weights[T: nn.Module](network: T, scheme: str, **options: float) -> T:
    """Apply `INITIALIZERS[scheme]` to each convolution and linear layer, and zero the biases."""
    for layer in network.modules():
        if isinstance(layer, WEIGHTED_LAYER_TYPES):
            INITIALIZERS[scheme](layer.weight, **options)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network


def apply_spectral_norm(*networks: nn.Module) -> None:
    """Divide each weight by its largest singular value (Miyato et al., 2018). Initialize first."""
    for layer in list(nn.ModuleList(networks).modules()):
        if isinstance(layer, WEIGHTED_LAYER_TYPES):
            spectral_norm(layer)
