"""PGM decoding. Pillow rescales samples by `maxval`, which would change raw counts."""

import re

import numpy as np

PGM_SIGNATURES = (b"P2", b"P5")
_FIELD = rb"(?:\s|#[^\r\n]*+)++(\d++)"
_HEADER = re.compile(rb"P[25]" + 3 * _FIELD + rb"(?:#[^\r\n]*+)?\s")


def parse_pgm_header(data: bytes) -> tuple[int, int, int, int]:
    """Return the width, the height, `maxval` and the offset of the first sample."""
    match = _HEADER.match(data)
    if not match or not 0 < int(match[3]) < 2**16:
        raise ValueError("its PGM header is invalid")
    return int(match[1]), int(match[2]), int(match[3]), match.end()


def decode_pgm(data: bytes) -> np.ndarray:
    """Return the stored samples, (H, W): uint8 if `maxval` is below 256, otherwise uint16."""
    width, height, max_value, offset = parse_pgm_header(data)
    dtype = np.dtype(np.uint16 if max_value > 255 else np.uint8)
    if data.startswith(b"P2"):
        samples = np.array(data[offset:].split()[: width * height], dtype)
    else:
        raster_size = width * height * dtype.itemsize
        if data[offset - 1 : offset + 1] == b"\r\n" and len(data) == offset + 1 + raster_size:
            offset += 1  # the header ends in CRLF
        samples = np.frombuffer(data, dtype.newbyteorder(">"), width * height, offset)
    return samples.astype(dtype).reshape(height, width)
