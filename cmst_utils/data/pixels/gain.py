"""Automatic gain control: a monotonic map from one raw frame's range to 8 bits."""

import numpy as np

from cmst_utils.data.pixels import defects

_SAMPLE_COUNT = 20_000
_GRID_SIZE = 8  # blocks along each axis, for the local contrast
_MAX_COLD_DISTANCE = 3  # of the linear range from the scene's baseline, in local contrasts
_MAX_WARM_DISTANCE = 10
# Maximum output widths, relative to the linear range.
_WARM_TAIL_WIDTH = 1.2
_COLD_TAIL_WIDTH = 0.2  # plus the fraction of the pixels in the tail
_COLD_GAP_WIDTH = 0.25
_OUTLIER_WIDTH = 0.1
_OUTLIER_FRACTION = 1e-4
_MAX_NOISE_STD = 5  # 8-bit intensities
_MIN_INTEGER_NOISE_STD = 0.5  # counts
_TAIL_POSITIONS = np.linspace(0, 1, 17)
_TAIL_CURVATURES = np.geomspace(1e-3, 1e9, 200)

Knots = tuple[np.ndarray, np.ndarray]  # (input, output) distances from the start of a curve


def _find_linear_range(grid: np.ndarray, samples: np.ndarray) -> list[float]:
    """Return the 1st and 99th percentile of the scene, without a cold sky or a very hot object.

    `grid` is the subsampled frame, (H, W), and `samples` its sorted values.
    """
    size = min(_GRID_SIZE, *grid.shape)
    height, width = np.floor_divide(grid.shape, size)
    blocks = grid[: size * height, : size * width].reshape(size, height, size, width)
    # Ranges within a row do not include the sky's vertical gradient.
    row_contrast = np.median(np.ptp(blocks[:, height // 2], axis=2))
    block_values = blocks.swapaxes(1, 2).reshape(size * size, -1)
    minima = block_values.min(axis=1)
    ranges = block_values.max(axis=1) - minima
    warm_indices = np.argsort(minima, kind="stable")[-max(1, len(minima) // 4) :]
    contrast = max(np.median(ranges[warm_indices]), 2 * row_contrast)
    baseline = minima[warm_indices[0]]
    start = samples.searchsorted(baseline - _MAX_COLD_DISTANCE * contrast)
    stop = samples.searchsorted(baseline + _MAX_WARM_DISTANCE * contrast, side="right")
    return defects.get_quantiles(samples[start:stop] if contrast else samples, 0.01, 0.99)


def _compress_linearly(length: float, max_width: float) -> Knots:
    return np.array([0, length]), np.array([0, min(length, max_width or length)])


def _compress_logarithmically(length: float, max_width: float) -> Knots:
    """Return a curve that starts at slope 1, and whose output fits `max_width`."""
    if length <= max_width or not max_width:
        return _compress_linearly(length, max_width)
    # The curve is log1p(curvature * x) / curvature for x in [0, 1].
    ratios = _TAIL_CURVATURES / np.log1p(_TAIL_CURVATURES)
    curvature = np.interp(length / max_width, ratios, _TAIL_CURVATURES)
    inputs = np.expm1(_TAIL_POSITIONS * np.log1p(curvature)) / curvature
    return length * inputs, max_width * _TAIL_POSITIONS


def _join_curves(*curves: Knots) -> Knots:
    inputs, outputs = np.hstack([[[0], [0]], *map(np.diff, curves)]).cumsum(axis=1)
    return inputs, outputs


def _build_cold_tail(cold_samples: np.ndarray, low: float, width: float, fraction: float) -> Knots:
    """Return the curve below `low`, for sorted `cold_samples` that are `fraction` of the frame.

    The gap to a cold sky is steep at both ends, so that objects against the sky stay visible.
    """
    sky_value = defects.get_quantiles(cold_samples, 0.95)[0]
    inputs, outputs = _compress_logarithmically((low - sky_value) / 2, _COLD_GAP_WIDTH * width / 2)
    return _join_curves(
        (inputs, outputs),
        (-inputs[::-1], -outputs[::-1]),
        _compress_linearly(sky_value - cold_samples[0], (_COLD_TAIL_WIDTH + fraction) * width),
    )


def _estimate_noise_std(scene: np.ndarray, filtered: np.ndarray) -> float:
    residuals = np.abs(defects.subsample(scene, 2000) - defects.subsample(filtered, 2000))
    return defects.get_quantiles(np.sort(residuals, axis=None), 0.7)[0]  # 1 std, for Gaussian noise


def apply_auto_gain(raw: np.ndarray) -> np.ndarray:
    """Map raw (H, W) to uint8 (H, W): linear over the scene, and compressed in long tails."""
    values = np.ascontiguousarray(defects.fill_gaps(raw))
    scene = values[defects.find_scene_rows(raw)]
    filtered = defects.apply_median_filter(scene)
    noise_std = _estimate_noise_std(scene, filtered)
    if raw.dtype.kind != "f":
        noise_std = max(noise_std, _MIN_INTEGER_NOISE_STD)
    min_width = noise_std * 255 / _MAX_NOISE_STD

    filtered = defects.replace_stuck_values(filtered)
    grid = np.ascontiguousarray(defects.subsample(filtered, _SAMPLE_COUNT))
    samples = np.sort(grid, axis=None)
    low, high = _find_linear_range(grid, samples)
    width = high - low
    unused_width = min_width - width  # output range that the gain limit leaves free
    outlier_width = max(_OUTLIER_WIDTH * width, unused_width / 2)
    coldest, warmest = defects.get_quantiles(samples, _OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION)
    coldest = min(coldest, low)
    warmest = max(warmest, high)
    cold_range = slice(samples.searchsorted(coldest), samples.searchsorted(low))
    cold_samples = np.append(samples[cold_range], low)
    cold_fraction = len(cold_samples) / len(samples)
    cold_inputs, cold_outputs = _join_curves(
        _build_cold_tail(cold_samples, low, max(width, min_width), cold_fraction),
        _compress_logarithmically(coldest - float(filtered.min()), outlier_width),
    )
    warm_inputs, warm_outputs = _join_curves(
        _compress_logarithmically(warmest - high, max(_WARM_TAIL_WIDTH * width, unused_width)),
        _compress_logarithmically(float(filtered.max()) - warmest, outlier_width),
    )

    used_width = float(cold_outputs[-1] + width + warm_outputs[-1])
    gain = 255 / (max(used_width, min_width) or 1)
    offset = (255 - gain * used_width) / 2 + gain * float(cold_outputs[-1])
    values -= low
    cold_indices = np.flatnonzero(values < 0)
    warm_indices = np.flatnonzero(values > width)
    flat = values.reshape(-1)
    # Pixels that the median filter removed may lie beyond the last knot, and keep its slope of 1.
    for indices, sign, start, inputs, outputs in (
        (cold_indices, -1, 0.0, cold_inputs, cold_outputs),
        (warm_indices, 1, width, warm_inputs, warm_outputs),
    ):
        distances = sign * (flat[indices] - start)
        excess = np.maximum(distances - inputs[-1], 0)
        flat[indices] = start + sign * (np.interp(distances, inputs, outputs) + excess)
    flat *= gain
    flat += offset + 0.5
    return flat.clip(0, 255, out=flat).astype(np.uint8).reshape(raw.shape)
