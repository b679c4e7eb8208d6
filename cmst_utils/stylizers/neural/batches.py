"""Batch sampling for the neural stylizers. Image tensors are in [-1, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from torch import Tensor

from cmst_utils.data.pixels.io import read_color, read_gray
from cmst_utils.data.sampling import load_image, sample_frame, to_tensor
from cmst_utils.params.translators import NetworkSettings
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile
from cmst_utils.training import Batch


@dataclass(frozen=True)
class CropTransform:
    """A crop and optional horizontal flip of an image that is resized to a `load_size` square."""

    settings: NetworkSettings
    left: int
    top: int
    flipped: bool

    @classmethod
    def sample(cls, settings: NetworkSettings, rng: np.random.Generator) -> Self:
        left, top = rng.integers(settings.load_size - settings.crop_size + 1, size=2)
        return cls(settings, int(left), int(top), settings.flip and rng.random() < 0.5)

    def crop_image(self, resized: np.ndarray) -> np.ndarray:
        size = self.settings.crop_size
        crop = resized[self.top : self.top + size, self.left : self.left + size]
        return cv2.flip(crop, 1) if self.flipped else crop

    def load_color(self, file: ImageFile) -> np.ndarray:
        """Return the crop of a color image, as uint8 (H, W, 3)."""
        return self.crop_image(load_image(file, read_color, (self.settings.load_size,) * 2))

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 2) points from image-normalized to crop-normalized coordinates."""
        transformed = points * self.settings.load_size - (self.left, self.top)
        transformed /= self.settings.crop_size
        return transformed * (-1, 1) + (1, 0) if self.flipped else transformed


type FrameCrops = list[tuple[Frame, CropTransform]]


def load_resized_gray(frame: Frame, settings: NetworkSettings) -> np.ndarray:
    """Return the frame's image as uint8 (load_size, load_size)."""
    return load_image(frame.image, read_gray, (settings.load_size,) * 2)


def to_signed_tensor(images: Sequence[np.ndarray], channels: int) -> Tensor:
    """Stack uint8 images into (B, channels, H, W) in [-1, 1].

    Gray is repeated to give three channels. RGB is reduced to one as HSV's V, max(R, G, B).
    """
    if channels == 1 and images[0].ndim == 3:
        images = [np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2]) for rgb in images]
    if channels == 3 and images[0].ndim == 2:
        images = [cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB) for gray in images]
    return to_tensor(images).mul_(2).sub_(1)


def sample_crops(
    sources: Sequence[FrameSet], settings: NetworkSettings, rng: np.random.Generator
) -> FrameCrops:
    """Sample `batch_size` crops. Each source has the same probability, whatever its length."""
    indices = rng.integers(len(sources), size=settings.batch_size)
    return [(sample_frame(sources[i], rng), CropTransform.sample(settings, rng)) for i in indices]


def load_color_batch(crops: FrameCrops, channels: int) -> Tensor:
    return to_signed_tensor([crop.load_color(frame.image) for frame, crop in crops], channels)


def load_gray_batch(crops: FrameCrops, channels: int) -> Tensor:
    images = [crop.crop_image(load_resized_gray(frame, crop.settings)) for frame, crop in crops]
    return to_signed_tensor(images, channels)


def load_paired_batch(crops: FrameCrops, channels: int) -> Batch:
    """Return registered crops: `visible` (B, channels, H, W) and `thermal` (B, 1, H, W)."""
    visible = [crop.load_color(frame.visible) for frame, crop in crops if frame.visible]
    return {"visible": to_signed_tensor(visible, channels), "thermal": load_gray_batch(crops, 1)}
