"""Atomic writes, versioned JSON and content hashes."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cmst_utils.common.errors import CmstError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{compute_digest(path.name)}.{os.getpid()}.partial{path.suffix}")
    try:
        yield temp_path
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temp_path:
        temp_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CmstError(f"Cannot read {path} as JSON: {error}") from error


def read_json_or_default[T](path: Path, default: T) -> T:
    """Read a JSON file. Return `default` if it is missing, corrupt or of another type."""
    try:
        value = read_json(path)
    except CmstError:
        return default
    return value if isinstance(value, type(default)) else default


def check_format_version(version: object, supported: int, path: Path) -> None:
    """Raise CmstError unless the format `version` of `path` is the `supported` one."""
    if version != supported:
        raise CmstError(
            f"{path} has format version {version!r}, but this release reads version {supported}. "
            "Upgrade cmst, or check that cmst wrote the file."
        )


def compute_digest(value: Any) -> str:
    """Hash bytes, or a JSON-serializable value, to 16 hexadecimal digits."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Hash a file's contents; equal to `compute_digest(path.read_bytes())`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
