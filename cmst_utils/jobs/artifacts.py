"""Recording the files that a job wrote, and finding those that are missing or corrupt."""

import json
import os
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from cmst_utils.common.files import compute_file_digest
from cmst_utils.common.runtime import CHECKPOINT_FILE, ERROR_FILE, PROGRESS_FILE, RECORD_FILE
from cmst_utils.data.file_index import walk_files

MAX_REHASHED_BYTES = 2**28  # in a larger job, a file with its recorded size and mtime is valid
_BOOKKEEPING_FILES = {CHECKPOINT_FILE, ERROR_FILE, PROGRESS_FILE, RECORD_FILE}
_PNG_END = b"IEND\xaeB`\x82"
_FILES_BY_KIND = {  # for records without a "files" entry
    "describe": ["description.npz"],
    "detector": ["detector.json", "detector.safetensors"],
    "features": ["features.npy"],
    "score": ["detections.npz"],
}


def _list_artifacts(job_directory: Path) -> list[str]:
    names = (Path(path).relative_to(job_directory).as_posix() for path in walk_files(job_directory))
    return [name for name in names if name not in _BOOKKEEPING_FILES]


def describe_artifacts(job_directory: Path) -> dict[str, dict[str, Any]]:
    """Return the "files" entry of a job record."""
    files = {}
    for name in _list_artifacts(job_directory):
        status = (job_directory / name).stat()
        digest = compute_file_digest(job_directory / name)
        files[name] = {"size": status.st_size, "mtime_ns": status.st_mtime_ns, "digest": digest}
    return files


def find_invalid_artifacts(job_directory: Path, record: dict[str, Any]) -> list[str]:
    """Return the names of the job's files that are missing or do not match `record`."""
    if "files" not in record:
        return _find_invalid_unlisted_artifacts(job_directory, record)
    files = record["files"]
    trust_mtime = sum(entry["size"] for entry in files.values()) > MAX_REHASHED_BYTES
    return [
        name
        for name, entry in files.items()
        if not _matches_entry(job_directory / name, entry, trust_mtime)
    ]


def _matches_entry(path: Path, entry: dict[str, Any], trust_mtime: bool) -> bool:
    try:
        status = path.stat()
        if status.st_size != entry["size"]:
            return False
        if trust_mtime and status.st_mtime_ns == entry["mtime_ns"]:
            return True
        return (
            _compute_cached_digest(path, status.st_mtime_ns, status.st_ctime_ns) == entry["digest"]
        )
    except FileNotFoundError:
        return False


@cache
def _compute_cached_digest(path: Path, *timestamps: int) -> str:
    """Hash each version of a file once. `timestamps` only key the cache."""
    return compute_file_digest(path)


def _find_invalid_unlisted_artifacts(job_directory: Path, record: dict[str, Any]) -> list[str]:
    """Without digests, require the files that the job's kind writes, and check their formats."""
    names = _list_artifacts(job_directory)
    kind = record["inputs"]["kind"].partition("-")[0]
    required_names = _FILES_BY_KIND.get(kind, [])
    if kind == "export":
        required_names = record["result"]
    elif kind == "render" and len(names) < record["result"]["images"]:
        return ["images"]
    elif kind == "fit" and names:
        header = job_directory / "stylizer.json"
        has_weights = is_complete_file(header) and json.loads(header.read_bytes())["has_weights"]
        required_names = [header.name, "weights.safetensors"] if has_weights else [header.name]
    return [
        name for name in {*names, *required_names} if not is_complete_file(job_directory / name)
    ]


def is_complete_file(path: Path) -> bool:
    """Whether a file exists and, if its format shows truncation, is not truncated."""
    try:
        match path.suffix:
            case ".json":
                json.loads(path.read_bytes())
            case ".npy":
                np.load(path, mmap_mode="r")
            case ".npz" | ".pt":
                return zipfile.is_zipfile(path)
            case ".onnx":
                import onnx

                return bool(onnx.load(path).metadata_props)  # serialized after the graph
            case ".png":
                with path.open("rb") as file:
                    file.seek(-len(_PNG_END), os.SEEK_END)
                    return file.read() == _PNG_END
            case ".safetensors":
                safe_open(path, "numpy")
    except ImportError:
        raise
    except Exception:  # each parser has its own error types
        return False
    return path.is_file()
