"""A model of the camera's gain control, blur and noise, measured on unlabeled frames."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from cmst_utils.stylizers.intensity import compute_histogram, compute_ranks

RANKS = (1 - np.cos(np.linspace(0.02, np.pi - 0.06, 33))) / 2  # denser in the tails
SOURCE_BLUR_SIGMA = 0.7  # the result of `_estimate_blur` for a sharp color image
MAX_BLUR_SIGMA = 3.0
REBLUR_SIGMA = 1.5
MAD_TO_STD = 1.4826


@dataclass(frozen=True)
class SensorModel:
    """One row per measured frame, which `reference` indexes. Intensities are in [0, 255]."""

    quantiles: np.ndarray  # (N, 33): the frame's quantiles at `RANKS`
    degradations: np.ndarray  # (N, 3): the std of blur in pixels, pixel noise and column noise

    @classmethod
    def from_frames(cls, frames: Iterable[np.ndarray]) -> Self:
        rows = [(_compute_quantiles(f), (_estimate_blur(f), *_estimate_noise(f))) for f in frames]
        return cls(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))

    def remap_intensities(self, gray: np.ndarray, reference: int, is_inverted: bool) -> np.ndarray:
        """Match the histogram of uint8 (H, W) to a real frame's. Returns float32."""
        ranks = compute_ranks(gray)
        table = np.interp(1 - ranks if is_inverted else ranks, RANKS, self.quantiles[reference])
        return cv2.LUT(gray, table.astype(np.float32))

    def apply_blur(self, image: np.ndarray, reference: int) -> np.ndarray:
        sigma = max(float(self.degradations[reference, 0]) ** 2 - SOURCE_BLUR_SIGMA**2, 0.1) ** 0.5
        return cv2.GaussianBlur(image, (0, 0), sigma)

    def sample_noise(
        self, shape: tuple[int, ...], reference: int, rng: np.random.Generator
    ) -> np.ndarray:
        _, pixel_std, column_std = self.degradations[reference]
        pixel_noise = (rng.random(shape, np.float32) - 0.5) * (pixel_std * np.float32(12**0.5))
        return pixel_noise + column_std * rng.standard_normal(shape[1], np.float32)


def _compute_quantiles(gray: np.ndarray) -> np.ndarray:
    cumulative = compute_histogram(gray).cumsum() + np.arange(256) * 1e-12  # strictly increasing
    return np.interp(RANKS, cumulative, np.arange(256) + 0.5)


def _estimate_noise(gray: np.ndarray) -> tuple[float, float]:
    """Return the pixel and column noise std. Medians of a high-pass image are robust to edges."""
    image = gray.astype(np.float32)
    residual = image - cv2.blur(image, (5, 5))
    columns = np.median(residual[::2], axis=0)
    pixel_std = MAD_TO_STD * np.median(np.abs((residual - columns)[::3, ::3]))
    return float(pixel_std), float(MAD_TO_STD * np.median(np.abs(columns)))


def _estimate_blur(gray: np.ndarray) -> float:
    """Estimate σ: a blur of s divides an edge's gradient by √(1 + s²/σ²) (Zhuo and Sim, 2011)."""
    image = gray.astype(np.float32)
    sharp, blurred = (
        cv2.magnitude(*(cv2.Sobel(version, -1, x, 1 - x, ksize=1) for x in (0, 1)))
        for version in (image, cv2.GaussianBlur(image, (0, 0), REBLUR_SIGMA))
    )
    edges = blurred >= np.quantile(blurred[::2, ::2], 0.995)
    ratios = cv2.dilate(sharp, None)[edges] / (cv2.dilate(blurred, None)[edges] + 1e-6)
    return min(MAX_BLUR_SIGMA, REBLUR_SIGMA / max(float(np.median(ratios)) ** 2 - 1, 1e-6) ** 0.5)
