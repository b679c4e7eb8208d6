"""The operations of Table I. The pointwise ones accept both NumPy arrays and torch tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MIN_BASE = 1e-6  # a power below 1 has infinite slope at 0
MIN_SIGMA = 1e-3


@dataclass(frozen=True)
class Operation:
    """`transform(x, μ, u)` maps x in [0, 1], given a magnitude μ and a uniform u in [0, 1]."""

    name: str
    max_magnitude: float  # 0 if the operation has no magnitude
    transform: Callable[[Any, Any, Any], Any] | None  # None for the blur, which is not pointwise


OPERATIONS = (
    Operation("brightness", 1, lambda x, mu, u: x + mu * (2 * u - 1)),
    Operation("contrast", 1, lambda x, mu, u: x * (1 + mu * u)),
    Operation("solarize", 1, lambda x, mu, u: x + (x >= mu) * (1 - 2 * x)),
    Operation("gamma", 90, lambda x, mu, u: x.clip(MIN_BASE) ** (1 + mu * (2 * u - 1) / 100)),
    Operation("blur", 2, None),
    Operation("invert", 0, lambda x, mu, u: 1 - x),
    Operation("identity", 0, lambda x, mu, u: x),
)
OPERATION_NAMES = [operation.name for operation in OPERATIONS]
MAX_MAGNITUDES = [operation.max_magnitude for operation in OPERATIONS]


def compute_blur_sigma(magnitude: Any, strength: Any) -> Any:
    return magnitude * strength + MIN_SIGMA
