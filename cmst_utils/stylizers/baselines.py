"""Baseline stylizers that need no fitting."""

import cv2
import numpy as np

from cmst_utils.stylizers.base import Stylizer
from cmst_utils.stylizers.intensity import (
    INTENSITIES,
    apply_lookup_table,
    compute_channel_mean,
    compute_histogram,
)


class Identity(Stylizer):
    """Copies its input. It is the only stylizer that returns three channels."""

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        return rgb.copy()


class Gray(Stylizer):
    """The mean of the three channels."""

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        return self.remap_intensities(compute_channel_mean(rgb))

    def remap_intensities(self, gray: np.ndarray) -> np.ndarray:
        return gray


class GrayInverted(Gray):
    """The inverted channel mean."""

    def remap_intensities(self, gray: np.ndarray) -> np.ndarray:
        return 255 - gray


class ThermalDet(Gray):
    """Invert, stretch between two quantiles and blur (after Herrmann et al., 2018)."""

    QUANTILES = (0.003, 1 - 0.003)
    SIGMA = 0.8

    def remap_intensities(self, gray: np.ndarray) -> np.ndarray:
        low, high = INTENSITIES[np.searchsorted(compute_histogram(gray).cumsum(), self.QUANTILES)]
        stretched = (INTENSITIES - low) / (high - low) if high > low else INTENSITIES
        return cv2.GaussianBlur(apply_lookup_table(gray, 1 - stretched), (3, 3), self.SIGMA)
