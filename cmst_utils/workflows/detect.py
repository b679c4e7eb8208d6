"""Running a study's detector on a directory of thermal images."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from cmst_utils.common.errors import CmstError, create_partial_failure_error
from cmst_utils.common.files import read_json
from cmst_utils.common.tables import to_csv
from cmst_utils.data.pixels.stretch import IntensityRange
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.detectors.serialization import SETTINGS_FILE, load_detector
from cmst_utils.workflows.inputs import find_input_images
from cmst_utils.workflows.output_log import OutputLog

COLUMNS = ["file", "class", "confidence", "x1", "y1", "x2", "y2"]


def _find_detector_directory(path: Path) -> Path:
    for directory in (path, path / "detector"):
        settings_path = directory / SETTINGS_FILE
        if settings_path.is_file() and "input" in read_json(settings_path):
            return directory
    raise CmstError(f"{path} contains no detector. Pass a finished run's directory or detector/.")


def _find_input_frames(source: Path, csv_path: Path) -> dict[str, Path]:
    if csv_path.suffix.lower() != ".csv" or csv_path.is_dir():
        raise CmstError(f"CSV must be a .csv file, such as boxes.csv, got {csv_path}.")
    if csv_path.resolve().is_relative_to(source.resolve()):
        raise CmstError(f"Writing to {csv_path} would change {source}. Choose another path.")
    return find_input_images(source)


def _check_replaceable(csv_path: Path, new_content: bytes | None = None) -> None:
    """Reject an existing CSV unless it is an unmodified output, or equal to `new_content`.

    While `new_content` is None, a CSV that has the header and is not in the log is accepted.
    """
    log = OutputLog(csv_path.parent)
    if log.is_replaceable(csv_path.name):
        return
    content = csv_path.read_bytes()
    has_header = content.splitlines()[0] == ",".join(COLUMNS).encode()
    may_be_equal = new_content is None and has_header and not log.has_name(csv_path.name)
    if not may_be_equal and content != new_content:
        raise CmstError(
            f"{csv_path} exists, and is not an unmodified output of cmst detect. "
            "Choose another name, or pass --overwrite."
        )


def write_detections(
    detector: Path,
    source: Path,
    csv_path: Path,
    confidence: float,
    device: str,
    overwrite: bool = False,
) -> tuple[int, int]:
    """Write a row for each box, preprocessing as in training. Return frame and box counts."""
    files = _find_input_frames(source, csv_path)
    if not overwrite:
        _check_replaceable(csv_path)
    model = load_detector(_find_detector_directory(detector), device)
    if stretch := model.preprocessing.stretch:
        intensity_range = stretch if isinstance(stretch, IntensityRange) else "per frame"
        print(f"Intensity range, as in training: {intensity_range}.")
    names = deque[str]()
    failures = []

    def read_images() -> Iterator[np.ndarray]:
        for name, path in tqdm(files.items(), unit="frame", delay=1, disable=None):
            try:
                image = model.preprocessing.read_frame(path)
            except CmstError as error:
                failures.append(str(error))
            else:
                names.append(name)
                yield image

    rows = []
    for detections in detect_objects(model, read_images(), confidence):
        name = names.popleft()
        for *box, score, label in detections.to_rows().tolist():
            rows.append([name, model.class_names[int(label)], round(score, 4), *np.round(box, 1)])
    content = to_csv(pd.DataFrame(rows, columns=COLUMNS)).encode()
    if not overwrite:
        _check_replaceable(csv_path, content)
    OutputLog(csv_path.parent).write(csv_path.name, content)
    if failures:
        raise create_partial_failure_error(failures, len(files), csv_path)
    return len(files), len(rows)
