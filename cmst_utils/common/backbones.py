"""Pretrained feature extractors, from timm and the Hugging Face Hub."""

import logging
from typing import Any

from cmst_utils.common.errors import CmstError

MAX_HUB_TIMEOUT = 86_400  # seconds


def limit_hub_timeout() -> None:
    """Cap HF_HUB_ETAG_TIMEOUT: above 2**31 ms, the Hub's HTTP client raises OverflowError."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT)


def create_feature_extractor(name: str, pretrained: bool) -> Any:
    """Build a network that returns its feature maps, downloading its weights if `pretrained`."""
    import timm

    limit_hub_timeout()
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the unused classifier
    if not timm.is_model(name):
        raise CmstError(f"timm has no network named '{name}'. See timm.list_models() for names.")
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True)
    except (OSError, RuntimeError) as error:
        raise CmstError(
            f"Cannot load the weights of '{name}' ({error}). Run once with access to the Hugging "
            "Face Hub, or set `pretrained` to false in the params group that names this network."
        ) from error
