"""Device and precision selection."""

import platform

import torch
from torch import nn

from cmst_utils.common.errors import CmstError


def list_devices(setting: str = "auto") -> list[str]:
    """Resolve a `device` setting to devices. `auto` is every GPU, else MPS, else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    fallbacks = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if setting == "auto":
        return gpus or fallbacks[:1]
    if setting == "cuda" and gpus:
        return gpus
    if setting in gpus + fallbacks:
        return [setting]
    raise CmstError(
        f"Device '{setting}' is not available here. "
        f"Set device to auto, or to one of: {', '.join(gpus + fallbacks)}."
    )


def move_to_device[T: nn.Module](network: T, device: str) -> T:
    """Move a network to a device, in the memory format with the fastest convolutions there."""
    memory_format = torch.contiguous_format if device == "mps" else torch.channels_last
    return network.to(device, memory_format=memory_format)  # type: ignore[call-overload]


def get_device_name(device: str) -> str:
    """Return the GPU's model name, or the CPU's architecture."""
    return torch.cuda.get_device_name(device) if device.startswith("cuda") else platform.machine()


def uses_bfloat16(precision: str, device: str) -> bool:
    """Resolve a `precision` setting: `auto` is bfloat16 if the hardware supports it natively."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()
