"""The U-Net generator of pix2pix (Isola et al., 2017), which ThermalGAN and InfraGAN use."""

from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from cmst_utils.stylizers.neural.networks.layers import FloatTanh, LeakyReLU, NormFactory


def collect_outputs(layers: nn.ModuleList, features: Tensor) -> list[Tensor]:
    """Apply `layers` in sequence, and return the output of each."""
    return list(accumulate(layers, lambda inputs, layer: layer(inputs), initial=features))[1:]


class UNet(nn.Module):
    """Maps (B, C, H, W) in [-1, 1] to (B, 1, H, W) in [-1, 1]; 2**depth divides H and W."""

    def __init__(self, channels: int, width: int, depth: int, norm: NormFactory) -> None:
        super().__init__()
        widths = [width * min(2**stage, 8) for stage in range(depth)]
        self.down = nn.ModuleList([nn.Conv2d(channels, width, 4, 2, 1, bias=False)])
        self.up = nn.ModuleList(
            [nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(2 * width, 1, 4, 2, 1), FloatTanh())]
        )
        for stage, (outer, inner) in enumerate(pairwise(widths), start=2):
            is_last = stage == depth
            conv = nn.Conv2d(outer, inner, 4, 2, 1, bias=False)
            deconv = nn.ConvTranspose2d(inner if is_last else 2 * inner, outer, 4, 2, 1, bias=False)
            dropout = [nn.Dropout(0.5)] if outer == inner and not is_last else []
            self.down.append(nn.Sequential(LeakyReLU(), conv, *[] if is_last else [norm(inner)]))
            self.up.insert(0, nn.Sequential(nn.ReLU(), deconv, norm(outer), *dropout))

    def forward(self, images: Tensor) -> Tensor:
        skips = collect_outputs(self.down, images)
        features = self.up[0](skips.pop())
        for up in self.up[1:]:
            features = up(torch.cat([skips.pop(), features], 1))
        return features
