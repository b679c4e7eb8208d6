"""Mappings from 16-bit or float pixels to 8 bits."""

from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from typing import Any, Literal

import numpy as np

from cmst_utils.data.pixels.defects import (
    NO_DATA,
    apply_median_filter,
    fill_gaps,
    find_scene_rows,
)
from cmst_utils.data.pixels.gain import apply_auto_gain

_SAMPLES_PER_FRAME = 20_000
_PERCENTILES = (0.01, 99.99)  # wide, because small warm targets are in the upper tail
_MIN_FILL_DISTANCE = 4  # in multiples of the range of the other values
_WHITE_POINTS = (1, 255, 1023, 4095, 16383, 65535)


@dataclass(frozen=True)
class IntensityRange:
    """Maps values in [low, high] linearly to [0, 255].

    A window such as 10 to 40 could be in degrees or in 8-bit intensities. `depth` is the bit depth
    it applies to, if known. It is not a field, so `info.stretch` stores only `low` and `high`.
    """

    low: float
    high: float
    depth: InitVar[Literal["raw", "8_bit"] | None] = None

    def __post_init__(self, depth: str | None) -> None:
        vars(self)["depth"] = depth

    def get_depth(self) -> str | None:
        return vars(self)["depth"]

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = (fill_gaps(values) - self.low) * (255 / (self.high - self.low))
        return np.rint(scaled.clip(0, 255)).astype(np.uint8)


@dataclass(frozen=True)
class PerFrameRange:
    """Maps each raw frame to [0, 255] by automatic gain control."""

    mode: Literal["per_frame"] = "per_frame"

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values if values.dtype == np.uint8 else apply_auto_gain(values)


IntensityMapping = IntensityRange | PerFrameRange


def serialize_stretch(stretch: IntensityMapping | None) -> Any:
    """Return the form stored in `detector.json` and the data manifest."""
    if isinstance(stretch, IntensityRange):
        depth = stretch.get_depth()
        return (stretch.low, stretch.high, *([depth] if depth else []))
    return stretch.mode if stretch else None


def parse_stretch(stored: Any) -> IntensityMapping | None:
    """Invert `serialize_stretch`."""
    if stored == PerFrameRange.mode:
        return PerFrameRange()
    return IntensityRange(*stored) if stored else None


def _drop_fill_values(samples: np.ndarray) -> np.ndarray:
    """Drop the minimum or maximum if it is far from all other values, such as -9999."""
    inner = samples[(samples > samples.min()) & (samples < samples.max())]
    margin = _MIN_FILL_DISTANCE * np.ptp(inner) if len(inner) else 0
    if not margin:
        return samples.copy()
    return samples[(samples > inner.min() - margin) & (samples < inner.max() + margin)]


def _sample_valid_values(values: np.ndarray) -> np.ndarray:
    """Sample (H, W), excluding telemetry, no-data values and stuck pixels."""
    values = values[find_scene_rows(values)]
    if values.dtype.kind == "f":
        is_valid = np.abs(values) < NO_DATA
    else:
        limits = np.iinfo(values.dtype)
        is_valid = (values != limits.min) & (values != limits.max)
    if not is_valid.any():
        return np.zeros(0, np.float32)
    filled = np.where(is_valid, values, np.median(values[is_valid]))
    samples = apply_median_filter(fill_gaps(filled))[is_valid]
    return _drop_fill_values(samples[:: 1 + len(samples) // _SAMPLES_PER_FRAME])


def fit_intensity_range(frames: Iterable[np.ndarray]) -> IntensityRange:
    """Estimate the range of `frames`, ignoring dead pixels and gaps."""
    samples = np.concatenate([_sample_valid_values(frame) for frame in frames])
    if not len(samples):
        return IntensityRange(0, 1)
    low, high = map(float, np.percentile(samples, _PERCENTILES))
    return IntensityRange(low, high if high > low else low + 1)


def scale_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale an image to 8 bits, from zero to the smallest standard white point that covers it."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = map(float, np.percentile(fill_gaps(pixels), _PERCENTILES))
    white_points = (white for white in _WHITE_POINTS if high <= 1.05 * white)
    return IntensityRange(min(low, 0), next(white_points, high)).apply(pixels)
