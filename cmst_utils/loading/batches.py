"""Batch sources: augmented tiles of one kind of image, and mixtures with exact counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from cmst_utils.loading.tiles import Region, TileBoxes, TileSampler, paste_tile
from cmst_utils.params.detector import DetectorSettings
from cmst_utils.structures.batches import DetectionBatch

BOX_COUNT_MULTIPLE = 16  # padding to it limits the number of batch shapes, and so of CUDA graphs


class BatchSource(Protocol):
    def sample_batch(
        self, image_count: int, image_size: int, rng: np.random.Generator, use_mosaic: bool = True
    ) -> DetectionBatch: ...


@dataclass(frozen=True)
class TileBatchSource:
    """Applies mosaic, scale, gain and flip augmentation. All tiles come from `sampler`."""

    sampler: TileSampler
    settings: DetectorSettings
    frame_size: int

    def sample_batch(
        self, image_count: int, image_size: int, rng: np.random.Generator, use_mosaic: bool = True
    ) -> DetectionBatch:
        images = np.zeros((image_count, image_size, image_size, 3), np.uint8)
        annotations = []
        # One generator per batch index gives every method the same real images at that index.
        for image, image_rng in zip(images, rng.spawn(image_count), strict=True):
            regions = [(0, 0, image_size, image_size)]
            if image_rng.random() < self.settings.mosaic and use_mosaic:
                regions = _sample_mosaic_regions(image_size, image_rng)
            tiles = [self._fill_region(image, region, image_rng) for region in regions]
            boxes, labels, is_target = map(np.concatenate, zip(*tiles, strict=True))
            annotations.append(map(torch.from_numpy, (boxes, labels, is_target, ~is_target)))
        padded = map(_stack_padded, zip(*annotations, strict=True))
        return DetectionBatch(torch.from_numpy(images).permute(0, 3, 1, 2), *padded)

    def _fill_region(
        self, canvas: np.ndarray, region: Region, rng: np.random.Generator
    ) -> TileBoxes:
        left, top, right, bottom = region
        is_focused = rng.random() < self.settings.object_focus
        frame_size = self.frame_size * self.settings.scale_jitter ** rng.uniform(-1, 1)
        source = self.sampler(np.array((right - left, bottom - top)) / frame_size, is_focused, rng)
        tile_boxes = paste_tile(canvas, region, source, frame_size / source.frame_size, rng)

        gain = self.settings.gain_jitter ** rng.uniform(-1, 1)
        tile = cv2.convertScaleAbs(canvas[top:bottom, left:right], alpha=gain)
        if rng.random() < 0.5:
            tile = cv2.flip(tile, 1)
            tile_boxes.boxes[:, [0, 2]] = left + right - tile_boxes.boxes[:, [2, 0]]
        canvas[top:bottom, left:right] = tile
        return tile_boxes


@dataclass(frozen=True)
class MixedBatchSource:
    """Concatenates batches of several sources. Each is paired with its weight, such as 7 and 1."""

    sources: Sequence[tuple[BatchSource, int]]

    def sample_batch(
        self, image_count: int, image_size: int, rng: np.random.Generator, use_mosaic: bool = True
    ) -> DetectionBatch:
        repeats, remainder = divmod(image_count, sum(weight for _, weight in self.sources))
        if remainder:
            raise ValueError(f"image_count={image_count} is not a multiple of the weights' sum")
        batches = [
            source.sample_batch(weight * repeats, image_size, rng, use_mosaic)
            for source, weight in self.sources
            if weight
        ]
        images, *fields = zip(*batches, strict=True)
        padded = (_stack_padded([row for part in field for row in part]) for field in fields)
        return DetectionBatch(torch.cat(images), *padded)


def _stack_padded(rows: Sequence[Tensor]) -> Tensor:
    """Stack tensors of shape (N_i, ...) to (B, M, ...), padding with zeros."""
    count = max(1, *map(len, rows))
    stacked = rows[0].new_zeros(len(rows), count + -count % BOX_COUNT_MULTIPLE, *rows[0].shape[1:])
    for destination, row in zip(stacked, rows, strict=True):
        destination[: len(row)] = row
    return stacked


def _sample_mosaic_regions(size: int, rng: np.random.Generator) -> list[Region]:
    x, y = rng.integers(size // 4, size - size // 4, 2).tolist()
    return [(0, 0, x, y), (x, 0, size, y), (0, y, x, size), (x, y, size, size)]
