"""Sampling the images that tiles are cropped from, and cropping one tile with its boxes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmst_utils.data.sampling import ObjectIndex, resize_image, sample_frame
from cmst_utils.structures.frames import Frame, FrameSet

# An object with less of its area in the tile, or a shorter side, becomes an ignore region.
MIN_VISIBLE_FRACTION = 0.4
MIN_BOX_SIZE = 2.0  # pixels

Region = tuple[int, int, int, int]  # xyxy pixels


class TileImage(NamedTuple):
    """The image that a tile is cropped from."""

    image: np.ndarray  # uint8 (H, W) or (H, W, 3), showing `frame` at any scale
    frame: Frame
    frame_size: float  # the number of its pixels that correspond to a thermal frame's longer side
    focus_box: np.ndarray | None = None  # a box of `frame` that the tile must contain


class TileBoxes(NamedTuple):
    boxes: np.ndarray  # float32 (N, 4), xyxy pixels of the training image
    labels: np.ndarray  # (N,)
    is_target: np.ndarray  # (N,); False for an ignore region


# Arguments: the tile's (width, height) relative to a frame's longer side, whether to crop around
# an object, and the generator.
TileSampler = Callable[[np.ndarray, bool, np.random.Generator], TileImage]
ImageLoader = Callable[[Frame, np.random.Generator], tuple[np.ndarray, Frame]]


def create_frame_sampler(frames: FrameSet, load_image: ImageLoader) -> TileSampler:
    """Sample whole frames. `load_image` returns a frame's pixels and its possibly changed boxes."""
    objects = ObjectIndex(frames)

    def sample_image(size: np.ndarray, is_focused: bool, rng: np.random.Generator) -> TileImage:
        is_focused = is_focused and bool(objects.labels)
        frame, box_index = (
            objects.sample_object(rng) if is_focused else (sample_frame(frames, rng), 0)
        )
        image, frame = load_image(frame, rng.spawn(1)[0])
        box_count = len(frame.boxes)
        focus_box = frame.boxes[box_index % box_count] if is_focused and box_count else None
        return TileImage(image, frame, max(image.shape[:2]), focus_box)

    return sample_image


def _sample_offset(
    image_size: int, crop_size: int, span: np.ndarray | None, rng: np.random.Generator
) -> int:
    """Position a crop along one axis: covering `span`, and inside the image where it fits."""
    low, high = sorted((0, image_size - crop_size))
    if span is None:
        return int(rng.integers(low, high + 1))
    return int(np.clip(round(rng.uniform(*sorted((span[1] - crop_size, span[0])))), low, high))


def paste_tile(
    canvas: np.ndarray, region: Region, source: TileImage, scale: float, rng: np.random.Generator
) -> TileBoxes:
    """Fill `region` of a uint8 (S, S, 3) canvas with a random crop of `source`, times `scale`."""
    image, frame, _, focus_box = source
    image_size = np.array(image.shape[1::-1])
    frame_to_image = image_size / (frame.width, frame.height)
    origin = np.array(region[:2])
    tile_size = np.array(region[2:]) - origin
    crop_size = np.maximum(np.rint(tile_size / scale), 1).astype(int)
    spans = [None, None] if focus_box is None else (focus_box.reshape(2, 2) * frame_to_image).T
    start = np.array([_sample_offset(image_size[i], crop_size[i], spans[i], rng) for i in (0, 1)])

    crop = np.array([start, start + crop_size]).clip(0, image_size)
    low, high = origin + np.rint((crop - start) * tile_size / crop_size)
    low = np.minimum(low, origin + tile_size - 1)
    high = np.maximum(high, low + 1)
    left, top, right, bottom = np.concatenate([low, high]).astype(int)
    pixels = image[crop[0, 1] : crop[1, 1], crop[0, 0] : crop[1, 0]]
    canvas[top:bottom, left:right] = np.atleast_3d(resize_image(pixels, right - left, bottom - top))

    corners = np.concatenate([frame.boxes, frame.ignored_boxes]).reshape(-1, 2, 2)
    corners = (corners * frame_to_image - crop[0]) * (high - low) / (crop[1] - crop[0]) + low
    clipped = corners.clip(low, high)
    sizes = clipped[:, 1] - clipped[:, 0]
    is_target = sizes.prod(1) >= MIN_VISIBLE_FRACTION * (corners[:, 1] - corners[:, 0]).prod(1)
    is_target &= (sizes.min(1) >= MIN_BOX_SIZE) & (np.arange(len(corners)) < len(frame.boxes))
    labels = np.concatenate([frame.labels, frame.ignored_labels])
    is_visible = sizes.min(1) > 0
    boxes = clipped[is_visible].reshape(-1, 4).astype(np.float32)
    return TileBoxes(boxes, labels[is_visible], is_target[is_visible])
