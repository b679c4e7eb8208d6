"""Artifacts in raw frames: no-data gaps, telemetry rows and dead pixels."""

import cv2
import numpy as np

NO_DATA = np.float64(1e30)  # mapping tools fill gaps with the largest float
_FILL_VALUES = frozenset({0, -9999, -32767, -32768, 4095, 16383, 32767, 65535})
_MAX_TELEMETRY_ROWS = 8
_MIN_TELEMETRY_FRACTION = 0.04  # of a row's pixels
_MAX_STUCK_VALUES = 3  # at each end of the range
_MAX_OUTLIER_DISTANCE = 4  # in multiples of the 1st to 99th percentile range


def fill_gaps(values: np.ndarray) -> np.ndarray:
    """Return float32 values, with NaN and infinities replaced by the frame's median."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if not max(values.max(), -values.min()) < NO_DATA:
        is_finite = np.abs(values) < NO_DATA
        values[~is_finite] = np.median(values[is_finite]) if is_finite.any() else 0
    return values


def subsample(values: np.ndarray, sample_count: int) -> np.ndarray:
    """Return a regular grid of at least `sample_count` pixels of (H, W), or all of them."""
    stride = max(1, int((values.size / sample_count) ** 0.5))
    return values[::stride, ::stride]


def get_quantiles(sorted_values: np.ndarray, *fractions: float) -> list[float]:
    return [float(sorted_values[round(f * (len(sorted_values) - 1))]) for f in fractions]


def apply_median_filter(values: np.ndarray) -> np.ndarray:
    """Remove single pixels, 2x2 clusters and lines one pixel wide from float32 (H, W)."""
    padded = cv2.copyMakeBorder(values, 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
    return cv2.medianBlur(padded, 3)[1:-1, 1:-1]


def find_scene_rows(values: np.ndarray) -> slice:
    """Return the rows of (H, W) that lie between any telemetry rows at the top and bottom.

    Telemetry words are zero or far outside the scene's range, and do not continue into the scene.
    """
    max_rows = min(_MAX_TELEMETRY_ROWS, len(values) // 6)
    if values.dtype == np.uint8 or not max_rows:
        return slice(0, len(values))
    samples = np.sort(fill_gaps(subsample(values[max_rows:-max_rows], 2000)), axis=None)
    low, high = get_quantiles(samples, 0.03, 0.97)
    margin = 2 * (high - low)

    def count_telemetry_rows(edge: np.ndarray) -> int:
        is_outlier = (edge < low - margin) | (edge > high + margin) | ((edge == 0) & (low > 0))
        fractions = (is_outlier[:-1] & ~is_outlier[-1]).mean(axis=1)
        is_telemetry = fractions > _MIN_TELEMETRY_FRACTION
        return int(np.flatnonzero(is_telemetry).max(initial=-1)) + 1

    top_count = count_telemetry_rows(values[: max_rows + 1])
    bottom_count = count_telemetry_rows(values[::-1][: max_rows + 1])
    return slice(top_count, len(values) - bottom_count)


def replace_telemetry(values: np.ndarray) -> np.ndarray:
    """Return (H, W) with each telemetry row replaced by the nearest scene row."""
    rows = find_scene_rows(values)
    return np.pad(values[rows], ((rows.start, len(values) - rows.stop), (0, 0)), mode="edge")


def replace_stuck_values(values: np.ndarray) -> np.ndarray:
    """Remove clusters and regions of one extreme value from median-filtered float32 (H, W).

    A fill value becomes the median. Another value may be an object, and is clipped to the scene.
    """
    samples = np.sort(subsample(values, 2000), axis=None)
    low, median, high = get_quantiles(samples, 0.1, 0.5, 0.9)
    for find_extreme in (np.min, np.max):
        for _ in range(_MAX_STUCK_VALUES):
            extreme = float(find_extreme(values))
            is_fill = extreme in _FILL_VALUES
            if not is_fill and max(low - extreme, extreme - high) < (high - low) / 2:
                break
            is_valid = values != extreme
            valid_range = cv2.minMaxLoc(values, is_valid.view(np.uint8))[:2]
            nearest = float(find_extreme(valid_range))
            min_gap = (0.1 if is_fill else 1) * abs(median - nearest)
            if valid_range[0] == valid_range[1] or abs(extreme - nearest) <= min_gap:
                break
            valid_samples = samples[samples != extreme]
            median = float(np.median(valid_samples)) if len(valid_samples) else nearest
            values = np.where(is_valid, values, np.float32(median if is_fill else nearest))
    return values


def remove_defects(values: np.ndarray) -> np.ndarray:
    """Return float32 (H, W) without gaps, telemetry, dead pixels or extreme outliers."""
    values = replace_stuck_values(apply_median_filter(fill_gaps(replace_telemetry(values))))
    low, high = get_quantiles(np.sort(subsample(values, 20_000), axis=None), 0.01, 0.99)
    margin = _MAX_OUTLIER_DISTANCE * (high - low)
    return values.clip(low - margin, high + margin) if margin else values
