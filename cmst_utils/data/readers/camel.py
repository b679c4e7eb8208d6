"""CAMEL: one label file and one directory of frames for each video."""

import re
from collections import defaultdict
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex, normalize_name
from cmst_utils.data.readers import parsing
from cmst_utils.data.readers.pairing import find_last_kind
from cmst_utils.data.records import Box, RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import SourceSettings, ThermalSettings

CLASS_NAMES = {1: "person", 2: "bicycle", 3: "car", 18: "dog"}
_LABEL_FILE = re.compile(r"seq[-_ ]?(\d+)[-_ ]ir\.txt")
_SEQUENCE = re.compile(r"seq(?:uence)?[-_ ]?(\d+)")

Frames = dict[int, Path]  # by frame number


def parse_rows(text: str) -> dict[int | None, list[Box]]:
    """Parse `frame track class x y w h` rows. Rows with an invalid frame number are under None."""
    boxes: dict[int | None, list[Box]] = defaultdict(list)
    for values in filter(None, map(parsing.parse_row, text.splitlines())):
        box = Box("", parsing.INVALID_CORNERS)
        if len(values) >= 7 and values[2].is_integer():
            name = CLASS_NAMES.get(int(values[2]), f"class {values[2]:g}")
            box = Box(name, parsing.parse_xywh(values[3:7]))
        boxes[int(values[0]) if values[0].is_integer() else None].append(box)
    return dict(boxes)


def _find_label_files(file_index: FileIndex) -> dict[Path, int]:
    """Return the sequence number of each label file."""
    files = file_index.find_by_suffix(".txt")
    matches = {file: _LABEL_FILE.fullmatch(normalize_name(file.name)) for file in files}
    return {file: int(match[1]) for file, match in matches.items() if match}


def matches_layout(file_index: FileIndex) -> bool:
    return bool(_find_label_files(file_index))


def _find_frames(
    file_index: FileIndex, frames_by_directory: dict[Path, Frames], file: Path, sequence: int
) -> tuple[Frames, Frames]:
    """Return the thermal and visible frames in directories numbered `sequence` or beside `file`."""
    by_kind: dict[str | None, list[Path]] = defaultdict(list)
    for directory in frames_by_directory:
        numbers = _SEQUENCE.findall(file_index.format_path(directory))
        if int(numbers[-1]) == sequence if numbers else directory.is_relative_to(file.parent):
            by_kind[find_last_kind(file_index.get_parts(directory))].append(directory)
    thermal = by_kind["thermal"] or by_kind[None]
    visible = by_kind["visible"]
    if len(thermal) != 1:
        names = " and ".join(map(str, thermal)) or "none"
        raise CmstError(
            f"{file} requires one directory of thermal frames, got {names}. Extract that video's "
            "frames into a directory named IR beside it, or remove the label file."
        )
    return frames_by_directory[thermal[0]], frames_by_directory[visible[0]] if visible else {}


def read_dataset(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    frame_step = (settings.frame_step if isinstance(settings, ThermalSettings) else None) or 1
    frames_by_directory: dict[Path, Frames] = defaultdict(dict)
    for image in file_index.images:
        if image.stem.isdecimal():
            frames_by_directory[image.parent][int(image.stem)] = image
    records = []
    warnings = WarningCounter()
    for file, sequence in _find_label_files(file_index).items():
        thermal, visible = _find_frames(file_index, frames_by_directory, file, sequence)
        boxes = parse_rows(parsing.read_text(file))
        for missing in (frame for frame in boxes for _ in boxes[frame] if frame not in thermal):
            warnings.add("Label rows dropped because of a missing frame", f"{file.name}, {missing}")
        split = parsing.get_directory_split(file_index, file)
        for frame in sorted(thermal)[::frame_step]:
            record = Record(thermal[frame], boxes.get(frame, []), split, f"Seq{sequence}")
            record.visible = visible.get(frame)
            record.label_file = file
            records.append(record)
    return RawDataset(records, notes=warnings.format_notes())
