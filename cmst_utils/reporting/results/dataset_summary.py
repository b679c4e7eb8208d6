"""The table that describes a study's data (Stump et al., Table II)."""

import numpy as np
import pandas as pd

from cmst_utils.data.preparation.prepare import PreparedData
from cmst_utils.structures.frames import FrameSet

_NOT_APPLICABLE = "–"


def compute_object_sizes(frames: FrameSet) -> np.ndarray:
    """Return the square root of each box's area, in pixels."""
    boxes = np.concatenate([np.zeros((0, 4)), *(frame.boxes for frame in frames)])
    return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def _summarize_splits(train: FrameSet, val: FrameSet | None, test: FrameSet | None) -> dict:
    sizes = compute_object_sizes(train)
    image_size = _NOT_APPLICABLE
    if len(train):
        height, width = np.mean([(frame.height, frame.width) for frame in train], axis=0)
        image_size = f"{height:.0f}x{width:.0f}"
    return {
        "Training images": len(train),
        "Validation images": _NOT_APPLICABLE if val is None else len(val),
        "Test images": _NOT_APPLICABLE if test is None else len(test),
        "Mutual classes": len(train.classes),
        "Training objects": train.box_count,
        "Average image size (height x width)": image_size,
        "Average object size (pixels)": round(sizes.mean()) if len(sizes) else _NOT_APPLICABLE,
    }


def create_dataset_table(data: PreparedData) -> pd.DataFrame:
    """Return one column per domain. Averages are over the labeled training images."""
    suffix = " (generated)" if data.generated else ""
    thermal = data.thermal
    columns = {
        f"Thermal{suffix}": _summarize_splits(thermal.train, thermal.val, thermal.test),
        f"Colour{suffix}": _summarize_splits(data.color, None, None),
    }
    table = pd.DataFrame(columns)
    if thermal.unlabeled:
        table.loc["Unlabeled images (for fits only)"] = [len(thermal.unlabeled), _NOT_APPLICABLE]
    return table
