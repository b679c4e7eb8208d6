"""The 70x70 PatchGAN discriminator (Isola et al., 2017)."""

from torch import Tensor, nn

from cmst_utils.stylizers.neural.networks.layers import BlurPool, LeakyReLU, NormFactory


class PatchDiscriminator(nn.Sequential):
    """Maps (B, C, H, W) in [-1, 1] to raw float32 scores (B, 1, H/8 - 2, W/8 - 2)."""

    def __init__(
        self, channels: int, width: int, norm: NormFactory | None, antialias: bool = False
    ) -> None:
        layers: list[nn.Module] = []
        for stage in range(4):
            out_channels = width * 2**stage
            downsamples = stage < 3
            norms = [norm(out_channels)] if norm and stage else []
            is_affine = any(list(layer.parameters()) for layer in norms)  # makes a bias redundant
            stride = 2 if downsamples and not antialias else 1
            layers += [nn.Conv2d(channels, out_channels, 4, stride, 1, bias=not is_affine), *norms]
            layers += [LeakyReLU(), BlurPool()] if downsamples and antialias else [LeakyReLU()]
            channels = out_channels
        super().__init__(*layers, nn.Conv2d(channels, 1, 4, padding=1))

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images).float()
