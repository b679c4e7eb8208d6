"""EXIF orientations, applied to pixels and to points."""

import numpy as np

# Orientation: (transpose, then flip horizontally, then flip vertically).
_TRANSFORMS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_IDENTITY = (False, False, False)


def is_reoriented(orientation: int) -> bool:
    return orientation in _TRANSFORMS


def orient_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if _TRANSFORMS.get(orientation, _IDENTITY)[0] else (width, height)


def orient_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    transpose, flip_x, flip_y = _TRANSFORMS.get(orientation, _IDENTITY)
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.ascontiguousarray(pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1])


def orient_points(
    points: np.ndarray, orientation: int, upright_size: tuple[int, int]
) -> np.ndarray:
    """Map (P, 2) points from the stored image to the upright one."""
    transpose, *flips = _TRANSFORMS.get(orientation, _IDENTITY)
    points = points[:, ::-1] if transpose else points
    return np.where(flips, np.subtract(upright_size, points), points)
