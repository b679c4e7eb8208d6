"""Building an ultralytics `DetectionModel`, and loading its initial weights."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cmst_utils.common.backbones import create_feature_extractor
from cmst_utils.common.errors import CmstError
from cmst_utils.detectors.yolo.checkpoint import read_state_dict
from cmst_utils.detectors.yolo.library import tasks
from cmst_utils.params.detector import DetectorSettings

MODEL_NAME = re.compile(r"yolov3u?|yolov5[nsmlx]u?|yolov9[tsmce]|yolo(v8|11|12|26)[nsmlx]")
STRIDES = (8, 16, 32)
MIN_MATCHING_FRACTION = 0.8  # of the state dict, for initial weights to be accepted


class Backbone(nn.Module):
    """A timm network. Maps (B, 3, H, W) in [0, 1] to its feature maps at `STRIDES`."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool = False) -> None:
        super().__init__()
        self.network = create_feature_extractor(name, pretrained)
        info = self.network.feature_info
        self.feature_indices = [info.reduction().index(stride) for stride in STRIDES]
        self.channels = [info.channels()[index] for index in self.feature_indices]
        for key in ("mean", "std"):
            values = torch.tensor(self.network.pretrained_cfg[key]).view(1, 3, 1, 1)
            self.register_buffer(key, values, persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.network((images - self.mean) / self.std)
        return [features[index] for index in self.feature_indices]


tasks.CmstBackbone = Backbone  # ultralytics resolves layer names in this module


def _create_pyramid_config(backbone: str, channels: Sequence[int], width: int) -> dict[str, Any]:
    """Describe a top-down feature pyramid as rows of [inputs, repeats, layer, arguments]."""
    rows: list[list[Any]] = [[-1, 1, "CmstBackbone", [backbone]]]
    rows += [[0, 1, "Index", [count, index]] for index, count in enumerate(channels)]
    rows += [[3, 1, "Conv", [width, 1]]]
    output_indices = [len(rows) - 1]
    for lateral_index in (2, 1):
        rows += [
            [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
            [[-1, lateral_index], 1, "Concat", [1]],
            [-1, 1, "Conv", [width, 1]],
            [-1, 1, "Conv", [width, 3]],
        ]
        output_indices.insert(0, len(rows) - 1)
    return {"backbone": rows, "head": [[output_indices, 1, "Detect", ["nc"]]], "reg_max": 8}


def build_network(settings: DetectorSettings, class_count: int) -> nn.Module:
    """Build the network, with the initial weights that `settings` name."""
    if settings.model == "small":
        backbone = Backbone(settings.backbone, settings.pretrained)
        config = _create_pyramid_config(settings.backbone, backbone.channels, settings.width)
        network = tasks.DetectionModel({**config, "nc": class_count}, verbose=False)
        # ultralytics resets eps and momentum in the batch norms of the backbone that it builds.
        backbone.i = network.model[0].i
        backbone.f = network.model[0].f
        network.model[0] = backbone
    elif MODEL_NAME.fullmatch(settings.model):
        config_file = settings.model.removesuffix("u") + ".yaml"
        network = tasks.DetectionModel(config_file, nc=class_count, verbose=False)
        # YOLO26 is trained and run through its one-to-many head, with NMS, as the others are.
        network.model[-1].one2one_cv2 = network.model[-1].one2one_cv3 = None
    else:
        raise CmstError(f"'{settings.model}' is not a supported ultralytics detection model.")
    if settings.weights:
        _load_initial_weights(network, settings.weights)
    return network


def _load_initial_weights(network: nn.Module, path: Path) -> None:
    """Load each tensor whose name and shape match: all but the class outputs of the same model."""
    try:
        loaded = load_file(path) if path.suffix == ".safetensors" else read_state_dict(path)
    except Exception as error:  # a corrupt pickle can raise any type
        raise CmstError(
            f"Cannot read detector.weights, {path}: {error!r}. Expected an ultralytics .pt "
            "checkpoint, which is a ZIP archive, or a .safetensors file."
        ) from error
    state = network.state_dict()
    matching = {k: v for k, v in loaded.items() if k in state and v.shape == state[k].shape}
    if len(matching) < MIN_MATCHING_FRACTION * len(state):
        raise CmstError(
            f"Only {len(matching)} of the detector's {len(state)} tensors are in {path}. "
            "Set detector.model to the model that these weights are for."
        )
    network.load_state_dict(matching, strict=False)
