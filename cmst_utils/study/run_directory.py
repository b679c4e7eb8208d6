"""The run directory: initializing it, recording its provenance, and replacing its outputs."""

import platform
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import (
    atomic_path,
    check_format_version,
    compute_file_digest,
    read_json_or_default,
    write_json,
    write_text,
)
from cmst_utils.data.preparation.cache import check_no_overlap
from cmst_utils.jobs.artifacts import is_complete_file
from cmst_utils.params.load import PARAMS_BACKUP_FILE, PARAMS_FILE, PROVENANCE_FILE
from cmst_utils.params.study import Params
from cmst_utils.study.dataset_identity import check_same_dataset, describe_dataset, has_same_paths

if TYPE_CHECKING:
    from cmst_utils.data.preparation.prepare import PreparedData

RUN_FORMAT = 1
LIBRARIES = (
    "cmst",
    "torch",
    "torchvision",
    "timm",
    "ultralytics-opencv-headless",
    "pycocotools",
    "numpy",
    "opencv-python-headless",
)


def read_provenance(directory: Path) -> dict[str, Any]:
    """Return the run's provenance, or an empty dict if the file is missing or corrupt."""
    path = directory / PROVENANCE_FILE
    if provenance := read_json_or_default(path, dict[str, Any]()):
        check_format_version(provenance.get("cmst_run_format"), RUN_FORMAT, path)
    return provenance


def initialize_run_directory(params: Params) -> None:
    """Mark `out_dir` as a run directory, unless it contains other files or overlaps a dataset."""
    directory = params.out_dir
    datasets = chain([params.thermal], params.cameras.values(), *params.fit_on.values())
    sources = [path for dataset in datasets for path in dataset.paths]
    sources += [*(params.color.path or []), *params.stylized_folders.values()]
    check_no_overlap(directory / "data", sources)
    provenance = read_provenance(directory)
    if provenance or _has_run_files(directory):
        check_same_dataset(params, provenance.get("dataset"))
    elif directory.is_file() or any(map(_is_unrelated_file, directory.glob("[!.]*"))):
        raise CmstError(
            f"{directory} contains something other than a cmst run. Set out_dir to a new directory."
        )
    if provenance:
        return
    try:
        write_json(directory / PROVENANCE_FILE, {"cmst_run_format": RUN_FORMAT})
    except OSError as error:
        raise CmstError(f"Cannot write to {directory} ({error}). Set another out_dir.") from error


def _has_run_files(directory: Path) -> bool:
    """Recognize a run by files other than its provenance, which may be corrupt."""
    markers = (PARAMS_BACKUP_FILE, "data/thermal/train.txt", "data/.lock", "jobs/*/job.json")
    has_metadata = any((directory / name).exists() for name in (PARAMS_FILE, PROVENANCE_FILE))
    return has_metadata and any(any(directory.glob(pattern)) for pattern in markers)


def _is_unrelated_file(path: Path) -> bool:
    """Notebooks are exempt, since papermill writes its output before any cell runs."""
    is_empty_provenance = path.name == PROVENANCE_FILE and path.stat().st_size == 0
    return not (path.suffix == ".ipynb" or path.name == "notebooks" or is_empty_provenance)


def save_params(params: Params) -> Path:
    path = params.out_dir / PARAMS_FILE
    values = params.model_dump(mode="json")
    ordered_values = dict(sorted(values.items(), key=lambda item: isinstance(item[1], dict)))
    text = yaml.safe_dump(ordered_values, sort_keys=False, allow_unicode=True)
    write_text(path, text)
    write_text(path.with_name(PARAMS_BACKUP_FILE), text)
    return path


def save_provenance(params: Params, data: "PreparedData", devices: list[str]) -> None:
    splits = {**vars(data.thermal), "color": data.color}
    data_hashes = {name: frames.fingerprint for name, frames in splits.items()}
    previous = read_provenance(params.out_dir)
    dataset = previous.get("dataset")
    if not (dataset and previous["data_hashes"] == data_hashes and has_same_paths(dataset, params)):
        dataset = describe_dataset(params)
    provenance = {
        "cmst_run_format": RUN_FORMAT,
        "commit": _get_commit(),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "devices": devices,
        "versions": {name: version(name) for name in LIBRARIES},
        "data_hashes": data_hashes,
        "dataset": dataset | {"name": params.name},
    }
    write_json(params.out_dir / PROVENANCE_FILE, provenance)


def _get_commit() -> str | None:
    """Return the Git commit, or None if the package does not run from a checkout."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty"]
            return subprocess.check_output(command, cwd=root, text=True).strip()
    return None


def get_detection_table_path(directory: Path) -> Path:
    path = directory / "results" / "detection.csv"
    if not path.is_file():
        raise CmstError(f"other_runs names {directory}, which has no {path.name}. Finish that run.")
    read_provenance(directory)  # checks the format version
    return path


def copy_artifacts(source: Path, destination: Path, names: Sequence[str]) -> None:
    """Copy a job's files to `destination`. The last of `names` marks the copy as complete.

    The previous files are replaced only after all new files have been copied.
    """
    marker_name = names[-1]
    if not (source / marker_name).exists():
        return
    _back_up_if_edited(destination / marker_name, source)
    with ExitStack() as stack:
        for name in reversed(names):  # the stack renames them in the order of `names`
            if (source / name).exists():
                shutil.copyfile(source / name, stack.enter_context(atomic_path(destination / name)))
        for name in reversed(names):
            if name == marker_name or not (source / name).exists():
                (destination / name).unlink(missing_ok=True)


def _back_up_if_edited(path: Path, job_directory: Path) -> None:
    """Back up the JSON file at `path` if it is valid and no job of this kind wrote it."""
    if not is_complete_file(path):
        return
    content_digest = compute_file_digest(path)
    kind = job_directory.name.rpartition("-")[0]
    originals = [job_directory / path.name, *job_directory.parent.glob(f"{kind}-*/{path.name}")]
    if content_digest not in map(compute_file_digest, originals):
        shutil.copyfile(path, path.with_stem(f"{path.stem}-edited-{content_digest}"))


def _get_manifest_path(run_directory: Path, notebook: str) -> Path:
    return run_directory / "jobs" / f"outputs-{notebook}.json"


def _read_names(manifest_path: Path) -> set[str]:
    return set(read_json_or_default(manifest_path, []))


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever the file is written."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.is_file() else None


class NotebookOutputs:
    """Lists the files that one notebook writes, with those of its earlier executions."""

    def __init__(self, directory: Path, notebook: str) -> None:
        self.directory = directory
        self.manifest_path = _get_manifest_path(directory, notebook)
        self.names = _read_names(self.manifest_path)
        write_json(self.manifest_path, sorted(self.names))

    def register_path(self, name: str) -> Path:
        self.names.add(name)
        write_json(self.manifest_path, sorted(self.names))
        return self.directory / name


@contextmanager
def remove_stale_outputs(run_directory: Path, notebook: str) -> Iterator[None]:
    """Wrap a notebook's execution. If it succeeds, remove its outputs that it did not rewrite."""
    manifest_path = _get_manifest_path(run_directory, notebook)
    manifest_version = _get_file_version(manifest_path)
    versions = {n: _get_file_version(run_directory / n) for n in _read_names(manifest_path)}
    yield
    if _get_file_version(manifest_path) == manifest_version:
        return  # the notebook does not use this manifest
    stale_names = {n for n in versions if _get_file_version(run_directory / n) == versions[n]}
    other_manifests = set(manifest_path.parent.glob("outputs-*.json")) - {manifest_path}
    for name in stale_names.difference(*map(_read_names, other_manifests)):
        if (run_directory / name).resolve().is_relative_to(run_directory):
            (run_directory / name).unlink(missing_ok=True)
    write_json(manifest_path, sorted(_read_names(manifest_path) - stale_names))
