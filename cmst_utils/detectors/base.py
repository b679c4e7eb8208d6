"""The interface of a detector family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.detections import Detections


class Detector(nn.Module, ABC):
    """A family implements its own normalization, box format, ignore regions and NMS."""

    family: ClassVar[str]  # its key in the registry
    max_gradient_norm: ClassVar[float]
    supports_cuda_graphs: ClassVar[bool] = False  # `compute_losses` never synchronizes

    confident_score = 0.3  # detections above it are about as numerous as the objects

    def __init__(self, network: Any, class_names: Sequence[str], frame_size: int) -> None:
        super().__init__()
        self.network = network  # its state dict is what is saved
        self.class_names = tuple(class_names)
        self.frame_size = frame_size  # frames are resized to this longer side
        self.preprocessing = Preprocessing()

    @property
    def backbone(self) -> nn.Module:
        """The layers to which `backbone_lr_factor` applies."""
        return nn.Identity()

    @abstractmethod
    def compute_losses(self, batch: DetectionBatch) -> dict[str, Tensor]:
        """Return weighted scalar losses, whose sum is minimized."""

    @abstractmethod
    def predict_boxes(self, images: Tensor, score_threshold: float) -> list[Detections]:
        """Detect objects in uint8 (B, 3, H, W), where H and W are multiples of 32."""

    @abstractmethod
    def get_config(self) -> dict[str, Any]:
        """Return the JSON from which `from_config` rebuilds the architecture."""

    @classmethod
    @abstractmethod
    def from_config(
        cls, config: dict[str, Any], class_names: Sequence[str], frame_size: int
    ) -> Self:
        """Build the architecture, without downloading weights."""

    def select_classes(self, class_names: Sequence[str], indices: Sequence[int]) -> None:
        """Keep the class outputs at `indices`, with their weights, under new names."""
        raise NotImplementedError

    def optimize_for_training(self, device: str, use_bfloat16: bool) -> None:
        """Substitute faster equivalents for layers, leaving the state dict unchanged."""
