"""Recording a run's thermal dataset, and recognizing it at another path."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_digest, compute_file_digest, read_json
from cmst_utils.data.file_index import FileIndex, get_dataset_root
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.pixels.stretch import IntensityRange
from cmst_utils.data.readers import read_raw_dataset
from cmst_utils.data.thermal import read_thermal
from cmst_utils.params.datasets import ThermalSettings
from cmst_utils.params.load import PARAMS_FILE
from cmst_utils.params.study import Params
from cmst_utils.params.text import read_params_file

SAMPLE_SIZE = 16  # frames per path
MAX_MEAN_DIFFERENCE = 2  # 8-bit intensities, between a prepared frame and its source


def _sample_evenly[T](items: list[T]) -> list[T]:
    return items[:: 1 + len(items) // (SAMPLE_SIZE + 1)]


def _list_frame_files(path: Path, settings: ThermalSettings) -> list[Path]:
    try:
        paths = {record.path for record in read_raw_dataset(path, settings).records}
    except CmstError:  # data preparation reports invalid labels
        paths = set(FileIndex(path).images)
    return sorted(filter(Path.is_file, paths))


def _hash_paths(settings: ThermalSettings) -> list[str]:
    """The provenance stores paths as digests, so that it can be shared."""
    return [compute_digest(str(path)) for path in settings.paths]


def describe_dataset(params: Params) -> dict[str, Any]:
    """For each thermal path, return the sizes and digests of a sample of its frame files."""
    sources = []
    for path, path_digest in zip(params.thermal.paths, _hash_paths(params.thermal), strict=True):
        files = _sample_evenly(_list_frame_files(path, params.thermal))
        sample = [[file.stat().st_size, compute_file_digest(file)] for file in files]
        sources.append({"path_digest": path_digest, "sample": sample})
    return {"name": params.name, "download": params.thermal.download, "sources": sources}


def has_same_paths(dataset: dict[str, Any], params: Params) -> bool:
    return [source["path_digest"] for source in dataset["sources"]] == _hash_paths(params.thermal)


def _contains_source(settings: ThermalSettings, source: dict[str, Any]) -> bool:
    """Whether `settings.paths` include the source's path, or most of its sampled frames."""
    if source["path_digest"] in _hash_paths(settings):
        return True
    files_by_size = defaultdict(list)
    for path in settings.paths:
        for file in _list_frame_files(path, settings):
            files_by_size[file.stat().st_size].append(file)
    sizes = {size for size, _ in source["sample"]}
    digests = {compute_file_digest(file) for size in sizes for file in files_by_size[size]}
    match_count = sum(sampled_digest in digests for _, sampled_digest in source["sample"])
    return 2 * match_count > len(source["sample"])


def _matches_description(settings: ThermalSettings, dataset: dict[str, Any]) -> bool:
    """Paths may be moved or added. All but the first may be removed, if none is added with it."""
    sources = dataset["sources"]
    if not sources or not settings.paths:
        return not sources and not settings.paths
    if settings.download and not settings.paths[0].exists():
        return settings.download == dataset["download"]
    matches = [_contains_source(settings, source) for source in sources]
    return all(matches) or (matches[0] and sum(matches) >= len(settings.paths))


def _matches_prepared_frames(settings: ThermalSettings, run_directory: Path) -> bool:
    """Whether most of a sample of the run's training frames decode from `settings.paths`."""
    roots = [get_dataset_root(path) for path in settings.paths]
    directory = run_directory / "data" / "thermal"
    try:
        annotations = read_json(directory / "train.json")
    except CmstError:
        return False
    bounds = annotations["info"]["stretch"] or {}
    intensity_range = IntensityRange(bounds["low"], bounds["high"]) if "low" in bounds else None

    def matches_frame(entry: dict[str, Any], root: Path) -> bool:
        source = root / entry["source_file"]
        if not source.is_file():  # frames of a clip are named CLIP#INDEX
            return (root / entry["source_file"].rpartition("#")[0]).is_file()
        with suppress(CmstError):
            actual = read_thermal(source, intensity_range, settings)
            expected = read_gray(directory / entry["file_name"])
            if actual.shape == expected.shape:
                return cv2.absdiff(actual, expected).mean() <= MAX_MEAN_DIFFERENCE
        return False

    entries = _sample_evenly(annotations["images"])
    match_count = sum(any(matches_frame(entry, root) for root in roots) for entry in entries)
    return 2 * match_count > len(entries)


def _matches_undescribed_run(settings: ThermalSettings, run_directory: Path) -> bool:
    """Use the run's params and prepared frames, where its provenance describes no dataset."""
    if not any((run_directory / name).exists() for name in ("results", "stylizers", "detector")):
        return True
    with suppress(CmstError, OSError, LookupError, TypeError):
        stored_path = read_params_file(run_directory / PARAMS_FILE)["thermal"]["path"]
        if stored_path is None:
            return not settings.paths
        if Path(stored_path[0] if isinstance(stored_path, list) else stored_path) in settings.paths:
            return True
    if not settings.paths:
        return (run_directory / "data" / "scenes").is_dir()
    return _matches_prepared_frames(settings, run_directory)


def check_same_dataset(params: Params, dataset: dict[str, Any] | None) -> None:
    """Raise if the run in `out_dir`, whose description is `dataset`, has another dataset."""
    directory = params.out_dir
    if dataset is None:
        is_allowed = _matches_undescribed_run(params.thermal, directory)
    else:
        # With another name, out_dir is not the default. With no job, there is no trained result.
        is_reused = dataset["name"] != params.name and not any(directory.glob("jobs/*/job.json"))
        is_allowed = is_reused or _matches_description(params.thermal, dataset)
    if not is_allowed:
        requested = ", ".join(map(str, params.thermal.paths)) or "generated scenes"
        raise CmstError(
            f"{directory} contains the run of a different thermal dataset than {requested}. "
            "Set out_dir (--out) to another directory, or delete that run to replace it."
        )
