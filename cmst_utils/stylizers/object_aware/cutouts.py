"""Segmenting objects in color images: by their polygons, or else by an estimated mask."""

from dataclasses import dataclass

import cv2
import numpy as np

from cmst_utils.data.sampling import ObjectIndex, resize_image
from cmst_utils.structures.boxes import get_box_slices
from cmst_utils.structures.frames import Frame, FrameSet

MEAN_MASK_SIZE = 32
POLYGON_SAMPLE_COUNT = 300  # per class, for its mean mask
MAX_MASK_SIZE = 96
MARGIN = 0.25  # relative to the box size; colors in this ring count as background
BIN_WIDTH = 24
BIN_COUNT = 255 // BIN_WIDTH + 1  # per channel
SMOOTHING = 0.002  # added to each bin's frequency, to regularize rare colors
PRIOR_WEIGHT = 1.5
SHARPNESS = 3
_RING = np.pad(np.zeros((24, 24), bool), 6, constant_values=True)  # a box with its margin


@dataclass(frozen=True, slots=True)
class Cutout:
    """An object's crop of the channel mean, and its mask at any size, both uint8 (H, W)."""

    gray: np.ndarray
    mask: np.ndarray


def rasterize_polygons(
    polygons: list[np.ndarray], box: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Rasterize (P, 2) polygons into a uint8 mask of (width, height) that spans their box."""
    mask = np.zeros(size[::-1], np.uint8)
    scale = size / (box[2:] - box[:2])
    for polygon in polygons:
        points = np.rint(((polygon - box[:2]) * scale - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(mask, [points], 255, shift=4)
    return mask


def compute_mean_masks(frames: FrameSet) -> np.ndarray:
    """Return each class's foreground probability within its box, (classes, S, S) in [0, 1].

    A rounded rectangle counts as one sample, so it is the result for a class without polygons.
    """
    offsets = np.abs(np.linspace(-1, 1, MEAN_MASK_SIZE, dtype=np.float32)) ** 2.5
    prior = (1.4 - offsets - offsets[:, None]).clip(0, 1)
    objects = ObjectIndex(frames)
    rng = np.random.default_rng(0)
    mean_masks = []
    for label in range(len(frames.classes)):
        masks = [prior]
        for _ in range(POLYGON_SAMPLE_COUNT if label in objects.labels else 0):
            frame, index = objects.sample_object(rng, label)
            if frame.outlines and (polygons := frame.outlines[index]):
                masks.append(rasterize_polygons(polygons, frame.boxes[index], prior.shape) / 255)
        mean = np.mean(masks, axis=0)
        mean_masks.append((mean + mean[:, ::-1]) / 2)
    return np.array(mean_masks, np.float32)


def estimate_mask(rgb: np.ndarray, box: np.ndarray, mean_mask: np.ndarray) -> np.ndarray:
    """Refine a class's mean mask by Bayes' rule, with the colors inside and around the box."""
    width, height = _compute_mask_size(box)
    box_bins = _quantize_colors(rgb[get_box_slices(box, rgb.shape)], width, height)
    ring_bins = _quantize_colors(rgb[get_box_slices(box, rgb.shape, MARGIN)], *_RING.shape)[_RING]
    prior = resize_image(mean_mask, width, height).clip(0.02, 0.98)
    foreground = np.bincount(box_bins.ravel(), prior.ravel() ** 2, BIN_COUNT**3)
    background = np.bincount(ring_bins, minlength=BIN_COUNT**3)
    odds = (foreground / foreground.sum() + SMOOTHING) / (background / background.sum() + SMOOTHING)
    evidence = cv2.GaussianBlur(np.log(odds)[box_bins], (0, 0), 0.03 * max(width, height))
    logits = evidence + PRIOR_WEIGHT * np.log(prior / (1 - prior))
    return (255 / (1 + np.exp(-SHARPNESS * logits))).astype(np.uint8)


def _quantize_colors(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize uint8 (H, W, 3), and return each pixel's color bin index."""
    bins = (resize_image(rgb, width, height) // BIN_WIDTH).astype(np.int32)
    return bins @ np.array([BIN_COUNT**2, BIN_COUNT, 1], np.int32)


def _compute_mask_size(box: np.ndarray) -> tuple[int, int]:
    width, height = (box[2:] - box[:2]).tolist()
    scale = min(1, MAX_MASK_SIZE / max(width, height))
    return max(2, round(width * scale)), max(2, round(height * scale))


def extract_instances(
    rgb: np.ndarray, gray: np.ndarray, frame: Frame, mean_masks: np.ndarray
) -> list[Cutout]:
    """Segment a frame's objects, given its uint8 image and channel mean at any scale."""
    scale = np.divide(gray.shape[::-1], (frame.width, frame.height))
    cutouts = []
    for index, box in enumerate(frame.boxes * np.tile(scale, 2)):
        if frame.outlines and (polygons := frame.outlines[index]):
            mask = rasterize_polygons(polygons, frame.boxes[index], _compute_mask_size(box))
        else:
            mask = estimate_mask(rgb, box, mean_masks[frame.labels[index]])
        cutouts.append(Cutout(gray[get_box_slices(box, gray.shape)], mask))
    return cutouts
