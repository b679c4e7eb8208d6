"""The projection heads of the patch-wise contrastive loss (Park et al., 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def sample_locations(features: Sequence[Tensor], count: int) -> list[Tensor]:
    """Sample up to `count` distinct flat spatial indices in each (B, C, H, W) feature map."""
    return [torch.randperm(x.shape[2] * x.shape[3], device=x.device)[:count] for x in features]


class PatchHeads(nn.Module):
    """One two-layer perceptron per feature map of an encoder."""

    def __init__(self, feature_channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(channels, width), nn.ReLU(), nn.Linear(width, width))
            for channels in feature_channels
        )

    def forward(self, features: Sequence[Tensor], locations: Sequence[Tensor]) -> list[Tensor]:
        """Embed each (B, C, H, W) map at its (P,) locations as float32 unit vectors (B, P, D)."""
        embeddings = []
        for head, feature_map, indices in zip(self.heads, features, locations, strict=True):
            patches = feature_map.permute(0, 2, 3, 1).flatten(1, 2).index_select(1, indices)
            vectors = head(patches).float()
            embeddings.append(vectors / (vectors.norm(dim=2, keepdim=True) + 1e-7))
        return embeddings
