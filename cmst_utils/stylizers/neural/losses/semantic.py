"""CyCADA's classification losses (Hoffman et al., 2018; Stump et al., Eq. 6)."""

from torch import Tensor
from torch.nn.functional import cross_entropy

IGNORE_LABEL = -100  # for a crop of unknown class


def compute_task_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cross-entropy of (N, classes) and (N,), or 0 if all labels are ignored."""
    total = cross_entropy(logits, labels, ignore_index=IGNORE_LABEL, reduction="sum")
    return total / (labels != IGNORE_LABEL).sum().clamp(min=1)


def compute_semantic_loss(logits: Tensor, source_logits: Tensor) -> Tensor:
    """Return the cross-entropy of translated crops' (N, classes) and their sources' top class."""
    return cross_entropy(logits, source_logits.argmax(1))
