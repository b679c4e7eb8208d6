"""Fitting `mlst_object`: statistics of real frames, without training."""

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.sampling import compute_limited_size, resize_image
from cmst_utils.params.objects import ObjectSettings
from cmst_utils.structures.frames import Frame, FrameSet
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.object_aware.cutouts import compute_mean_masks
from cmst_utils.stylizers.object_aware.sensor import SensorModel
from cmst_utils.stylizers.object_aware.signatures import ThermalSignatures, measure_objects
from cmst_utils.stylizers.object_aware.stylizer import ObjectStylizer

MAX_FRAME_SIZE = 640  # larger frames are downscaled for measurement
MAX_SENSOR_FRAMES = 200
MAX_LABELED_FRAMES = 1000
MAX_SIGNATURES = 300  # per class


def _read_frame(frame: Frame) -> np.ndarray:
    return resize_image(read_gray(frame.image.path), *compute_limited_size(frame, MAX_FRAME_SIZE))


def fit(
    data: FitData, settings: ObjectSettings, seed: int, context: RuntimeContext
) -> ObjectStylizer:
    """Measure the sensor on unlabeled frames, and each class's signatures on labeled frames."""
    rng = np.random.default_rng(seed)
    frames = data.thermal.sample(MAX_SENSOR_FRAMES, seed)
    mean_masks = compute_mean_masks(data.color)
    object_frames = data.labelled.with_frames(f for f in data.labelled if len(f.boxes))
    rows = [
        row
        for frame in object_frames.sample(MAX_LABELED_FRAMES, seed)
        for row in measure_objects(_read_frame(frame), frame, mean_masks)
    ]
    if not rows:
        raise CmstError("mlst_object needs a labeled frame with an object. Raise real_frames.")
    labels, *columns = map(np.array, zip(*rows, strict=True))
    columns = [column.astype(np.float32) for column in columns]
    signatures = []
    for label in range(len(data.color.classes)):
        indices = rng.permutation(np.flatnonzero(labels == label))[:MAX_SIGNATURES]
        if len(indices):
            signatures.append(ThermalSignatures(*(column[indices] for column in columns)))
        else:
            signatures.append(_impute_class(ThermalSignatures(*columns), data.color, label, rng))
    size = round(np.median([max(compute_limited_size(frame, MAX_FRAME_SIZE)) for frame in frames]))
    sensor = SensorModel.from_frames(map(_read_frame, frames))
    return ObjectStylizer(settings, size, sensor, signatures, mean_masks, data.color.classes)


def _impute_class(
    measured: ThermalSignatures, frames: FrameSet, label: int, rng: np.random.Generator
) -> ThermalSignatures:
    """For a class with no labeled box, sample contrasts up to `measured`'s and `frames`' sizes."""
    indices = rng.integers(len(measured.stds), size=MAX_SIGNATURES)
    contrasts = measured.contrasts[indices] * rng.random(len(indices), np.float32)
    boxes = np.concatenate([f.boxes[f.labels == label] / max(f.width, f.height) for f in frames])
    sizes = rng.choice(boxes[:, 2:] - boxes[:, :2] if len(boxes) else measured.sizes, len(indices))
    patterns = np.ones_like(measured.patterns[indices]) * contrasts[:, None, None]
    return ThermalSignatures(patterns, measured.stds[indices], sizes.astype(np.float32))
