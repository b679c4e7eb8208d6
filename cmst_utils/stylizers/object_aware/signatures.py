"""Thermal signatures: object contrast patterns, measured in real frames and blended into images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from cmst_utils.data.sampling import resize_image
from cmst_utils.structures.boxes import get_box_slices, iterate_box_surroundings
from cmst_utils.structures.frames import Frame
from cmst_utils.stylizers.object_aware.cutouts import Cutout

PATTERN_SIZE = 12
LOG_GAIN_STD = 0.35
DETAIL_EPSILON = 8  # added to a cutout's intensity std, so that weak detail is amplified less
MARGIN = 0.4  # the width of a box's surroundings, relative to its size
MIN_COVERAGE = 0.5  # the correction for background pixels at most doubles a pattern's contrast


@dataclass(frozen=True)
class ThermalSignatures:
    """One class's real objects, each as a coarse pattern. Intensities are in 8-bit units."""

    patterns: np.ndarray  # (N, G, G): intensity above the surroundings, over the box
    stds: np.ndarray  # (N,): of the intensities within the object
    sizes: np.ndarray  # (N, 2): the box's width and height, relative to a frame's longer side

    @property
    def contrasts(self) -> np.ndarray:
        return self.patterns.mean((1, 2))

    def sample_pattern(
        self, index: int | None, invert_probability: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Blend pattern `index`, or a random one, with a second one, at a random gain.

        Also returns the std of the object's detail, negated if the detail is to be inverted.
        """
        first, second, blend, flip, strength, sign = rng.random(6).tolist()
        index = int(first * len(self.stds)) if index is None else index
        second_pattern = self.patterns[int(second * len(self.stds))]
        gain = math.exp(LOG_GAIN_STD * rng.standard_normal())
        pattern = gain * (1 - blend / 2) * self.patterns[index] + gain * blend / 2 * second_pattern
        std = gain * float(self.stds[index]) * (0.5 + strength)
        if flip < 0.5:
            pattern = cv2.flip(pattern, 1)
        return pattern, -std if sign < invert_probability else std


def measure_objects(
    gray: np.ndarray, frame: Frame, mean_masks: np.ndarray
) -> Iterator[tuple[int, np.ndarray, float, np.ndarray]]:
    """Yield each object's label and row of `ThermalSignatures`, from uint8 (H, W) at any scale."""
    boxes = frame.boxes * (max(gray.shape) / max(frame.width, frame.height))
    regions = iterate_box_surroundings(gray, boxes, MARGIN)
    for box, label, (inside, ring) in zip(boxes, frame.labels.tolist(), regions, strict=True):
        contrast = inside - np.float32(np.median(ring if ring.size else gray))
        coverage = resize_image(mean_masks[label], PATTERN_SIZE, PATTERN_SIZE).clip(MIN_COVERAGE)
        pattern = cv2.resize(contrast, coverage.shape, interpolation=cv2.INTER_AREA) / coverage
        weights = resize_image(mean_masks[label], *contrast.shape[::-1]) ** 4 + 1e-6
        mean = np.average(contrast, weights=weights)
        std = np.average((contrast - mean) ** 2, weights=weights) ** 0.5
        yield label, pattern, float(std), (box[2:] - box[:2]) / max(gray.shape)


def blend_object(
    canvas: np.ndarray,
    background: np.ndarray,
    box: np.ndarray,
    cutout: Cutout,
    pattern: np.ndarray,
    std: float,
) -> None:
    """Blend an object into its xyxy box, which may extend beyond the float32 (H, W) canvas.

    Its intensity is the local mean of `background`, plus `pattern`, plus the cutout's detail. The
    detail has zero mean, so the object's mean intensity is independent of its visible color.
    """
    left, top, right, bottom = (round(value) for value in box.tolist())
    width = right - left
    height = bottom - top
    rows = slice(max(top, 0), min(bottom, canvas.shape[0]))
    columns = slice(max(left, 0), min(right, canvas.shape[1]))
    if rows.start >= rows.stop or columns.start >= columns.stop:
        return
    crop = np.s_[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
    mask, gray = (resize_image(array, width, height) for array in (cutout.mask, cutout.gray))
    low_pass = cv2.blur(gray, (width // 4 + 1, height // 4 + 1))
    gray = cv2.addWeighted(gray, 1, low_pass, -0.5, 64)  # emphasizes fine detail
    detail_mean, detail_std = (value.item() for value in cv2.meanStdDev(gray, mask=mask // 128))
    gain = std / (detail_std + DETAIL_EPSILON)
    offset = cv2.mean(background[get_box_slices(box, canvas.shape, MARGIN)])[0] - gain * detail_mean
    pattern = cv2.resize(pattern, (width, height))[crop]
    foreground = cv2.addWeighted(pattern, 1, gray[crop], gain, offset, dtype=cv2.CV_32F)
    region = canvas[rows, columns]
    region += (foreground - region) * (mask[crop] * np.float32(1 / 255))
