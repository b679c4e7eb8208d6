"""`cmst train`: from frames with some, all or no labels to a saved detector and its report."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import loky
import torch
from filelock import FileLock, Timeout
from tqdm import tqdm

from cmst_utils.adaptation.self_training import adapt_detector
from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_digest, read_json_or_default, write_json
from cmst_utils.common.runtime import CHECKPOINT_FILE, RuntimeContext
from cmst_utils.data.file_index import get_dataset_root, hash_file_metadata
from cmst_utils.data.preparation.cache import check_no_overlap
from cmst_utils.data.preparation.training_data import prepare_training_data
from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.serialization import WEIGHTS_FILE, save_detector
from cmst_utils.params.adaptation import TrainingParams
from cmst_utils.workflows.train_report import format_summary, write_report

TRAINING_FORMAT = 1
MARKER_FILE = "training.json"
MAX_LOADER_THREADS = 8
LOG_INTERVAL_SECONDS = 60  # between progress lines, where stderr is not a terminal


def run_training(
    params: TrainingParams, output_directory: Path, device: str = "cpu", overwrite: bool = False
) -> list[str]:
    """Train or resume, write `detector/` and `report.html`, and return the report's summary."""
    with _open_output_directory(output_directory, params, overwrite):
        data = prepare_training_data(params, output_directory / "data")
        print(*data.notes, sep="\n", flush=True)
        core_count = loky.cpu_count()
        torch.set_num_threads(core_count)
        if device.startswith("cuda"):
            torch.cuda.set_device(device)
        loader_threads = 0 if device == "cpu" else min(core_count, MAX_LOADER_THREADS)
        context = RuntimeContext(output_directory / "stages", device, loader_threads)
        result = adapt_detector(data, params.adaptation, context, params.seed, _ProgressPrinter())
        if sys.stderr.isatty():
            print(file=sys.stderr)
        _replace_detector(result.detector, output_directory / "detector")
        summary = format_summary(data, result)
        write_report(output_directory / "report.html", data, result, summary)
    return summary


@contextmanager
def _open_output_directory(
    directory: Path, params: TrainingParams, overwrite: bool
) -> Iterator[None]:
    """Lock `directory`. Work from other inputs is discarded only if `overwrite` is set."""
    sources = [*params.thermal.paths, *(params.color.path or [])]
    roots = [get_dataset_root(source) for source in sources]
    check_no_overlap(directory.resolve() / "data", sources)
    marker_path = directory / MARKER_FILE
    if directory.is_file() or (not marker_path.exists() and any(directory.glob("[!.]*"))):
        raise CmstError(f"{directory} is not an output of cmst train. Choose a new or empty --out.")
    if Path(model := params.adaptation.model).expanduser().exists():
        roots.append(Path(model).expanduser().resolve())
    values = params.model_dump(mode="json", exclude_defaults=True)
    key = compute_digest([values, hash_file_metadata(roots)])
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise CmstError(f"Another cmst train is using {directory}.") from None
    with lock:
        if read_json_or_default(marker_path, {"key": None}).get("key") != key:
            has_weights = any(directory.rglob(WEIGHTS_FILE)) or any(
                directory.rglob(CHECKPOINT_FILE)
            )
            if has_weights and not overwrite:
                raise CmstError(
                    f"{directory} holds training from other files or settings. "
                    "Choose another --out, or pass --overwrite to replace it."
                )
            shutil.rmtree(directory / "stages", ignore_errors=True)
            write_json(marker_path, {"format": TRAINING_FORMAT, "key": key, "params": values})
        yield


def _replace_detector(detector: Detector, directory: Path) -> None:
    """Save `detector`, also for ultralytics and as ONNX if it is a YOLO model."""
    if detector.family == "yolo":
        from cmst_utils.detectors.yolo.export import export_detector

        export_detector(detector, directory)
        return
    save_detector(detector, directory)
    for name in ("detector.pt", "detector.onnx"):  # exports of a replaced detector
        (directory / name).unlink(missing_ok=True)


class _ProgressPrinter:
    def __init__(self) -> None:
        self.stage = ""
        self.last_time = 0.0

    def __call__(self, stage: str, fraction: float, seconds_left: float) -> None:
        is_terminal = sys.stderr.isatty()
        interval = 0.5 if is_terminal else LOG_INTERVAL_SECONDS
        if stage != self.stage or time.monotonic() - self.last_time >= interval:
            self.stage = stage
            self.last_time = time.monotonic()
            text = (
                f"{stage.replace('_', ' ').capitalize()}: {fraction:.0%}, "
                f"up to {tqdm.format_interval(seconds_left)} left in all"
            )
            print(
                f"\r{text}\033[K" if is_terminal else f"{text}\n",
                end="",
                file=sys.stderr,
                flush=True,
            )
