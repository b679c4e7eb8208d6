"""The `Detector` implementation for transformers' object detection models."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import batch_norm
from torchvision.ops import box_convert

from cmst_utils.common.backbones import limit_hub_timeout
from cmst_utils.common.errors import CmstError
from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.huggingface.loss import compute_class_scores, compute_set_losses
from cmst_utils.detectors.postprocessing import select_detections
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.detections import Detections

IMAGENET_NORMALIZATION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SOFTMAX_MODEL_TYPES = ("detr", "table-transformer", "yolos")  # the others use sigmoid scores
FROZEN_PARAMETER = re.compile(
    r"(conv_encoder\.)?model\.(conv1|layer1)\."
)  # a ResNet's first stages
NMS_IOU_THRESHOLD = 0.7  # set prediction leaves few duplicates

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class TransformersDetector(Detector):
    """The pretrained class head is kept whole. `logit_indices` selects an output for each class."""

    family = "transformers"
    max_gradient_norm = 0.1

    def __init__(
        self,
        network: Any,
        class_names: Sequence[str],
        frame_size: int,
        logit_indices: Sequence[int],
        normalization: Sequence[Sequence[float]] = IMAGENET_NORMALIZATION,
    ) -> None:
        super().__init__(network.eval(), class_names, frame_size)
        self.logit_indices = list(logit_indices)
        self.normalization = normalization
        self.has_background = network.config.model_type in SOFTMAX_MODEL_TYPES
        self.confident_score = 0.9 if self.has_background else 0.5
        for name, parameter in self.backbone.named_parameters():
            if FROZEN_PARAMETER.match(name):
                parameter.requires_grad_(False)
        for layer in self.backbone.modules():
            if type(layer).__name__.endswith("FrozenBatchNorm2d"):
                layer.forward = partial(_apply_frozen_norm, layer)

    @classmethod
    def from_pretrained(cls, name: str, frame_size: int) -> Self:
        """Load a model by hub name or directory, with all of its pretrained classes."""
        limit_hub_timeout()
        try:
            network = transformers.AutoModelForObjectDetection.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32
            )
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            cause = str(error).strip().splitlines()[0]
            raise CmstError(f"Cannot load '{name}' as a transformers detector: {cause}") from error
        labels = network.config.id2label
        names = [labels.get(index, "") for index in range(network.config.num_labels)]
        return cls(network, names, frame_size, range(len(names)), _load_normalization(name))

    @property
    def backbone(self) -> nn.Module:
        modules = self.network.named_modules()
        return next((m for name, m in modules if name.endswith("backbone")), nn.Identity())

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: short schedules need no dropout, and frozen batch norms."""
        return super().train(False)

    def select_classes(self, class_names: Sequence[str], indices: Sequence[int]) -> None:
        self.class_names = tuple(class_names)
        self.logit_indices = [self.logit_indices[index] for index in indices]

    def compute_losses(self, batch: DetectionBatch) -> dict[str, Tensor]:
        logits, boxes = self._run_network(batch.images, all_layers=True)
        with torch.autocast(logits.device.type, enabled=False):
            return compute_set_losses(logits, boxes, batch, self.has_background)

    def predict_boxes(self, images: Tensor, score_threshold: float) -> list[Detections]:
        logits, boxes = self._run_network(images, all_layers=False)
        height, width = images.shape[2:]
        corners = box_convert(boxes[0].cpu(), "cxcywh", "xyxy") * torch.tensor([width, height] * 2)
        scores = compute_class_scores(logits[0].cpu(), self.has_background)
        return [
            select_detections(*image_outputs, score_threshold, NMS_IOU_THRESHOLD)
            for image_outputs in zip(corners, scores, strict=True)
        ]

    def _run_network(self, images: Tensor, all_layers: bool) -> tuple[Tensor, Tensor]:
        """Return logits (L, B, Q, C or C + 1) and boxes (L, B, Q, 4).

        Under softmax, the last logit merges "no object" with all unselected classes.
        """
        mean, std = torch.tensor(self.normalization, device=images.device)[..., None, None]
        has_layer_heads = all_layers and self.network.config.model_type == "detr"
        outputs = self.network((images / 255 - mean) / std, output_hidden_states=has_layer_heads)
        if has_layer_heads:
            states = torch.stack(outputs.decoder_hidden_states[1:])  # only the last is normalized
            states = torch.cat([self.network.model.decoder.layernorm(states[:-1]), states[-1:]])
            logits = self.network.class_labels_classifier(states).float()
            boxes = self.network.bbox_predictor(states).float().sigmoid()
        else:
            logits = outputs.logits[None].float()
            boxes = outputs.pred_boxes[None].float()
        selected = logits[..., self.logit_indices]
        if not self.has_background:
            return selected, boxes
        unselected = sorted(set(range(logits.shape[-1])) - set(self.logit_indices))
        background = logits[..., unselected].logsumexp(-1, keepdim=True)
        return torch.cat([selected, background], -1), boxes

    def get_config(self) -> dict[str, Any]:
        return {
            "network": self.network.config.to_dict() | {"_name_or_path": ""},
            "logit_indices": self.logit_indices,
            "normalization": self.normalization,
        }

    @classmethod
    def from_config(
        cls, config: dict[str, Any], class_names: Sequence[str], frame_size: int
    ) -> Self:
        network_config = transformers.CONFIG_MAPPING[config["network"]["model_type"]].from_dict(
            config["network"]
        )
        network = transformers.AutoModelForObjectDetection.from_config(
            network_config, trust_remote_code=False
        )
        return cls(
            network, class_names, frame_size, config["logit_indices"], config["normalization"]
        )


def _apply_frozen_norm(layer: Any, features: Tensor) -> Tensor:
    """Compute transformers' frozen batch norm in one pass over `features` instead of two."""
    return batch_norm(features, layer.running_mean, layer.running_var, layer.weight, layer.bias)


def _load_normalization(name: str) -> Sequence[Sequence[float]]:
    """Return the mean and std that the model's image processor applies to values in [0, 1]."""
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:  # saved without a processor
        return IMAGENET_NORMALIZATION
    if not processor.do_normalize:
        return (0, 0, 0), (1, 1, 1)
    return processor.image_mean, processor.image_std
