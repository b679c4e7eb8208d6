"""KAIST multispectral, with its labels as XML, bbGt text or JSON."""

import re
from collections import defaultdict
from pathlib import Path

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.data.file_index import FileIndex, normalize_name
from cmst_utils.data.readers import coco, parsing, voc
from cmst_utils.data.records import Box, RawDataset, Record, WarningCounter, convert_xywh_to_xyxy
from cmst_utils.params.datasets import SourceSettings, ThermalSettings

Key = tuple[str, str, str]  # set, video and frame numbers
Labels = dict[Key, tuple[Path, list[Box] | None]]  # the file, and its boxes if already read

_FRAME_PATH = re.compile(r"set(\d\d)[/_\\]v(\d{3})[/_\\](?:(lwir|visible)[/_\\])?i(\d{5})")
_FIRST_TEST_SET = "06"
_SPLIT_LIST_NAMES = {"train": "train-all-02.txt", "test": "test-all-20.txt"}
_REVISION_MARKERS = ("sanitized", "improved", ".json")


def parse_bbgt(text: str) -> list[Box]:
    """Parse rows of label, xywh, occlusion, visible xywh, ignore flag and angle."""
    boxes = []
    for row in map(parsing.split_fields, text.splitlines()):
        if row and not row[0].startswith("%"):
            values = list(map(parsing.parse_number, row[1:]))
            corners = parsing.parse_xywh(values[:4])
            occluded = any(value >= voc.HEAVY_OCCLUSION for value in values[4:5])
            boxes.append(Box(row[0], corners, ignore=values[9:10] == [1], occluded=occluded))
    return boxes


def _get_key(match: re.Match[str]) -> Key:
    return match[1], match[2], match[4]


def _get_split(key: Key) -> str:
    return "train" if key[0] < _FIRST_TEST_SET else "test"


def _find_frames(file_index: FileIndex, camera: str) -> dict[Key, Path]:
    matches = ((_FRAME_PATH.search(normalize_name(i.as_posix())), i) for i in file_index.images)
    return {_get_key(match): image for match, image in matches if match and match[3] == camera}


def matches_layout(file_index: FileIndex) -> bool:
    has_frames = "lwir" in file_index.directory_names and bool(_find_frames(file_index, "lwir"))
    return has_frames and bool(_find_label_sets(file_index, WarningCounter()))


def _read_json(file: Path, warnings: WarningCounter) -> Labels:
    content = parsing.read_label_json(file)
    try:
        names = {entry["id"]: str(entry["name"]) for entry in content["categories"]}
        boxes = defaultdict(list)
        for row in content["annotations"]:
            occluded = parsing.parse_number(row.get("occlusion")) >= voc.HEAVY_OCCLUSION
            corners = convert_xywh_to_xyxy(*map(parsing.parse_number, row["bbox"]))
            name = names.get(row["category_id"], "")
            boxes[row["image_id"]].append(Box(name, corners, bool(row.get("ignore")), (), occluded))
        labels: Labels = {}
        for row in content["images"]:
            if not (match := _FRAME_PATH.search(normalize_name(row["im_name"]))):
                raise CmstError(f"im_name '{row['im_name']}' in {file} is not a KAIST frame.")
            labels[_get_key(match)] = file, boxes.pop(row["id"], [])
        for image_id in (image_id for image_id, orphans in boxes.items() for _ in orphans):
            warnings.add(coco.ORPHAN_WARNING, f"image_id {image_id} in {file.name}")
        return labels
    except (KeyError, TypeError, AttributeError) as error:
        raise CmstError(f"{file} is not KAIST JSON ({error!r}). Download it again.") from error


def _find_label_sets(file_index: FileIndex, warnings: WarningCounter) -> dict[str, Labels]:
    """Return each version of the thermal labels, by the path of its directory or file."""
    label_sets: dict[str, Labels] = defaultdict(dict)
    for file in file_index.find_by_suffix(".xml", ".txt"):
        name = file_index.format_path(file)
        if (match := _FRAME_PATH.search(name)) and "visible" not in re.split("[/_]", name):
            label_sets[name[: match.start()].strip("/")][_get_key(match)] = file, None
    for file in file_index.find_by_suffix(".json"):
        if '"im_name"' in parsing.read_text(file, parsing.MAX_JSON_BYTES):
            label_sets[file_index.format_path(file)] = _read_json(file, warnings)
    selected_file = file_index.selected_file
    if selected_file and file_index.format_path(selected_file) not in label_sets:
        return {}  # the selected file is in another format
    return label_sets


def _defines_frame_list(labels: Labels) -> bool:
    """The sanitized and improved labels are flat directories, with one file per frame to use."""
    return not any(re.fullmatch(r"i\d{5}", normalize_name(f.stem)) for f, _ in labels.values())


def _is_requested(name: str, requested: str | None) -> bool:
    return requested is not None and normalize_name(requested) in (name, *name.split("/"))


def _select_label_set(label_sets: dict[str, Labels], requested: str | None) -> str:
    """Return the name of the `requested` label set, or else of the most revised one."""

    def get_priority(name: str) -> tuple[int, ...]:
        labels = label_sets[name]
        is_revised = any(marker in name for marker in _REVISION_MARKERS)
        preferences = _is_requested(name, requested), is_revised, _defines_frame_list(labels)
        return *preferences, len(labels), not name.endswith(".json")

    return max(sorted(label_sets), key=get_priority)


def _list_frames(file_index: FileIndex, split: str, set_name: str, labels: Labels) -> list[Key]:
    """Return the frames in the split's list file, or else those in `labels`."""
    files = file_index.find_by_name(_SPLIT_LIST_NAMES[split])
    lines = parsing.read_lines(files[0]) if files and not _defines_frame_list(labels) else []
    matches = (_FRAME_PATH.search(normalize_name(line)) for line in lines)
    keys = [_get_key(match) for match in matches if match]
    if "sanitized" in set_name:  # frames without a label file were filtered out
        keys = [key for key in keys if key in labels]
    return keys or list(labels)


def _label_record(record: Record, file: Path, boxes: list[Box] | None) -> None:
    if boxes is None and file.suffix.lower() == ".xml":
        voc.read_labels(record, file)
        boxes = record.boxes
    elif boxes is None:
        boxes = parse_bbgt(parsing.read_text(file))
    record.label_file = file
    record.label_size = None  # some files declare 640x480 for 640x512
    # Groups, cyclists and uncertain persons are ignore regions, regardless of their flag.
    record.boxes = [
        box._replace(ignore=box.ignore or normalize_name(box.name) != "person") for box in boxes
    ]


def read_dataset(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    thermal = _find_frames(file_index, "lwir")
    visible = _find_frames(file_index, "visible")
    warnings = WarningCounter()
    label_sets = _find_label_sets(file_index, warnings)
    requested = settings.labels if isinstance(settings, ThermalSettings) else None
    if requested and not any(_is_requested(name, requested) for name in label_sets):
        suggestion = format_suggestion(requested, label_sets)
        raise CmstError(f"thermal.labels '{requested}' is not in {file_index.root}. {suggestion}")
    if file_index.selected_file and not requested:
        requested = file_index.format_path(file_index.selected_file)
    dataset = RawDataset([], notes=warnings.format_notes())
    for split in _SPLIT_LIST_NAMES:
        candidates: dict[str, Labels] = {}
        for name, labels in label_sets.items():
            if split_labels := {key: labels[key] for key in labels if _get_split(key) == split}:
                candidates[name] = split_labels
        if not candidates or split not in map(_get_split, thermal):
            continue
        set_name = _select_label_set(candidates, requested)
        labels = candidates.pop(set_name)
        dataset.notes.append(f"The {split} labels are '{set_name or '.'}'.")
        if alternatives := ", ".join(f"'{name or '.'}'" for name in candidates):
            dataset.notes.append(f"thermal.labels selects other {split} labels: {alternatives}.")
        for key in _list_frames(file_index, split, set_name, labels):
            sequence = f"set{key[0]}/V{key[1]}"
            default_path = file_index.root / "images" / sequence / "lwir" / f"I{key[2]}.jpg"
            image = thermal.get(key, default_path)
            record = Record(image, split=split, sequence=sequence, visible=visible.get(key))
            if key in labels:
                _label_record(record, *labels[key])
            dataset.records.append(record)
    return dataset
