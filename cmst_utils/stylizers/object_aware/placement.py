"""Tile geometry: cropping a frame with its boxes, and positioning additional objects."""

import cv2
import numpy as np

from cmst_utils.structures.boxes import get_box_slices
from cmst_utils.structures.frames import Frame

MAX_OCCLUSION = 0.3  # of an object's area, by an added object
MAX_RELATIVE_SIZE = 1.3  # of an added object, relative to the tile
ATTEMPT_COUNT = 4


def compute_ioa(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the intersection over the area of `boxes`. Both are (..., 4) xyxy, and broadcast."""
    sizes = np.minimum(boxes, others)[..., 2:] - np.maximum(boxes, others)[..., :2]
    return np.maximum(sizes, 0).prod(-1) / (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def sample_placement(frame: Frame, size: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Sample an integer xyxy box of `size`, or None if every attempt exceeds `MAX_OCCLUSION`."""
    frame_size = np.array((frame.width, frame.height))
    size = np.maximum(np.rint(size), 2)
    if (size > MAX_RELATIVE_SIZE * frame_size).any():
        return None
    corners = np.rint(rng.random((ATTEMPT_COUNT, 2)) * (frame_size - size))
    boxes = np.concatenate([corners, corners + size], 1).astype(np.float32)
    occlusion = compute_ioa(frame.boxes, boxes[:, None]).max(1, initial=0)
    return boxes[occlusion.argmin()] if occlusion.min() <= MAX_OCCLUSION else None


def crop_frame(
    pyramid: list[np.ndarray],
    frame: Frame,
    scale_factor: float,
    size: np.ndarray,
    focus_box: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Frame]:
    """Crop `size` pixels from the frame, scaled by `scale_factor` or by more if it is too small.

    `pyramid` holds the frame's image at decreasing sizes. The returned boxes are not clipped.
    """
    frame_size = np.array((frame.width, frame.height))
    span = size / max(scale_factor, (size / frame_size).max())
    if focus_box is None:
        start = rng.random(2) * (frame_size - span)
    else:
        start = focus_box[:2] + rng.random(2) * (focus_box[2:] - focus_box[:2] - span)
    start = np.maximum(np.minimum(start, frame_size - span), 0)
    min_width = 0.8 * scale_factor * frame.width
    gray = next((image for image in pyramid[::-1] if image.shape[1] >= min_width), pyramid[0])
    scale = np.divide(gray.shape[::-1], frame_size)
    rows, columns = get_box_slices(np.ravel([start * scale, (start + span) * scale]), gray.shape)
    origin = np.array((columns.start, rows.start))
    crop_scale = size / (columns.stop - columns.start, rows.stop - rows.start)
    boxes, ignored_boxes = (
        ((xyxy.reshape(-1, 2, 2) * scale - origin) * crop_scale).reshape(-1, 4).astype(np.float32)
        for xyxy in (frame.boxes, frame.ignored_boxes)
    )
    width, height = size.tolist()
    crop = Frame(
        frame.image, width, height, boxes, frame.labels, ignored_boxes, frame.ignored_labels
    )
    return cv2.resize(gray[rows, columns], (width, height)), crop
