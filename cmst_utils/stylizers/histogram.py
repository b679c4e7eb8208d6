"""Histogram matching to a real frame, which is sampled on each call."""

from typing import Any, Self

import numpy as np

from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.stylizers.base import Arrays, FitData, Stylizer
from cmst_utils.stylizers.intensity import (
    INTENSITIES,
    apply_lookup_table,
    compute_channel_mean,
    compute_histogram,
    compute_ranks,
)

MAX_REFERENCE_COUNT = 512


class HistogramMatch(Stylizer):
    """Matches the channel mean's histogram to that of a random real frame."""

    def __init__(self, cumulative: np.ndarray) -> None:
        self.cumulative = cumulative  # (references, 256), cumulative histograms

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        gray = compute_channel_mean(rgb)
        reference = self.cumulative[rng.integers(len(self.cumulative))]
        indices = np.searchsorted(reference, compute_ranks(gray)).clip(max=255)
        return apply_lookup_table(gray, INTENSITIES[indices])

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {}, {"cumulative": self.cumulative}

    @classmethod
    def from_state(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls(arrays["cumulative"])


def fit(data: FitData, settings: None, seed: int, context: RuntimeContext) -> HistogramMatch:
    frames = data.thermal.sample(MAX_REFERENCE_COUNT, seed)
    cumulative = [compute_histogram(read_gray(frame.image.path)).cumsum() for frame in frames]
    return HistogramMatch(np.array(cumulative, np.float32))
