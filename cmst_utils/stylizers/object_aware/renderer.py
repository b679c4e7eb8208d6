"""Rendering a synthetic thermal image in three stages: background, objects and sensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cmst_utils.params.objects import ObjectSettings
from cmst_utils.structures.frames import Frame
from cmst_utils.stylizers.object_aware.cutouts import Cutout
from cmst_utils.stylizers.object_aware.sensor import SensorModel
from cmst_utils.stylizers.object_aware.signatures import ThermalSignatures, blend_object


class ObjectInstance(NamedTuple):
    box: np.ndarray
    label: int
    cutout: Cutout
    signature_index: int | None = None  # None: sampled during rendering


def list_visible_instances(
    frame: Frame, image: np.ndarray, cutouts: Sequence[Cutout]
) -> list[ObjectInstance]:
    """List the objects that intersect the image, from far to near by their bottom edges."""
    size = np.array(image.shape[1::-1])
    boxes = frame.boxes * np.tile(size / (frame.width, frame.height), 2)
    visible = ((boxes[:, 2:] > 0) & (boxes[:, :2] < size)).all(1)
    order = boxes[:, 3].argsort(kind="stable").tolist()
    return [ObjectInstance(boxes[i], int(frame.labels[i]), cutouts[i]) for i in order if visible[i]]


@dataclass(frozen=True, eq=False)
class ObjectRenderer:
    settings: ObjectSettings
    frame_size: int  # a frame's longer side, at the resolution at which `sensor` was measured
    sensor: SensorModel
    signatures: Sequence[ThermalSignatures]  # per class
    mean_masks: np.ndarray  # each class's mean mask

    def render_stages(
        self,
        gray: np.ndarray,
        instances: Sequence[ObjectInstance],
        rng: np.random.Generator,
        is_real: bool = False,
    ) -> list[np.ndarray]:
        """Return the float32 (H, W) image after each stage.

        `gray` is uint8 (H, W): a color image's channel mean, or a thermal frame if `is_real`.
        """
        settings = self.settings
        reference = int(rng.integers(len(self.sensor.quantiles)))
        is_inverted = rng.random() < settings.inverted_share
        if is_real or not settings.background:
            background = (255 - gray if is_inverted and not is_real else gray).astype(np.float32)
        else:
            background = self.sensor.remap_intensities(gray, reference, is_inverted)
        canvas = background.copy()
        for box, label, cutout, index in instances:
            if index is not None or (settings.heat and rng.random() >= settings.cold_share):
                pattern, std = self.signatures[label].sample_pattern(
                    index, settings.inverted_share, rng
                )
                blend_object(canvas, background, box, cutout, pattern, std)
        if not settings.sensor:
            output = canvas
        elif is_real:  # the background already has blur and noise
            output = background + self.sensor.apply_blur(canvas - background, reference)
        else:
            output = self.sensor.apply_blur(canvas, reference)
            output += self.sensor.sample_noise(gray.shape, reference, rng)
        return [background, canvas, output]


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Round and saturate float32 (H, W)."""
    return cv2.convertScaleAbs(np.maximum(image, 0))
