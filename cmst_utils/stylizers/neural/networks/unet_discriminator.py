"""InfraGAN's U-Net discriminator (Özkanoğlu and Ozer, 2022)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, relu

from cmst_utils.stylizers.neural.networks.layers import apply_spectral_norm, initialize_weights
from cmst_utils.stylizers.neural.networks.unet import collect_outputs

WIDTH_FACTORS = (1, 2, 4, 8, 8, 16, 32)


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(out_channels, out_channels, 3, padding=1),
        )
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1)


class DownBlock(_ResidualBlock):
    """A residual block that halves H and W. The first block omits the ReLU on its input image."""

    def __init__(self, in_channels: int, out_channels: int, is_first: bool) -> None:
        super().__init__(in_channels, out_channels)
        self.is_first = is_first

    def forward(self, features: Tensor) -> Tensor:
        branch = self.branch(features if self.is_first else relu(features))
        return avg_pool2d(branch, 2) + self.shortcut(avg_pool2d(features, 2))


class UpBlock(_ResidualBlock):
    """A residual block that doubles H and W."""

    def forward(self, features: Tensor) -> Tensor:
        branch = self.branch(interpolate(relu(features), scale_factor=2))
        return branch + interpolate(self.shortcut(features), scale_factor=2)


class SelfAttention(nn.Module):
    """Spatial self-attention on (B, C, H, W) (Zhang et al., 2019), initialized to the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        key_channels = max(1, channels // 8)
        self.query = nn.Conv2d(channels, key_channels, 1, bias=False)
        self.key = nn.Conv2d(channels, key_channels, 1, bias=False)
        self.value = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.output = nn.Conv2d(channels // 2, channels, 1, bias=False)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        queries = self.query(features).flatten(2)
        keys = max_pool2d(self.key(features), 2, ceil_mode=True).flatten(2)
        values = max_pool2d(self.value(features), 2, ceil_mode=True).flatten(2)
        attended = (queries.mT @ keys).softmax(2) @ values.mT
        return features + self.gain * self.output(attended.mT.unflatten(2, features.shape[2:]))


class UNetDiscriminator(nn.Module):
    """Maps (B, C, H, W) in [-1, 1] to raw float32 scores: (B, 1) and per pixel (B, 1, H, W).

    Self-attention follows the down block at `attention_index`.
    """

    def __init__(self, channels: int, width: int, depth: int, attention_index: int) -> None:
        super().__init__()
        widths = [width * factor for factor in WIDTH_FACTORS[:depth]]
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        for index, out_width in enumerate(widths):
            attention = [SelfAttention(out_width)] if index == attention_index else []
            self.down.append(nn.Sequential(DownBlock(channels, out_width, not index), *attention))
            up_channels = out_width if index == depth - 1 else 2 * out_width
            self.up.insert(0, UpBlock(up_channels, channels if index else width))
            channels = out_width
        self.image_head = nn.Linear(channels, 1)
        self.pixel_head = nn.Conv2d(width, 1, 1)
        initialize_weights(self, "orthogonal")
        apply_spectral_norm(self.down, self.up, self.image_head)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        skips = collect_outputs(self.down, images)
        image_scores = self.image_head(relu(skips[-1]).sum((2, 3)))
        features = self.up[0](skips.pop())
        for up in self.up[1:]:
            features = up(torch.cat([features, skips.pop()], 1))
        return image_scores.float(), self.pixel_head(features).float()
