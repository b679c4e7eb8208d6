"""Exporting a YOLO detector as an ultralytics checkpoint and as ONNX."""

import warnings
from collections import OrderedDict
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from cmst_utils.common.files import atomic_path
from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.inference import SIZE_MULTIPLE
from cmst_utils.detectors.serialization import SETTINGS_FILE, WEIGHTS_FILE, save_detector
from cmst_utils.detectors.yolo.network import Backbone

ULTRALYTICS_FILE = "detector.pt"
ONNX_FILE = "detector.onnx"
ONNX_OPSET = 17


def export_detector(detector: Detector, directory: Path, **metadata: object) -> list[str]:
    """Save `detector` in every format. Return the file names, with the JSON file last."""
    network = create_standalone_network(detector.network)
    network.names = dict(enumerate(detector.class_names))
    image_size = detector.frame_size + -detector.frame_size % SIZE_MULTIPLE
    checkpoint = {"model": network, "train_args": {"task": "detect", "imgsz": image_size}}
    with atomic_path(directory / ULTRALYTICS_FILE) as path, path.open("wb") as file:
        torch.save(checkpoint, file)
    _write_onnx(network, image_size, directory / ONNX_FILE)
    save_detector(detector, directory, **metadata)
    return [ULTRALYTICS_FILE, ONNX_FILE, WEIGHTS_FILE, SETTINGS_FILE]


@torch.no_grad()
def create_standalone_network(network: Any) -> Any:
    """Copy `network`, replacing `Backbone` with torch and timm layers, to unpickle without cmst."""
    network = deepcopy(network).cpu()
    if isinstance(backbone := network.model[0], Backbone):
        normalization = nn.Conv2d(3, 3, 1)
        normalization.weight.copy_(torch.diag(1 / backbone.std.flatten())[..., None, None])
        normalization.bias = nn.Parameter((-backbone.mean / backbone.std).flatten())
        replacement = nn.Sequential(OrderedDict(scale=normalization, network=backbone.network))
        replacement.i = backbone.i
        replacement.f = backbone.f
        network.model[0] = replacement
        for index_layer, index in zip(network.model[1:4], backbone.feature_indices, strict=True):
            index_layer.index = index
    return network.to(memory_format=torch.contiguous_format).eval()


def _write_onnx(network: Any, image_size: int, path: Path) -> None:
    """Map `images` (1, 3, H, W) in [0, 1] to (1, 4 + classes, A). H and W are multiples of 32."""
    head = network.model[-1]
    head.export = head.dynamic = True
    head.format = "onnx"
    with atomic_path(path) as temporary_path, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, 64, 96),),
            temporary_path,
            input_names=["images"],
            output_names=["output0"],
            dynamic_axes={"images": {2: "height", 3: "width"}, "output0": {2: "anchors"}},
            opset_version=ONNX_OPSET,
            dynamo=False,
        )
        model = onnx.load(temporary_path)
        # ultralytics ignores `imgsz` if the batch dimension is dynamic.
        model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
        metadata = {  # read by ultralytics
            "task": "detect",
            "stride": SIZE_MULTIPLE,
            "batch": 1,
            "imgsz": [image_size] * 2,
            "names": network.names,
        }
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, temporary_path)
