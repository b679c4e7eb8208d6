"""The search's batches: unpaired crops of both domains, and labeled object crops."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from cmst_utils.data.pixels.io import read_color, read_gray
from cmst_utils.data.sampling import (
    ObjectIndex,
    compute_limited_size,
    crop_object,
    crop_randomly,
    load_image,
    sample_frame,
    to_tensor,
)
from cmst_utils.params.mlst import MlstSettings
from cmst_utils.structures.frames import Frame, FrameSet
from cmst_utils.stylizers.intensity import compute_channel_mean
from cmst_utils.training import Batch


def _read_channel_mean(path: Path) -> np.ndarray:
    return compute_channel_mean(read_color(path))


@dataclass
class CropSampler:
    """Samples gray crops, (B, 1, S, S) in [0, 1], from color images or from thermal frames."""

    frames: FrameSet
    labeled_frames: FrameSet
    is_color: bool
    settings: MlstSettings

    def __post_init__(self) -> None:
        self.objects = ObjectIndex(self.labeled_frames)

    def _load_gray(self, frame: Frame) -> np.ndarray:
        read = _read_channel_mean if self.is_color else read_gray
        return load_image(frame.image, read, compute_limited_size(frame, self.settings.load_size))

    def sample_crops(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        images = [self._load_gray(sample_frame(self.frames, rng)) for _ in range(count)]
        return to_tensor([crop_randomly(image, self.settings.crop_size, rng) for image in images])

    def sample_objects(self, labels: list[int], rng: np.random.Generator) -> torch.Tensor:
        """Sample one crop per label. Label `len(classes)` is background: a randomly moved box."""
        crops = []
        for label in labels:
            is_background = label == len(self.labeled_frames.classes)
            frame, index = self.objects.sample_object(rng, None if is_background else label)
            if is_background:
                box = frame.boxes[index].reshape(2, 2)
                shift = rng.uniform(-box[0], (frame.width, frame.height) - box[1])
                frame = replace(frame, boxes=(box + shift).reshape(1, 4))
                index = 0
            crops.append(crop_object(self._load_gray(frame), frame, index, self.settings.crop_size))
        return to_tensor(crops)


def sample_search_batch(
    source: CropSampler,
    target: CropSampler,
    labels: list[int],
    count: int,
    rng: np.random.Generator,
) -> Batch:
    """Sample `count` crops per domain and, if there are `labels`, `count // 4` object crops."""
    batch = {"source": source.sample_crops(count, rng), "real": target.sample_crops(count, rng)}
    if labels:
        batch_labels = rng.choice(labels, count // 4)
        batch["labels"] = torch.from_numpy(batch_labels)
        batch["source_objects"] = source.sample_objects(batch_labels.tolist(), rng)
        batch["real_objects"] = target.sample_objects(batch_labels.tolist(), rng)
    return batch
