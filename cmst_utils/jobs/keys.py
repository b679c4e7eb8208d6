"""Serializing a job's arguments to the JSON that its key hashes.

A key changes only when the result can. Paths are excluded, and so is any field that has its
default value, unless format version 1 hashed it. A new setting's default must therefore reproduce
the earlier result; if it does not, increment the job's version.
"""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_file_digest, read_json

_FORMAT_1_FIELDS = read_json(Path(__file__).with_name("format_1_fields.json"))  # by class name
_STORED_ARGUMENT_NAMES = {"real_frames": "real", "color_frames": "photos"}
_UNKEYED_ARGUMENTS = {"preprocessing"}  # saved as metadata; the frames' digests cover its effect


def serialize_job_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _STORED_ARGUMENT_NAMES.get(name, name): serialize_job_argument(value)
        for name, value in arguments.items()
        if name not in _UNKEYED_ARGUMENTS
    }


def serialize_job_argument(value: Any) -> Any:
    if hasattr(value, "fingerprint"):
        return value.fingerprint
    if isinstance(value, BaseModel) or is_dataclass(value):
        value = {name: getattr(value, name) for name in select_keyed_fields(value)}
    if isinstance(value, Mapping):
        return {str(key): serialize_job_argument(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_job_argument(item) for item in value]
    if isinstance(value, Path):
        if not value.exists():
            raise CmstError(f"{value} does not exist. Correct the path in the params.")
        if value.is_dir():
            return serialize_job_argument(sorted(value.glob("[!.]*")))
        return compute_file_digest(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)  # 100 and 100.0 are the same setting
    return value


def select_keyed_fields(value: Any) -> list[str]:
    """Return the fields of a settings model or dataclass that a key includes."""
    class_names = [cls.__name__ for cls in type(value).__mro__]
    required = {field for name in class_names for field in _FORMAT_1_FIELDS.get(name, ())}
    if isinstance(value, BaseModel):
        model_fields = type(value).model_fields.items()
        defaults = {name: f.get_default(call_default_factory=True) for name, f in model_fields}
    else:
        defaults = {
            f.name: f.default if f.default_factory is MISSING else f.default_factory()
            for f in fields(value)
        }
    return [
        name
        for name, default in defaults.items()
        if name in required or not _is_equal(getattr(value, name), default)
    ]


def _is_equal(value: Any, default: Any) -> bool:
    return getattr(value, "fingerprint", value) == getattr(default, "fingerprint", default)
