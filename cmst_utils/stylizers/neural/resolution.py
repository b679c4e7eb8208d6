"""Upsampling of a network's output to the source resolution, preserving small objects."""

import cv2
import numpy as np

from cmst_utils.data.sampling import resize_image
from cmst_utils.stylizers.intensity import compute_channel_mean

KERNEL_SIZE = (11, 11)
VARIANCE_EPSILON = 10.0**2  # in 8-bit intensities; the gain estimate is unreliable below it
MAX_GAIN = 2.0


def restore_resolution(
    stylized: np.ndarray, resized: np.ndarray, source: np.ndarray, restore_detail: bool
) -> np.ndarray:
    """Map float `stylized` (h, w) in [0, 255], the output for `resized` (h, w, 3), to uint8 (H, W).

    `restore_detail` adds what `source` (H, W, 3) lost in resizing, times the network's local gain.
    """
    height, width = source.shape[:2]
    result = resize_image(stylized, width, height)
    if restore_detail and (height > resized.shape[0] or width > resized.shape[1]):
        guide = compute_channel_mean(resized).astype(np.float32)
        detail = compute_channel_mean(source) - resize_image(guide, width, height)
        detail *= resize_image(_estimate_local_gain(guide, stylized), width, height)
        result = result + detail
    return cv2.convertScaleAbs(result.clip(0, 255))


def enforce_min_contrast(stylized: np.ndarray, resized: np.ndarray, min_gain: float) -> np.ndarray:
    """Add detail from `resized` (h, w, 3) where the gain of `stylized` is below `min_gain`."""
    guide = compute_channel_mean(resized).astype(np.float32)
    gain = _estimate_local_gain(guide, stylized)
    gain_deficit = (min_gain - np.abs(gain)).clip(min=0)
    sign = -1 if gain.mean() < -min_gain / 10 else 1  # a gain near 0 counts as positive
    return stylized + sign * gain_deficit * (guide - cv2.blur(guide, KERNEL_SIZE))


def _compute_local_covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return cv2.blur(x * y, KERNEL_SIZE) - cv2.blur(x, KERNEL_SIZE) * cv2.blur(y, KERNEL_SIZE)


def _estimate_local_gain(guide: np.ndarray, stylized: np.ndarray) -> np.ndarray:
    """Regress `stylized` on `guide` in each neighborhood, as a guided filter (He et al., 2013).

    Low-variance regions use the global gain, which preserves objects below the network resolution.
    """
    covariance = _compute_local_covariance(guide, stylized)
    variance = _compute_local_covariance(guide, guide).clip(min=0)
    output_variance = _compute_local_covariance(stylized, stylized).clip(min=0)
    variance_ratio = output_variance.mean() / (variance.mean() + 1e-3)
    global_gain = np.copysign(np.sqrt(variance_ratio), covariance.mean())
    gain = (covariance + VARIANCE_EPSILON * global_gain) / (variance + VARIANCE_EPSILON)
    return cv2.blur(gain.clip(-MAX_GAIN, MAX_GAIN), KERNEL_SIZE)
