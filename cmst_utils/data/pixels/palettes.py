"""False color: palette detection, and inversion of a palette to intensities."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, is_color_like
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.data.pixels.stretch import scale_to_uint8

Palette = str | tuple[str, ...]  # a name, or evenly spaced colors from cold to hot

# Camera palettes, sampled at even intervals: FLIR's iron and Seek's Spectra.
_CAMERA_PALETTES = {
    "iron": "00000a 070069 2c008a 540098 7e009d a3009b bb0593 cc1582 db2e5a e64616 ee5d05 f47300 "
    "f88c00 fda700 fec100 fed80c ffea46 fff5a6 fffff6",
    "spectra": "000000 00005a 004ce2 007470 089204 86c902 f8f202 fb8502 fb0f04 fc898a ffffff",
}
_ALIASES = {"ironbow": "iron", "grey": "gray"}
# Palettes with an unambiguous hot end. "rainbow" is used in both directions, so it must be set.
DETECTABLE_PALETTES = (
    *_CAMERA_PALETTES,
    *("inferno", "magma", "plasma", "viridis", "jet", "turbo", "hot", "afmhot", "gnuplot2"),
    "nipy_spectral",
)

# Distances are in 8-bit RGB units.
_MAX_GRAY_CHROMA = 12  # from JPEG artifacts in a gray frame
_MID_GRAY_RANGE = (32, 224)  # no detectable palette has these grays
_MAX_OVERLAY_FRACTION = 0.02
_MAX_DETECTED_ERROR = 13
_MAX_CONFIGURED_ERROR = 30
_SAMPLE_COUNT = 499
_TABLE_SHIFT = 2  # the lookup table has 6 bits per channel


def _get_colormap(palette: Palette) -> LinearSegmentedColormap:
    if isinstance(palette, str):
        if palette in _CAMERA_PALETTES:
            return _get_colormap(tuple(f"#{color}" for color in _CAMERA_PALETTES[palette].split()))
        names = {name.lower(): name for name in colormaps}
        if palette not in names:
            suggestion = format_suggestion(palette, [*DETECTABLE_PALETTES, "gray"])
            raise CmstError(
                f"Unknown palette '{palette}'. {suggestion} Matplotlib's names work too."
            )
        return colormaps[names[palette]]  # type: ignore[return-value]
    if len(palette) < 2 or not all(map(is_color_like, palette)):
        raise CmstError(
            f"thermal.palette must list 2 or more colors like '#00005a', got {palette}."
        )
    return LinearSegmentedColormap.from_list("", palette)


@cache
def get_palette_colors(palette: Palette) -> np.ndarray:
    """Return RGB (256, 3) in [0, 255], from cold to hot."""
    return 255 * _get_colormap(palette)(np.linspace(0, 1, 256))[:, :3]


@cache
def _build_lookup_table(palette: Palette) -> np.ndarray:
    """Return the index of the nearest palette color for each bin of the RGB cube."""
    shape = (256 >> _TABLE_SHIFT,) * 3
    centers = (np.indices(shape).reshape(3, -1).T + 0.5) * (1 << _TABLE_SHIFT) - 0.5
    return KDTree(get_palette_colors(palette)).query(centers)[1].astype(np.uint8).reshape(shape)


def _compute_fit_error(sample: np.ndarray, palette: Palette) -> float:
    """Return the mean distance to `palette`, without the worst 20% (edges, text, JPEG ringing)."""
    distances = np.sort(cdist(sample, get_palette_colors(palette)).min(axis=1))
    return float(distances[: 1 + len(distances) * 4 // 5].mean())


def _match_palette(
    pixels: np.ndarray, is_colored: np.ndarray, palette: Palette | None
) -> Palette | None:
    """Return `palette`, or the best detectable one, if it fits all pixels and the colored ones."""
    samples = [
        pixels.reshape(-1, 3)[indices[np.linspace(0, len(indices) - 1, _SAMPLE_COUNT, dtype=int)]]
        for indices in (np.arange(is_colored.size), np.flatnonzero(is_colored))
    ]
    errors = {
        candidate: max(_compute_fit_error(sample, candidate) for sample in samples)
        for candidate in ([palette] if palette else DETECTABLE_PALETTES)
    }
    best = min(errors, key=errors.__getitem__)
    max_error = _MAX_CONFIGURED_ERROR if palette else _MAX_DETECTED_ERROR
    return best if errors[best] < max_error else None


def convert_to_intensity(
    pixels: np.ndarray, palette: Palette | None, path: Path
) -> tuple[np.ndarray, str | None]:
    """Reduce (H, W) or RGB (H, W, 3) to (H, W), with a note if color was converted."""
    if isinstance(palette, str):
        palette = _ALIASES.get(palette.lower(), palette.lower())
    if pixels.ndim == 2:
        return pixels, None
    red, green, blue = np.moveaxis(pixels, 2, 0)
    if np.array_equal(red, green, equal_nan=True) and np.array_equal(red, blue, equal_nan=True):
        return np.ascontiguousarray(red), None
    pixels = scale_to_uint8(pixels)
    red, green, blue = np.moveaxis(pixels, 2, 0)
    max_channel = np.maximum(np.maximum(red, green), blue)
    is_colored = max_channel - np.minimum(np.minimum(red, green), blue) > _MAX_GRAY_CHROMA
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if palette == "gray" or not is_colored.any():
        return gray, None
    is_mid_gray = ~is_colored & (gray > _MID_GRAY_RANGE[0]) & (gray < _MID_GRAY_RANGE[1])
    may_use_palette = palette or is_mid_gray.sum() < is_colored.sum()
    if may_use_palette and (match := _match_palette(pixels, is_colored, palette)):
        name = f"the palette '{match}'" if isinstance(match, str) else "the listed palette"
        bins = tuple(np.moveaxis(pixels >> _TABLE_SHIFT, 2, 0))
        return _build_lookup_table(match)[bins], f"False-color frames decoded with {name}"
    if is_colored.mean() < _MAX_OVERLAY_FRACTION:  # cameras mark the hottest pixels in color
        return np.where(is_colored, max_channel, gray), "Gray frames with small color overlays"
    cause = "it does not match thermal.palette" if palette else "its palette is not recognized"
    raise CmstError(
        f"{path} is in false color or is a color image, so its brightness is not temperature, "
        f"and {cause}. Export gray or raw frames, or set thermal.palette to the palette's name, "
        "to its colors from cold to hot, or to gray for frames that are only tinted."
    )
