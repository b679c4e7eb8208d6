"""The stylizer interface, and the input data of a fit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import cv2
import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.sampling import load_color
from cmst_utils.loading.tiles import TileSampler, create_frame_sampler
from cmst_utils.structures.frames import Frame, FrameSet

Arrays = dict[str, np.ndarray]


class Stylizer(ABC):
    """Maps a color image to a synthetic thermal image of the same size."""

    uses_boxes: ClassVar[bool] = False
    classes: tuple[str, ...] = ()  # the class names, if the output depends on an object's class

    def __call__(
        self,
        rgb: np.ndarray,
        boxes: np.ndarray | None = None,
        rng: np.random.Generator | int | None = None,
    ) -> np.ndarray:
        """Map uint8 (H, W, 3) to uint8 (H, W).

        `boxes` are (N, 4) pixel xyxy. `rng`, a generator or a seed, makes the output reproducible.
        """
        image = np.asarray(rgb)
        if image.ndim == 2 and image.dtype == np.uint8 and image.size:
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or image.size == 0:
            raise CmstError(
                "rgb must be a non-empty uint8 RGB image of shape (height, width, 3), "
                f"got {image.dtype} of shape {image.shape}."
            )
        return self.stylize(np.ascontiguousarray(image), boxes, np.random.default_rng(rng))

    @abstractmethod
    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Stylize a validated image without modifying it. Must be thread-safe."""

    def restage(
        self, image: np.ndarray, frame: Frame, rng: np.random.Generator
    ) -> tuple[np.ndarray, Frame]:
        """Stylize a frame's pixels, which may be at any scale, inside the benchmark.

        Override it to use `frame.outlines`, or to return a frame with modified boxes. A neural
        recipe's images are cached without their boxes, so it must not modify them.
        """
        scale = np.tile((image.shape[1] / frame.width, image.shape[0] / frame.height), 2)
        return self(image, frame.boxes * scale, rng), frame

    def create_tile_sampler(
        self, color_frames: FrameSet, labeled_frames: FrameSet, max_size: int
    ) -> TileSampler:
        """Return the sampler of synthetic training images, which are stylized on each call."""
        return create_frame_sampler(
            color_frames, lambda frame, rng: self.restage(load_color(frame, max_size), frame, rng)
        )

    def for_classes(self, classes: Sequence[str]) -> Self:
        """Return this stylizer, adapted to frames whose labels index `classes`."""
        return self

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """Return the state to save: JSON-serializable settings and named arrays."""
        return {}, {}

    @classmethod
    def from_state(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls()

    def to(self, device: str) -> Self:
        """Move any networks to a torch device."""
        return self


@dataclass(frozen=True)
class FitData:
    """The input of a fit: training frames only, and only those that the recipe requests."""

    color: FrameSet = field(default_factory=FrameSet)  # color images; labeled if `uses_labels`
    thermal: FrameSet = field(default_factory=FrameSet)  # unlabeled; paired if `needs_pairs`
    labelled: FrameSet = field(default_factory=FrameSet)  # the frames whose labels may be used
    visible: FrameSet = field(default_factory=FrameSet)  # the camera's color frames, unpaired
