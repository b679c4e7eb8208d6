"""A detector that fuses the outputs of other detectors, or of one detector at several scales."""

from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.fusion import Calibration, calibrate_scores, fuse_detections
from cmst_utils.detectors.inference import SCORE_THRESHOLD, SIZE_MULTIPLE
from cmst_utils.detectors.serialization import FAMILIES
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.detections import Detections


class EnsembleDetector(Detector):
    """Each member sees each view: its own frame size times a scale, and optionally mirrored."""

    family = "ensemble"
    max_gradient_norm = 10.0

    def __init__(
        self,
        members: Sequence[Detector],
        calibrations: Sequence[Calibration] = (),
        views: Sequence[tuple[float, bool]] = ((1, False),),
    ) -> None:
        frame_size = round(max(m.frame_size for m in members) * max(scale for scale, _ in views))
        super().__init__(nn.ModuleList(members), members[0].class_names, frame_size)
        self.calibrations = calibrations
        self.views = views
        self.confident_score = 0.5 if calibrations else members[0].confident_score

    def compute_losses(self, batch: DetectionBatch) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for index, member in enumerate(self.network):
            images, scales = _resize_images(batch.images, member.frame_size / self.frame_size)
            boxes = batch.boxes * batch.boxes.new_tensor(scales)
            member_losses = member.compute_losses(batch._replace(images=images, boxes=boxes))
            losses |= {f"{name}_{index}": loss for name, loss in member_losses.items()}
        return losses

    def predict_boxes(self, images: Tensor, score_threshold: float) -> list[Detections]:
        outputs = [
            self._predict_view(images, index, *view)
            for index in range(len(self.network))
            for view in self.views
        ]
        fused = map(fuse_detections, zip(*outputs, strict=True))
        return [detections[detections.scores > score_threshold] for detections in fused]

    def _predict_view(
        self, images: Tensor, member_index: int, scale: float, is_mirrored: bool
    ) -> list[Detections]:
        member = self.network[member_index]
        resized, scales = _resize_images(images, scale * member.frame_size / self.frame_size)
        outputs = []
        for detections in member.predict_boxes(
            resized.flip(3) if is_mirrored else resized, SCORE_THRESHOLD
        ):
            boxes = detections.boxes.copy()
            if is_mirrored:
                boxes[:, [0, 2]] = resized.shape[3] - boxes[:, [2, 0]]
            outputs.append(replace(detections, boxes=boxes / scales))
        if self.calibrations:
            return [calibrate_scores(each, self.calibrations[member_index]) for each in outputs]
        return outputs

    def get_config(self) -> dict[str, Any]:
        members = [
            {
                "family": member.family,
                "frame_size": member.frame_size,
                "settings": member.get_config(),
            }
            for member in self.network
        ]
        return {"members": members, "calibrations": self.calibrations, "views": self.views}

    @classmethod
    def from_config(
        cls, config: dict[str, Any], class_names: Sequence[str], frame_size: int
    ) -> Self:
        members = [
            resolve_name(FAMILIES[member["family"]]).from_config(
                member["settings"], class_names, member["frame_size"]
            )
            for member in config["members"]
        ]
        return cls(members, config["calibrations"], config["views"])


def _resize_images(images: Tensor, scale: float) -> tuple[Tensor, np.ndarray]:
    """Resize and pad uint8 (B, 3, H, W). Also return the exact xyxy scale factors."""
    height, width = (max(1, round(size * scale)) for size in images.shape[2:])
    scales = np.array([width / images.shape[3], height / images.shape[2]] * 2, np.float32)
    if (height, width) != images.shape[2:]:
        images = interpolate(images.float(), (height, width), mode="bilinear", antialias=True)
        images = pad(images, (0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE)).round().byte()
    return images, scales
