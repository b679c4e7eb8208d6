"""Running a detector on whole frames."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched, groupby

import numpy as np
import torch
from torch import Tensor

from cmst_utils.data.sampling import resize_image
from cmst_utils.detectors.base import Detector
from cmst_utils.structures.detections import Detections

SCORE_THRESHOLD = 0.001
SIZE_MULTIPLE = 32
GPU_BATCH_SIZE = 16


def preprocess_frame(image: np.ndarray, frame_size: int) -> tuple[Tensor, np.ndarray]:
    """Resize and pad uint8 (H, W) or (H, W, 3) to uint8 (1, 3, H', W').

    Also returns the (x, y) scale factors.
    """
    size = np.array(image.shape[1::-1])
    width, height = np.maximum(np.rint(size * frame_size / size.max()), 1).astype(int)
    padded_shape = (1, height + -height % SIZE_MULTIPLE, width + -width % SIZE_MULTIPLE, 3)
    canvas = np.zeros(padded_shape, np.uint8)
    canvas[0, :height, :width] = np.atleast_3d(resize_image(image, width, height))
    return torch.from_numpy(canvas).permute(0, 3, 1, 2), (width, height) / size


@torch.inference_mode()
def detect_objects(
    detector: Detector, images: Iterable[np.ndarray], score_threshold: float = SCORE_THRESHOLD
) -> Iterator[Detections]:
    """Yield the detections of each uint8 (H, W) image, in that image's pixels."""
    device = next(detector.parameters()).device
    for shape, group in groupby(images, np.shape):
        for chunk in batched(group, 1 if device.type == "cpu" else GPU_BATCH_SIZE):
            resized = (preprocess_frame(image, detector.frame_size) for image in chunk)
            inputs, scales = zip(*resized, strict=True)
            for detections in detector.predict_boxes(torch.cat(inputs).to(device), score_threshold):
                boxes = (detections.boxes / np.tile(scales[0], 2)).clip(0, shape[1::-1] * 2)
                yield replace(detections, boxes=boxes.astype(np.float32))
