"""Selection of the pixels in and around boxes."""

from collections.abc import Iterator

import numpy as np


def get_box_slices(
    box: np.ndarray, shape: tuple[int, ...], margin: float = 0
) -> tuple[slice, slice]:
    """Return the rows and columns that an xyxy box covers in an image: at least one of each."""
    left, top, right, bottom = box.tolist()

    def get_slice(low: float, high: float, extent: int) -> slice:
        start = min(max(round(low - margin * (high - low)), 0), extent - 1)
        return slice(start, min(max(round(high + margin * (high - low)), start + 1), extent))

    return get_slice(top, bottom, shape[0]), get_slice(left, right, shape[1])


def rasterize_boxes(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a bool (H, W) mask of the pixels inside any of the (N, 4) xyxy `boxes`."""
    mask = np.zeros(shape[:2], bool)
    for box in boxes:
        mask[get_box_slices(box, shape)] = True
    return mask


def iterate_box_surroundings(
    gray: np.ndarray, boxes: np.ndarray, margin: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each box's crop of (H, W), and the intensities around it that are in no box.

    `margin` is the width of the surrounding ring, as a fraction of the box's size.
    """
    is_background = ~rasterize_boxes(boxes, gray.shape)
    for box in boxes:
        outer = get_box_slices(box, gray.shape, margin)
        yield gray[get_box_slices(box, gray.shape)], gray[outer][is_background[outer]]


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of (N, 4) and (M, 4) xyxy boxes."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    high = np.minimum(first[:, None, 2:], second[:, 2:])
    intersections = (high - low).clip(0).prod(2)
    first_areas, second_areas = ((b[:, 2:] - b[:, :2]).prod(1) for b in (first, second))
    return intersections / (first_areas[:, None] + second_areas - intersections).clip(1e-9)
