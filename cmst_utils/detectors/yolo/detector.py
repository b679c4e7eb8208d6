"""The `Detector` implementation for ultralytics networks."""

from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor, nn
from torchvision.ops import box_convert

from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.postprocessing import select_detections
from cmst_utils.detectors.yolo.depthwise import replace_depthwise_gradients
from cmst_utils.detectors.yolo.loss import YoloLoss
from cmst_utils.detectors.yolo.network import build_network
from cmst_utils.params.detector import DetectorSettings
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.detections import Detections

NMS_IOU_THRESHOLD = 0.6
BACKBONE_LAYER_COUNT = 10  # of ultralytics' own models
_ARCHITECTURE_FIELDS = ("model", "backbone", "width")


class YoloDetector(Detector):
    family = "yolo"
    max_gradient_norm = 10.0
    supports_cuda_graphs = True

    def __init__(
        self,
        settings: DetectorSettings,
        class_names: Sequence[str],
        frame_size: int,
        head_class_count: int | None = None,
    ) -> None:
        """`head_class_count` is the class count of a checkpoint, which sets the head's width."""
        self.head_class_count = head_class_count or len(class_names)
        super().__init__(build_network(settings, self.head_class_count), class_names, frame_size)
        self.settings = settings
        head = self.network.model[-1]
        self.loss = YoloLoss(head.reg_max, head.stride.tolist())
        if self.head_class_count != len(class_names):
            self.select_classes(class_names, [0] * len(class_names))

    @property
    def backbone(self) -> nn.Module:
        return self.network.model[: 1 if self.settings.model == "small" else BACKBONE_LAYER_COUNT]

    def select_classes(self, class_names: Sequence[str], indices: Sequence[int]) -> None:
        self.class_names = tuple(class_names)
        head = self.network.model[-1]
        head.no += len(indices) - head.nc
        head.nc = self.network.yaml["nc"] = len(indices)
        for *_, layer in head.cv3:
            layer.out_channels = len(indices)
            layer.weight = nn.Parameter(layer.weight.data[list(indices)])
            layer.bias = nn.Parameter(layer.bias.data[list(indices)])

    def compute_losses(self, batch: DetectionBatch) -> dict[str, Tensor]:
        return self.loss(self.network(batch.images / 255), batch)

    def predict_boxes(self, images: Tensor, score_threshold: float) -> list[Detections]:
        outputs = self.network(images / 255)[0].float().cpu()
        return [postprocess_predictions(output.T, score_threshold) for output in outputs]

    def get_config(self) -> dict[str, Any]:
        config = {key: getattr(self.settings, key) for key in _ARCHITECTURE_FIELDS}
        return config | {"head_class_count": self.head_class_count}

    @classmethod
    def from_config(
        cls, config: dict[str, Any], class_names: Sequence[str], frame_size: int
    ) -> Self:
        architecture = {key: config[key] for key in _ARCHITECTURE_FIELDS}
        settings = DetectorSettings(pretrained=False).model_copy(update=architecture)
        return cls(settings, class_names, frame_size, config.get("head_class_count"))

    def optimize_for_training(self, device: str, use_bfloat16: bool) -> None:
        if device == "cpu" and use_bfloat16:
            replace_depthwise_gradients(self.network)


def postprocess_predictions(output: Tensor, score_threshold: float) -> Detections:
    """Apply NMS to the head's (A, 4 + classes) rows of center, size and class scores."""
    boxes = box_convert(output[:, :4], "cxcywh", "xyxy")
    return select_detections(boxes, output[:, 4:], score_threshold, NMS_IOU_THRESHOLD)
