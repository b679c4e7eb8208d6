"""Rebuilding a prepared directory when its settings, sources or contents change."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from cmst_utils.common import files
from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import get_dataset_root, hash_file_metadata

MANIFEST_FILE = "manifest.json"
_OUTPUT_DIRECTORIES = ("thermal", "color", "scenes")

# Writes the directory, and returns its metadata and every source file that it read.
Build = Callable[[], tuple[dict[str, Any], Iterable[Path]]]


def check_no_overlap(directory: Path, sources: Iterable[Path]) -> None:
    """Raise if `directory` is inside a dataset, or one of its outputs contains a dataset."""
    for source in sources:
        root = get_dataset_root(source) if source.exists() else source
        outputs = (directory / name for name in _OUTPUT_DIRECTORIES)
        if directory.is_relative_to(root) or any(map(root.is_relative_to, outputs)):
            raise CmstError(
                f"The prepared data directory {directory} overlaps the dataset {root}. "
                "Datasets are never written to: set out_dir to a directory outside them."
            )


@cache
def _compute_code_digest() -> str:
    """Hash the source of `cmst_utils.data`, so that an upgrade invalidates prepared data."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return files.compute_digest([files.compute_file_digest(path) for path in paths])


def rebuild_if_stale(
    directory: Path, settings: Any, sources: Sequence[Path], build: Build
) -> dict[str, Any]:
    """Call `build` unless `directory` is up to date, and return the build's metadata."""
    roots = [get_dataset_root(source) for source in sources]
    outputs = [directory / name for name in _OUTPUT_DIRECTORIES]
    key = files.compute_digest([_compute_code_digest(), settings, hash_file_metadata(roots)])
    manifest = files.read_json_or_default(directory / MANIFEST_FILE, dict[str, Any]())
    has_same_key = manifest.get("key") == key
    if has_same_key and manifest["state"] == hash_file_metadata([*outputs, *manifest["outside"]]):
        return manifest["facts"]
    (directory / MANIFEST_FILE).unlink(missing_ok=True)
    metadata, inputs = build()
    prefixes = tuple(f"{root}{os.sep}" for root in (*roots, *outputs))
    external_paths = sorted({name for name in map(str, inputs) if not name.startswith(prefixes)})
    state = hash_file_metadata([*outputs, *external_paths])
    manifest = {"key": key, "state": state, "outside": external_paths, "facts": metadata}
    files.write_json(directory / MANIFEST_FILE, manifest)
    return metadata
