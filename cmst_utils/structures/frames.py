"""Frames and their boxes: the output of data preparation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from cmst_utils.common.files import compute_digest

ANY_CLASS = -1  # the label of an ignore region that applies to every class
SPLITS = ("train", "val", "test")
UNLABELED = "unlabeled"

_create_empty_boxes = partial(np.zeros, (0, 4), np.float32)
_create_empty_labels = partial(np.zeros, 0, np.int64)


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on disk. Job keys use `digest`, so they do not depend on `path`."""

    path: Path
    digest: str


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One image. Boxes are (N, 4) float32 pixel xyxy; labels index the set's classes."""

    image: ImageFile
    width: int
    height: int
    boxes: np.ndarray = field(default_factory=_create_empty_boxes)
    labels: np.ndarray = field(default_factory=_create_empty_labels)
    ignored_boxes: np.ndarray = field(default_factory=_create_empty_boxes)
    ignored_labels: np.ndarray = field(default_factory=_create_empty_labels)
    outlines: tuple[list[np.ndarray], ...] = ()  # per box, (P, 2) polygons; empty if unknown
    sequence: str | None = None  # frames of one sequence stay in one split
    visible: ImageFile | None = None  # the registered color image
    mask: ImageFile | None = None  # an index mask, 0 for background
    occluded: tuple[int, ...] = ()  # indices of the heavily occluded boxes
    is_labeled: bool = True  # False: the objects are unknown, so no boxes does not mean background

    def drop_labels(self) -> "Frame":
        return Frame(
            self.image,
            self.width,
            self.height,
            sequence=self.sequence,
            visible=self.visible,
            is_labeled=False,
        )

    def fingerprint(self) -> str:
        arrays = [self.boxes, self.labels, self.ignored_boxes, self.ignored_labels]
        arrays += [polygon for polygons in self.outlines for polygon in polygons]
        arrays += [np.array(self.occluded)] if self.occluded else []
        digests = [file.digest if file else "" for file in (self.image, self.visible, self.mask)]
        chunks = [*map(str.encode, digests), *map(np.ndarray.tobytes, arrays)]
        return compute_digest(b"|".join(chunks))


@dataclass(frozen=True, eq=False)
class FrameSet:
    """Frames in a fixed order. A job has access only to the frames in its frame sets."""

    frames: tuple[Frame, ...] = ()
    classes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.frames)

    def __getitem__(self, index: int) -> Frame:
        return self.frames[index]

    @cached_property
    def fingerprint(self) -> str:
        return compute_digest([self.classes, [frame.fingerprint() for frame in self.frames]])

    @property
    def box_count(self) -> int:
        return sum(len(frame.boxes) for frame in self.frames)

    def with_frames(self, frames: Iterable[Frame]) -> "FrameSet":
        return FrameSet(tuple(frames), self.classes)

    def sample(self, count: int | None, seed: int) -> "FrameSet":
        """Sample `count` frames, or all. For one seed, a smaller sample is a subset of a larger."""
        if count is None or count >= len(self):
            return self
        indices = np.random.default_rng(seed).permutation(len(self))[:count]
        return self.with_frames(self.frames[index] for index in sorted(indices))

    @cached_property
    def without_labels(self) -> "FrameSet":
        """The frames without boxes, masks or class names."""
        return FrameSet(tuple(frame.drop_labels() for frame in self.frames))

    @cached_property
    def unpaired(self) -> "FrameSet":
        """The frames without their paired color images."""
        return self.with_frames(replace(frame, visible=None) for frame in self.frames)

    @cached_property
    def pairs(self) -> "FrameSet":
        """The frames that have a paired color image."""
        return self.with_frames(frame for frame in self.frames if frame.visible)

    @cached_property
    def visible(self) -> "FrameSet":
        """The paired color images, sorted by digest so that their order hides the pairing."""
        frames = [
            Frame(f.visible, f.width, f.height, is_labeled=False) for f in self.frames if f.visible
        ]
        return self.with_frames(sorted(frames, key=lambda frame: frame.image.digest))


@dataclass(frozen=True)
class ThermalData:
    """A thermal dataset's splits. Its images are 8-bit, single-channel files.

    The three splits hold labeled frames only, unless the dataset has no labels at all.
    """

    train: FrameSet
    val: FrameSet
    test: FrameSet
    unlabeled: FrameSet = field(default_factory=FrameSet)  # for fits; excludes held-out scenes

    @property
    def fit_frames(self) -> FrameSet:
        """Every frame whose pixels a fit may use: `train`, then `unlabeled`."""
        if not self.unlabeled:
            return self.train
        return self.train.with_frames((*self.train, *self.unlabeled))
