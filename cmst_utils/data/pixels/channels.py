"""Detection of a thermal file's channel and byte order."""

from pathlib import Path

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import discard_alpha

_SAMPLED_ROW_COUNT = 24
_MIN_REVERSALS_PER_ROW = 1.5  # a gradient has none, and a vignette has one
_MIN_SWAP_RATIO = 4  # the wrong byte order multiplies differences between neighbors by up to 256


def _sample_rows(pixels: np.ndarray) -> np.ndarray:
    return pixels[:: 1 + len(pixels) // _SAMPLED_ROW_COUNT]


def _has_image_in_alpha(pixels: np.ndarray) -> bool:
    """Whether the last channel of (H, W, 2 or 4) is an image, rather than a mask or a gradient."""
    rows = np.nan_to_num(_sample_rows(pixels).astype(np.float64))
    alpha = rows[..., -1]
    is_opaque = alpha == (255 if pixels.dtype == np.uint8 else alpha.max())
    if not np.ptp(alpha) or np.array_equal(alpha, rows[..., 0]):
        return False
    if is_opaque.sum() > np.count_nonzero(alpha) / 2:
        return False
    if not is_opaque.any() and np.ptp(rows[..., :-1], axis=2).any():
        return True
    slopes = np.sign(np.diff(alpha))
    reversal_counts = [np.count_nonzero(np.diff(row[row != 0])) for row in slopes]
    return bool(np.mean(reversal_counts) > _MIN_REVERSALS_PER_ROW)


def select_channels(pixels: np.ndarray, channel: int | str | None, path: Path) -> np.ndarray:
    """Reduce (H, W) or (H, W, C) to the thermal image, (H, W) or RGB (H, W, 3)."""
    channel_count = pixels.shape[2] if pixels.ndim == 3 else 1
    if isinstance(channel, int) and channel_count > 1:
        if channel < channel_count:
            return np.ascontiguousarray(pixels[..., channel])
        if (pixels != pixels[..., :1]).any():
            raise CmstError(
                f"thermal.channel is {channel}, but {path} has only channels 0 to "
                f"{channel_count - 1}."
            )
    if channel is None and channel_count in (2, 4) and _has_image_in_alpha(pixels):
        index = channel_count - 1
        raise CmstError(
            f"Channel {index} of {path} (counting from 0) holds an image rather than transparency. "
            f"Set thermal.channel to {index} if it is the thermal image, or to color to discard it "
            "as alpha."
        )
    return np.ascontiguousarray(discard_alpha(pixels))


def is_byte_swapped(values: np.ndarray) -> bool:
    """Whether uint16 (H, W) is far smoother in the other byte order."""
    rows = _sample_rows(values)
    if np.isin(rows & 0xFF, (0, 0xFF)).mean() > 0.9:  # 8-bit values in the high byte
        return False
    stored, swapped = (np.abs(np.diff(r.astype(np.float32))) for r in (rows, rows.byteswap()))
    is_different = stored > 0
    if not is_different.any():
        return False
    ratios = stored[is_different] / swapped[is_different]
    return bool(np.log(ratios).mean() > np.log(_MIN_SWAP_RATIO))
