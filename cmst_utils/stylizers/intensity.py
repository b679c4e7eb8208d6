"""Pointwise operations on 8-bit images, each implemented as a 256-entry lookup table."""

import cv2
import numpy as np

INTENSITIES = np.arange(256, dtype=np.float32) / 255
# OpenCV vectorizes only transforms to three channels. The offset compensates for its rounding of
# 1/3 to 341/1024.
_MEAN_MATRIX = np.array([[1 / 3, 1 / 3, 1 / 3, 0.125]] * 3, np.float32)
_STRIP_PIXELS = 2**15  # so that the three channels stay in the CPU cache


def compute_channel_mean(rgb: np.ndarray) -> np.ndarray:
    """Average uint8 (H, W, 3) to uint8 (H, W), rounding to the nearest integer."""
    gray = np.empty(rgb.shape[:2], np.uint8)
    rows = 1 + _STRIP_PIXELS // rgb.shape[1]
    for top in range(0, len(gray), rows):
        cv2.extractChannel(
            cv2.transform(rgb[top : top + rows], _MEAN_MATRIX), 0, gray[top : top + rows]
        )
    return gray


def to_gray(image: np.ndarray) -> np.ndarray:
    """Convert any stylizer's output to uint8 (H, W)."""
    return image if image.ndim == 2 else compute_channel_mean(image)


def apply_lookup_table(gray: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Map uint8 (H, W) through `table`, the output for each of `INTENSITIES`, clipped to [0, 1]."""
    return cv2.LUT(gray, np.rint(table.clip(0, 1) * 255).astype(np.uint8))


def compute_histogram(gray: np.ndarray) -> np.ndarray:
    """Return the fraction of uint8 (H, W) pixels at each intensity, as float64 (256,)."""
    counts = cv2.calcHist([gray], [0], None, [256], [0, 256]).ravel().astype(np.float64)
    return counts / counts.sum()


def compute_ranks(gray: np.ndarray) -> np.ndarray:
    """Return each intensity's mid-rank among uint8 (H, W) pixels, as (256,) in [0, 1]."""
    fractions = compute_histogram(gray)
    return fractions.cumsum() - fractions / 2
