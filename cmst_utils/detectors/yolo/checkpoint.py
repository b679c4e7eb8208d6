"""Reading the tensors of a `.pt` file without importing or calling anything that it names.

`torch.load(weights_only=True)` rejects the pickled modules that ultralytics saves. Here every
global outside a fixed allowlist resolves to an inert placeholder, which only stores its state.
"""

import pickle
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

import torch
from torch import Tensor

_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _Placeholder:
    """Replaces any class, function or instance, and accepts every operation that pickle applies."""

    state: Any = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "_Placeholder":
        return _Placeholder()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    __setitem__ = append = extend = add = __call__


class _RestrictedUnpickler(pickle.Unpickler):
    """Unpickles a `torch.save` archive: `NAME/data.pkl`, with its storages in `NAME/data/`."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.prefix = PurePosixPath(archive.namelist()[0]).parts[0]
        self.storages: dict[str, Tensor] = {}
        super().__init__(archive.open(f"{self.prefix}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        # Functions and classes are created for each call, so a file cannot modify shared objects.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "__builtin__" | "builtins", "set":
                return set
            case "torch", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda data, offset, size, stride, *_: data.as_strided(size, stride, offset)
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        return type("Placeholder", (_Placeholder,), {})

    def persistent_load(self, identifier: Any) -> Any:
        """Return a storage as a 1-D tensor, or a placeholder if its dtype is not supported."""
        _, dtype, key, *_ = identifier
        if not isinstance(dtype, torch.dtype):
            return _Placeholder()
        if key not in self.storages:
            data = bytearray(self.archive.read(f"{self.prefix}/data/{key}"))
            self.storages[key] = (
                torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
            )
        return self.storages[key]


def _iterate_entries(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the entries of `nn.Module.state_dict`, given a module's placeholder."""
    state = module.state
    transient_names = state.get("_non_persistent_buffers_set")
    for name, value in {**state["_parameters"], **state["_buffers"]}.items():
        if not (isinstance(transient_names, set) and name in transient_names):
            yield prefix + name, value
    for name, child in state["_modules"].items():
        if child is not None:
            yield from _iterate_entries(child, f"{prefix}{name}.")


def _read_model(path: Path) -> Any:
    """Return a checkpoint's `ema` or `model`, or a bare module or state dict."""
    with ZipFile(path) as archive:
        content = _RestrictedUnpickler(archive).load()
    if isinstance(content, dict):
        return content.get("ema") or content.get("model") or content
    return content


def read_model_attributes(path: Path) -> dict[str, Any]:
    """Return the pickled module's attributes, such as `names` and `yaml`."""
    return _read_model(path).state


def read_state_dict(path: Path) -> dict[str, Tensor]:
    content = _read_model(path)
    entries = content.items() if isinstance(content, dict) else _iterate_entries(content)
    return {name: value for name, value in entries if isinstance(value, Tensor)}
