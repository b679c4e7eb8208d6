"""Frame loading through one bounded cache, and sampling of frames, objects and crops."""

import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from cachetools import LRUCache, cached

from cmst_utils.data.pixels.io import read_color, read_gray
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile

if TYPE_CHECKING:
    from torch import Tensor

MAX_CACHE_BYTES = 2 * 2**30  # per process
_CACHE = LRUCache[Hashable, Any](MAX_CACHE_BYTES, getsizeof=lambda image: image.nbytes)


def resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize (H, W) or (H, W, 3), with area averaging when downscaling."""
    if image.shape[:2] == (height, width):
        return image
    is_downscaling = width * height < image.shape[0] * image.shape[1]
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def compute_limited_size(frame: Frame, max_size: int | None) -> tuple[int, int]:
    """Return the frame's (width, height), downscaled so that neither exceeds `max_size`."""
    scale = min(1.0, max_size / max(frame.width, frame.height)) if max_size else 1.0
    return max(1, round(frame.width * scale)), max(1, round(frame.height * scale))


@cached(_CACHE, key=lambda key, compute: key, lock=threading.Lock())
def get_or_compute(key: Hashable, compute: Callable[[], Any]) -> Any:
    """Return the cached value of `key`, or cache `compute()`, which must have `nbytes`."""
    return compute()


def load_image(
    file: ImageFile, reader: Callable[[Path], np.ndarray], size: tuple[int, int]
) -> np.ndarray:
    """Read an image at `size`, (width, height). The array is cached, and therefore read-only."""
    image = get_or_compute((file, reader, size), lambda: resize_image(reader(file.path), *size))
    image.flags.writeable = False
    return image


def load_color(frame: Frame, max_size: int | None = None) -> np.ndarray:
    """Load a color frame as uint8 (H, W, 3)."""
    return load_image(frame.image, read_color, compute_limited_size(frame, max_size))


def load_gray(frame: Frame, max_size: int | None = None) -> np.ndarray:
    """Load a thermal frame as uint8 (H, W)."""
    return load_image(frame.image, read_gray, compute_limited_size(frame, max_size))


def load_visible(frame: Frame, max_size: int | None = None) -> np.ndarray:
    """Load a thermal frame's paired color image as uint8 (H, W, 3), at the thermal frame's size."""
    assert frame.visible is not None
    return load_image(frame.visible, read_color, compute_limited_size(frame, max_size))


def sample_frame(frames: FrameSet, rng: np.random.Generator) -> Frame:
    return frames[int(rng.integers(len(frames)))]


def crop_randomly(image: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Crop a random `size` x `size` square, after upscaling an image that is too small."""
    height, width = image.shape[:2]
    scale = size / min(height, width)
    if scale > 1:
        height, width = (max(size, round(length * scale)) for length in (height, width))
        image = resize_image(image, width, height)
    top = rng.integers(height - size + 1)
    left = rng.integers(width - size + 1)
    return image[top : top + size, left : left + size]


class ObjectIndex:
    """A frame set's boxes by class, for class-balanced sampling."""

    def __init__(self, frames: FrameSet) -> None:
        self.frames = frames
        indices: dict[int, list[tuple[int, int]]] = {}
        for frame_index, frame in enumerate(frames):
            for box_index, label in enumerate(frame.labels.tolist()):
                indices.setdefault(label, []).append((frame_index, box_index))
        self.labels = sorted(indices)
        self._indices = {label: np.array(pairs) for label, pairs in indices.items()}

    def sample_object(
        self, rng: np.random.Generator, label: int | None = None
    ) -> tuple[Frame, int]:
        """Return a frame and a box index, of class `label` or else a uniformly sampled class."""
        indices = self._indices[int(rng.choice(self.labels)) if label is None else label]
        frame_index, box_index = indices[rng.integers(len(indices))]
        return self.frames[frame_index], int(box_index)


def crop_object(image: np.ndarray, frame: Frame, box_index: int, size: int) -> np.ndarray:
    """Crop a box and a margin from `image`, which is `frame` at any scale, and resize to `size`."""
    height, width = image.shape[:2]
    box = frame.boxes[box_index].reshape(2, 2) * (width / frame.width, height / frame.height)
    margin = 0.15 * (box[1] - box[0]) + 1
    left, top = np.maximum(box[0] - margin, 0).astype(int)
    right, bottom = np.ceil(box[1] + margin).astype(int)
    return resize_image(image[top:bottom, left:right], size, size)


def to_tensor(images: Sequence[np.ndarray]) -> "Tensor":
    """Stack uint8 (H, W) or (H, W, C) images into float (B, C, H, W) in [0, 1]."""
    import torch  # lazy, so that stylizers without a network start quickly

    stacked = np.stack([np.atleast_3d(image) for image in images])
    return torch.from_numpy(stacked).permute(0, 3, 1, 2).float().div_(255)
