"""The generator of CycleGAN, and of CUT with anti-aliased resampling."""

from torch import Tensor, nn

from cmst_utils.stylizers.neural.networks.layers import BlurPool, FloatTanh, InstanceNorm, SameConv


def _create_norm_relu(channels: int) -> list[nn.Module]:
    return [InstanceNorm(channels), nn.ReLU(inplace=True)]


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            SameConv(channels, channels),
            *_create_norm_relu(channels),
            SameConv(channels, channels),
            InstanceNorm(channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


class ResnetGenerator(nn.Module):
    """Maps (B, C, H, W) in [-1, 1] to the same; H and W are multiples of 4.

    The encoder ends at the middle residual block. The contrastive loss uses the features of the
    padded input, the two downsampling convolutions, and the first and middle blocks.
    """

    def __init__(self, channels: int, width: int, block_count: int, antialias: bool) -> None:
        super().__init__()
        encoder: list[nn.Module] = [nn.ReflectionPad2d(3), nn.Conv2d(channels, width, 7)]
        encoder += _create_norm_relu(width)
        channels_by_index = {0: channels}
        for out_width in (2 * width, 4 * width):
            channels_by_index[len(encoder)] = out_width
            encoder.append(nn.Conv2d(out_width // 2, out_width, 3, 1 if antialias else 2, 1))
            encoder += _create_norm_relu(out_width) + ([BlurPool()] if antialias else [])
        channels_by_index[len(encoder)] = 4 * width
        encoder += [ResidualBlock(4 * width) for _ in range((block_count + 1) // 2)]
        channels_by_index[len(encoder) - 1] = 4 * width

        decoder: list[nn.Module] = [ResidualBlock(4 * width) for _ in range(block_count // 2)]
        for out_width in (2 * width, width):
            if antialias:
                decoder.append(nn.Upsample(scale_factor=2, mode="bilinear"))
                decoder.append(nn.Conv2d(2 * out_width, out_width, 3, padding=1))
            else:
                decoder.append(nn.ConvTranspose2d(2 * out_width, out_width, 3, 2, 1, 1))
            decoder += _create_norm_relu(out_width)

        self.encoder = nn.Sequential(*encoder)
        self.decoder = nn.Sequential(*decoder, SameConv(width, channels, 7), FloatTanh())
        self.feature_channels = list(channels_by_index.values())
        self._feature_indices = set(channels_by_index)

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the contrastive loss's (B, C, H, W) maps. The last is the decoder's input."""
        features = images
        feature_maps = []
        for index, layer in enumerate(self.encoder):
            features = layer(features)
            if index in self._feature_indices:
                feature_maps.append(features)
        return feature_maps

    def forward(self, images: Tensor) -> Tensor:
        return self.decoder(self.encoder(images))
