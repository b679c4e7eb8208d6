"""Loading of VGG-19's ImageNet weights into WCT2's encoder."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from cmst_utils.common.errors import CmstError
from cmst_utils.stylizers.neural.networks.wavelet_autoencoder import WaveletEncoder

VGG19_LAYER_INDICES = (0, 2, 5, 7, 10, 12, 14, 16, 19)  # conv1_1 to conv4_1, within `features`
HINT = (
    "Set wct2.encoder_file to torchvision's or timm's VGG-19 weights (.pth or .safetensors), "
    "or set wct2.encoder to small, which trains an encoder and is marked in the results."
)


def load_vgg19(encoder: WaveletEncoder, source: Path | str) -> None:
    """Copy the weights from a file, or from the timm model named `source`."""
    try:
        weights = _read_weights(source)
    except Exception as error:  # downloading and unpickling raise many exception types
        cause = type(error).__name__
        raise CmstError(f"Cannot load VGG-19 from {source} ({cause}). {HINT}") from error
    try:
        for layer, index in zip(encoder.list_convolutions(), VGG19_LAYER_INDICES, strict=True):
            state = {name: weights[f"features.{index}.{name}"] for name in ("weight", "bias")}
            layer.load_state_dict(state)
    except (LookupError, TypeError, RuntimeError) as error:
        raise CmstError(f"{source} does not contain VGG-19 without batch norm. {HINT}") from error


def _read_weights(source: Path | str) -> Mapping[str, Tensor]:
    if isinstance(source, str):
        import timm  # deferred: slow to import

        return timm.create_model(source, pretrained=True).state_dict()
    if source.suffix == ".safetensors":
        return load_file(source)
    return torch.load(source, map_location="cpu", weights_only=True)
