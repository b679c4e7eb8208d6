"""ThermalGAN's first-stage target: each segment of a frame filled with its mean intensity."""

import cv2
import numpy as np

from cmst_utils.data.pixels.io import read_mask
from cmst_utils.structures.frames import Frame


def find_segments(frame: Frame, size: int) -> np.ndarray:
    """Return an integer (size, size) map of segment IDs, with 0 for the background.

    Segments are the connected components of each mask value or, without a mask, polygons or boxes.
    """
    segments = np.zeros((size, size), np.int32)
    if frame.mask:
        mask = read_mask(frame.mask.path).astype(np.int32)
        mask = cv2.resize(mask, (size, size), interpolation=cv2.INTER_NEAREST_EXACT)
        for value in np.unique(mask[mask > 0]):
            components = cv2.connectedComponents((mask == value).astype(np.uint8))[1]
            segments = np.where(components, components + segments.max(), segments)
        return segments
    scale = (size / frame.width, size / frame.height)
    boxes = frame.boxes.reshape(-1, 2, 2) * scale
    largest_first = np.argsort(-(boxes[:, 1] - boxes[:, 0]).prod(1), kind="stable")
    for segment_id, box_index in enumerate(largest_first, start=1):
        if frame.outlines and frame.outlines[box_index]:
            polygons = [(polygon * scale).astype(np.int32) for polygon in frame.outlines[box_index]]
            cv2.fillPoly(segments, polygons, segment_id)
        else:
            (left, top), (right, bottom) = boxes[box_index].round().astype(int)
            segments[top:bottom, left:right] = segment_id
    return segments


def compute_segment_means(thermal: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Replace each pixel of uint8 (H, W) by the mean of its segment."""
    sums = np.bincount(segments.ravel(), thermal.ravel())
    means = sums / np.bincount(segments.ravel()).clip(min=1)
    return means.round().astype(np.uint8)[segments]
