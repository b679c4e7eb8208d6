"""The intensity contrast between objects and their surroundings."""

import numpy as np

from cmst_utils.structures.boxes import iterate_box_surroundings
from cmst_utils.structures.frames import Frame

MARGIN = 0.5  # of the box's size, in each direction


def compute_object_contrasts(image: np.ndarray, frame: Frame) -> list[tuple[int, float]]:
    """List each box's label, and its mean intensity minus that of a ring around it.

    `image` is uint8 (H, W) at any scale. Other objects are excluded from the ring.
    """
    scale = np.divide(image.shape[::-1], (frame.width, frame.height))
    regions = iterate_box_surroundings(image, frame.boxes * np.tile(scale, 2), MARGIN)
    return [
        (label, float(inside.mean() - ring.mean()))
        for label, (inside, ring) in zip(frame.labels.tolist(), regions, strict=True)
        if ring.size
    ]
