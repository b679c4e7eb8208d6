"""ARF, the raw video format of the DSIAC ATR database."""

import struct
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmst_utils.data.pixels.io import check_image_size
from cmst_utils.data.readers.parsing import create_read_error

_MAGIC = 0xBBBBBAAD
_HEADER = struct.Struct(">8I")
_PIXEL_TYPES = {0: "u1", 1: ">u2", 2: ">u2", 5: ">u2", 7: ">f4"}
_HAS_FOOTERS = 16


class ClipHeader(NamedTuple):
    shape: tuple[int, int]  # (H, W)
    dtype: np.dtype
    frame_count: int
    offset: int  # bytes before the first frame
    stride: int  # bytes from one frame to the next


def read_header(path: Path) -> ClipHeader:
    """Read the header, and validate it against the file size."""
    create_error = partial(create_read_error, path, "an ARF clip")
    try:
        with path.open("rb") as file:
            header = _HEADER.unpack(file.read(_HEADER.size))
    except (OSError, struct.error) as error:
        raise create_error(f"its header is unreadable ({error})") from error
    magic, _, height, width, pixel_type, frame_count, offset, flags = header
    if magic != _MAGIC:
        raise create_error(f"its magic number is {magic:#x}, expected {_MAGIC:#x}")
    if pixel_type not in _PIXEL_TYPES:
        raise create_error(f"pixel type {pixel_type} is not one of {list(_PIXEL_TYPES)}")
    check_image_size(width, height, path)
    dtype = np.dtype(_PIXEL_TYPES[pixel_type])
    stride = height * width * dtype.itemsize
    data_size = path.stat().st_size - offset
    if not frame_count or offset < _HEADER.size or data_size < frame_count * stride:
        raise create_error(f"it does not contain the {frame_count} frames that its header declares")
    if flags & _HAS_FOOTERS:
        if data_size % frame_count:
            raise create_error(f"{data_size} bytes do not divide into {frame_count} equal frames")
        stride = data_size // frame_count
    return ClipHeader((height, width), dtype, frame_count, offset, stride)


def read_frame(path: Path, index: int) -> np.ndarray:
    """Return the frame at the zero-based `index` as (H, W), in native byte order."""
    header = read_header(path)
    frame = np.memmap(path, header.dtype, "r", header.offset + index * header.stride, header.shape)
    return frame.astype(header.dtype.newbyteorder("="), subok=False)
