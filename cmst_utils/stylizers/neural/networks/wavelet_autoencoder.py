"""WCT2's networks (Yoo et al., 2019): a VGG-19 encoder with Haar pooling, and its decoder."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from cmst_utils.stylizers.neural.networks.haar import pool_haar, unpool_haar, upsample_bands
from cmst_utils.stylizers.neural.networks.layers import SameConv, initialize_weights

STRIDE = 8
STAGE_DEPTHS = (1, 1, 3)  # convolutions between each stage's first one and its pooling
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
MIN_RELATIVE_ACTIVATION = 0.25  # of the layer's mean; limits the gain on weak channels

# Called with a transfer site's type and (B, C, H, W) features; returns the replacement features.
type FeatureHook = Callable[[str, Tensor], Tensor]


def return_features(site_type: str, features: Tensor) -> Tensor:
    return features


def _create_conv_block(*widths: int) -> nn.Sequential:
    layers = [(SameConv(*pair), nn.ReLU(inplace=True)) for pair in pairwise(widths)]
    return nn.Sequential(*(layer for pair in layers for layer in pair))


@dataclass(frozen=True)
class Encoding:
    """The encoder's outputs, from the highest resolution to the lowest."""

    features: list[Tensor]  # relu1_1 to relu4_1; the last is the bottleneck
    unpooled: list[Tensor]  # each stage's map before pooling
    high_bands: list[list[Tensor]]  # each stage's LH, HL and HH bands


class WaveletEncoder(nn.Module):
    """Encodes (B, 3, H, W) in [0, 1], where H and W are multiples of 8, and at least 16."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**stage for stage in range(4)]
        self.entries = nn.ModuleList(_create_conv_block(*pair) for pair in pairwise([3, *widths]))
        self.bodies = nn.ModuleList(
            _create_conv_block(*[channels] * (depth + 1))
            for channels, depth in zip(widths, STAGE_DEPTHS, strict=False)
        )
        initialize_weights(self, "he")
        initialize_weights(self.entries[1:], "he", gain=0.5)  # an LL band is twice the mean
        mean = torch.tensor(IMAGENET_MEAN)
        std = torch.tensor(IMAGENET_STD)
        self.standardise = nn.Conv2d(3, 3, 1).requires_grad_(False)
        weight = torch.diag(1 / std)[..., None, None]
        self.standardise.load_state_dict({"weight": weight, "bias": -mean / std})

    def list_convolutions(self) -> list[nn.Conv2d]:
        """Return the nine 3x3 convolutions, in VGG's order."""
        blocks = [block for pair in zip(self.entries, self.bodies, strict=False) for block in pair]
        layers = nn.ModuleList([*blocks, self.entries[-1]]).modules()
        return [layer for layer in layers if isinstance(layer, nn.Conv2d)]

    def forward(
        self, images: Tensor, hook: FeatureHook = return_features, hook_pooled: bool = False
    ) -> Encoding:
        """Call `hook` on the high bands, and on relu1_1 to relu3_1 or (`hook_pooled`) LL bands."""
        features = self.standardise(images)
        encoding = Encoding([], [], [])
        for entry, body in zip(self.entries, self.bodies, strict=False):
            features = entry(features)
            encoding.features.append(features)
            features = body(features if hook_pooled else hook("encoder", features))
            encoding.unpooled.append(features)
            low_band, *high_bands = pool_haar(features)
            encoding.high_bands.append([hook("skips", band) for band in high_bands])
            features = hook("encoder", low_band) if hook_pooled else low_band
        encoding.features.append(hook("bottleneck", self.entries[-1](features)))
        return encoding

    @torch.no_grad()
    def normalize_activations(self, images: Tensor) -> None:
        """Scale each channel to a mean activation of 1 on `images`; the next layer compensates."""
        layers = self.list_convolutions()
        means = []

        def record_mean(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            mean = output.relu().mean((0, 2, 3), dtype=torch.float32)
            means.append(mean.clamp(min=MIN_RELATIVE_ACTIVATION * mean.mean() + 1e-8))

        handles = [layer.register_forward_hook(record_mean) for layer in layers]
        self(images)
        for handle in handles:
            handle.remove()
        for layer, mean in zip(layers, means, strict=True):
            assert layer.bias is not None
            layer.weight.div_(mean[:, None, None, None])
            layer.bias.div_(mean)
        for layer, mean in zip(layers[1:], means, strict=False):
            layer.weight.mul_(mean[:, None, None])


class WaveletDecoder(nn.Module):
    """Maps an encoding to (B, 3, H, W) near [0, 1].

    Unpooling sums the four bands or, if `concatenate`, concatenates them with the encoder map.
    """

    def __init__(self, width: int, concatenate: bool) -> None:
        super().__init__()
        self.concatenate = concatenate
        widths = [width * 2**stage for stage in range(3)]
        self.entries = nn.ModuleList(
            _create_conv_block(2 * channels, channels) for channels in widths
        )
        self.bodies = nn.ModuleList(
            _create_conv_block(5 * channels if concatenate else channels, *[channels] * depth)
            for channels, depth in zip(widths, STAGE_DEPTHS, strict=True)
        )
        if not concatenate:  # without the skip connection, activations vanish over nine layers
            initialize_weights(self, "he")
        self.output = SameConv(width, 3)

    def forward(self, encoding: Encoding, hook: FeatureHook = return_features) -> Tensor:
        features = encoding.features[-1]
        for stage in reversed(range(len(STAGE_DEPTHS))):
            bands = [self.entries[stage](features), *encoding.high_bands[stage]]
            if self.concatenate:
                features = torch.cat([upsample_bands(bands), encoding.unpooled[stage]], 1)
            else:
                features = unpool_haar(bands)
            features = hook("decoder", self.bodies[stage](features))
        return self.output(features).float()


class WaveletAutoencoder(nn.Module):
    """Reconstructs (B, 3, H, W) in [0, 1], calling `hook` at every transfer site."""

    def __init__(self, width: int, concatenate: bool) -> None:
        super().__init__()
        self.encoder = WaveletEncoder(width)
        self.decoder = WaveletDecoder(width, concatenate)

    def forward(self, images: Tensor, hook: FeatureHook = return_features) -> Tensor:
        encoding = self.encoder(images, hook, hook_pooled=not self.decoder.concatenate)
        return self.decoder(encoding, hook)
