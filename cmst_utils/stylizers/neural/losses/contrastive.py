"""The patch-wise contrastive loss."""

from collections.abc import Sequence

import torch
from torch import Tensor


def compute_patch_nce_loss(
    queries: Sequence[Tensor], keys: Sequence[Tensor], temperature: float
) -> Tensor:
    """PatchNCE (Park et al., 2020; Suárez and Sappa, Eq. 3), averaged over locations and layers.

    Each layer has unit vectors (B, P, D): queries from the output and detached keys from the input.
    A query's positive is the key at the same location; the image's other keys are its negatives.
    """
    losses = []
    for query, key in zip(queries, keys, strict=True):
        logits = (query @ key.detach().mT).to(query.dtype) / temperature
        losses.append(-logits.log_softmax(2).diagonal(dim1=1, dim2=2).mean())
    return torch.stack(losses).mean()
