"""MLST's critic: a ResNet-18 with a two-layer score head and a classifier."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock


class ResnetCritic(nn.Module):
    """Omits batch norm, which would remove the brightness and gain that MLST learns, and would
    couple the images of a batch in the gradient penalty."""

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(1, width, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        for in_channels, channels in pairwise(width * factor for factor in (1, 1, 2, 4, 8)):
            stride = channels // in_channels
            shortcut = nn.Conv2d(in_channels, channels, 1, stride) if stride > 1 else None
            layers += [
                BasicBlock(in_channels, channels, stride, shortcut, norm_layer=nn.Identity),
                BasicBlock(channels, channels, norm_layer=nn.Identity),
            ]
        self.trunk = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.score = nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, 1))
        self.classify = nn.Linear(channels, class_count)

    def extract_features(self, images: Tensor) -> Tensor:
        """Map (B, 1, H, W) in [0, 1] to (B, 8 × width)."""
        # Narrow strided shortcuts corrupt memory on some CPUs in channels-last format.
        return self.trunk((images * 2 - 1).clone(memory_format=torch.contiguous_format))

    def forward(self, images: Tensor) -> Tensor:
        """Score (B, 1, H, W) in [0, 1] as (B,); real frames score higher."""
        return self.score(self.extract_features(images)).squeeze(1)
