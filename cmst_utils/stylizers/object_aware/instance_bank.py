"""The color source's objects, indexed for sampling by class and size."""

from typing import NamedTuple

import numpy as np

from cmst_utils.common.files import compute_digest
from cmst_utils.data.pixels.io import read_color
from cmst_utils.data.sampling import compute_limited_size, get_or_compute, resize_image
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.intensity import compute_channel_mean
from cmst_utils.stylizers.object_aware.cutouts import Cutout, extract_instances
from cmst_utils.stylizers.object_aware.placement import compute_ioa

MAX_IMAGE_SIZE = 1280  # larger color images are downscaled
MIN_PYRAMID_SIZE = 128
CANDIDATE_COUNT = 8  # more candidates would concentrate the samples on a few images
MAX_SCALE_FACTOR = 2.0


class ColorEntry(NamedTuple):
    pyramid: list[np.ndarray]  # the channel mean, at successively halved sizes
    cutouts: list[Cutout]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in [*self.pyramid, *(c.mask for c in self.cutouts)])


class ClassObjects(NamedTuple):
    """One class's objects. Sizes are (width, height), in pixels of the loaded image."""

    indices: np.ndarray  # (N, 2): frame index and box index
    log_sizes: np.ndarray  # (N, 2)
    image_sizes: np.ndarray  # (N, 2)
    penalties: np.ndarray  # (N,): for occlusion, truncation and not having exactly one polygon


class InstanceBank:
    def __init__(self, frames: FrameSet, mean_masks: np.ndarray) -> None:
        self.frames = frames
        self.mean_masks = mean_masks
        self.objects = _index_objects(frames)
        self._cache_key = frames.fingerprint, compute_digest(mean_masks.tobytes())

    def load_color_entry(self, frame_index: int) -> ColorEntry:
        def read_entry() -> ColorEntry:
            frame = self.frames[frame_index]
            size = compute_limited_size(frame, MAX_IMAGE_SIZE)
            rgb = resize_image(read_color(frame.image.path), *size)
            pyramid = [compute_channel_mean(rgb)]
            while min(pyramid[-1].shape) > MIN_PYRAMID_SIZE:
                height, width = pyramid[-1].shape
                pyramid.append(resize_image(pyramid[-1], width // 2, height // 2))
            return ColorEntry(pyramid, extract_instances(rgb, pyramid[0], frame, self.mean_masks))

        return get_or_compute((self._cache_key, frame_index), read_entry)

    def sample_scene(
        self,
        label: int,
        log_size: np.ndarray | None,
        tile_size: np.ndarray,
        frame_size: int,
        rng: np.random.Generator,
    ) -> tuple[int, int, float]:
        """Return a frame index, a box index and a scale factor at which the frame fills the tile.

        The scaled object approximates `log_size`, and the image's longer side `frame_size`.
        """
        objects = self.objects[label]
        rows = rng.integers(len(objects.indices), size=1 if log_size is None else CANDIDATE_COUNT)
        image_sizes = objects.image_sizes[rows]
        # All scales are logarithmic.
        frame_scales = np.log(frame_size / image_sizes.max(1))
        targets = frame_scales[:, None] if log_size is None else log_size - objects.log_sizes[rows]
        min_scales = np.log((tile_size / image_sizes).max(1))
        scales = np.maximum(np.minimum(targets.mean(1), np.log(MAX_SCALE_FACTOR)), min_scales)
        best = (abs(targets - scales[:, None]).sum(1) + abs(scales - frame_scales) / 2).argmin()
        frame_index, box_index = objects.indices[rows[best]].tolist()
        scale_factor = np.exp(scales[best]) * image_sizes[best, 0] / self.frames[frame_index].width
        return frame_index, box_index, scale_factor

    def sample_cutout(
        self, label: int, log_size: np.ndarray, rng: np.random.Generator
    ) -> tuple[Cutout, float]:
        """Return an unoccluded object near `log_size`, and its log aspect ratio relative to it."""
        objects = self.objects[label]
        rows = rng.integers(len(objects.indices), size=2 * CANDIDATE_COUNT)
        width_errors, height_errors = (objects.log_sizes[rows] - log_size).T
        log_aspects = width_errors - height_errors
        best = (abs(log_aspects) + np.maximum(-height_errors, 0) + objects.penalties[rows]).argmin()
        frame_index, box_index = objects.indices[rows[best]].tolist()
        return self.load_color_entry(frame_index).cutouts[box_index], float(log_aspects[best])


def _index_objects(frames: FrameSet) -> dict[int, ClassObjects]:
    rows = []
    for frame_index, frame in enumerate(frames):
        size = np.array(compute_limited_size(frame, MAX_IMAGE_SIZE))
        count = len(frame.boxes)
        boxes = frame.boxes * (size[0] / frame.width)
        occlusion = (compute_ioa(boxes[:, None], boxes) - np.eye(count)).max(1, initial=0)
        is_truncated = ((boxes[:, :2] < 2) | (boxes[:, 2:] > size - 2)).any(1)
        lacks_mask = np.array([len(polygons) != 1 for polygons in frame.outlines] or [True] * count)
        indices = np.column_stack([np.full(count, frame_index), np.arange(count)])
        log_sizes = np.log(boxes[:, 2:] - boxes[:, :2])
        penalties = 2 * occlusion + is_truncated + lacks_mask / 2
        rows.append((frame.labels, indices, log_sizes, np.tile(size, (count, 1)), penalties))
    labels, *columns = map(np.concatenate, zip(*rows, strict=True))
    return {int(i): ClassObjects(*(c[labels == i] for c in columns)) for i in np.unique(labels)}
