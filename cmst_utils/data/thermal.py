"""Reading a thermal file as one channel in which higher values are warmer."""

from pathlib import Path
from typing import Literal

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels import defects
from cmst_utils.data.pixels.channels import is_byte_swapped, select_channels
from cmst_utils.data.pixels.io import EncodedImage
from cmst_utils.data.pixels.palettes import convert_to_intensity
from cmst_utils.data.pixels.stretch import IntensityMapping, IntensityRange, PerFrameRange
from cmst_utils.params.pixels import PixelSettings

_MAX_SATURATED_FRACTION = 0.98
_MAX_WHITE_FRACTION = 0.9  # lower, because warm objects stay visible on black but not on white
_MIN_GRAY_WINDOW_HIGH = 64
SWAPPED_NOTE = "16-bit frames in the opposite byte order, read with their bytes swapped"


def decode_thermal(image: EncodedImage, settings: PixelSettings) -> tuple[np.ndarray, list[str]]:
    """Return the thermal image, (H, W) at the file's bit depth, and the conversions made."""
    pixels = select_channels(image.decode_pixels(keep_alpha=True), settings.channel, image.path)
    values, note = convert_to_intensity(pixels, settings.palette, image.path)
    if values.dtype == np.uint16 and (
        is_byte_swapped(values) if settings.swap_bytes is None else settings.swap_bytes
    ):
        return values.byteswap(), [SWAPPED_NOTE]
    return values, [note] if note else []


def apply_polarity(pixels: np.ndarray, settings: PixelSettings) -> np.ndarray:
    return 255 - pixels if settings.polarity == "black_hot" else pixels


def find_contrast_loss(
    values: np.ndarray, stretch: IntensityRange, settings: PixelSettings
) -> Literal["constant", "saturated"] | None:
    """Return how `stretch` erases the scene in (H, W), ignoring telemetry and dead pixels."""
    scene = defects.fill_gaps(values[defects.find_scene_rows(values)])
    scene = defects.replace_stuck_values(defects.apply_median_filter(scene))
    if not np.ptp(scene):
        return None
    pixels = apply_polarity(stretch.apply(scene), settings)
    if np.ptp(pixels) <= 1:
        return "constant"
    white_fraction = np.mean(pixels == 255)
    saturated_fraction = white_fraction + np.mean(pixels == 0)
    if white_fraction > _MAX_WHITE_FRACTION or saturated_fraction > _MAX_SATURATED_FRACTION:
        return "saturated"
    return None


def _matches_depth(stretch: IntensityRange, values: np.ndarray, settings: PixelSettings) -> bool:
    """Whether the fixed range is meant for frames of this bit depth."""
    is_8_bit = values.dtype == np.uint8
    if depth := stretch.get_depth():
        return is_8_bit == (depth == "8_bit")
    if not is_8_bit:
        return True
    # A window of unknown depth is in degrees unless it is plausible as 8-bit intensities.
    min_high = max(_MIN_GRAY_WINDOW_HIGH, float(np.median(values)))
    return bool(settings.window) and stretch.low >= 0 and min_high <= stretch.high <= 255


def read_thermal(
    path: Path, stretch: IntensityMapping | None, settings: PixelSettings
) -> np.ndarray:
    """Read a new camera file as uint8 (H, W), as the study's frames were prepared.

    Where `stretch` is for another bit depth, a raw frame gets automatic gain control and an
    8-bit frame is unchanged. Raises CmstError if a fixed range erases the scene.
    """
    values, _ = decode_thermal(EncodedImage(path), settings)
    if not isinstance(stretch, IntensityRange) or not _matches_depth(stretch, values, settings):
        return apply_polarity(PerFrameRange().apply(values), settings)
    if loss := find_contrast_loss(values, stretch, settings):
        low, high = np.percentile(defects.fill_gaps(values), (5, 95))
        raise CmstError(
            f"{path} has values of about {low:g} to {high:g}, so the fixed range {stretch} makes "
            f"it {loss}. Use the unit of the training frames or the camera's 8-bit output, or "
            "train with thermal.intensity_range set to per_frame."
        )
    return apply_polarity(stretch.apply(values), settings)
