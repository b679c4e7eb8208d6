"""BDD100K's native JSON: one file per split (2018 and 2020), or one per image."""

from pathlib import Path
from typing import Any

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex
from cmst_utils.data.readers.coco import select_split_files
from cmst_utils.data.readers.lookup import PathIndex
from cmst_utils.data.readers.merging import merge_records
from cmst_utils.data.readers.parsing import parse_number, read_head, read_label_json
from cmst_utils.data.records import Box, RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import ColorSettings, SourceSettings

_BOX_KEYS = ("name", "box2d")
_PER_IMAGE_KEYS = ("name", "frames", "objects")


def _list_json_files(file_index: FileIndex) -> list[Path]:
    """Return the 2020 detection files if present, and otherwise every JSON file."""
    files = file_index.select_files(file_index.find_by_suffix(".json"))
    return [file for file in files if file.name.startswith("det_")] or files


def _contains_keys(file: Path, *alternatives: tuple[str, ...]) -> bool:
    head = read_head(file)
    return any(all(f'"{key}"' in head for key in keys) for keys in alternatives)


def matches_layout(file_index: FileIndex) -> bool:
    return any(_contains_keys(file, _BOX_KEYS) for file in _list_json_files(file_index))


def _compact_label(entry: dict) -> Any:
    """Reduce a label to its box while the JSON is parsed. Lanes and areas have none."""
    if "category" not in entry:
        return entry
    if not isinstance(box := entry.get("box2d"), dict):
        return None
    left, top, right, bottom = (parse_number(box.get(key)) for key in ("x1", "y1", "x2", "y2"))
    flags = entry.get("attributes")
    is_crowd = isinstance(flags, dict) and (flags.get("crowd") or flags.get("ignored"))
    return Box(str(entry["category"]), (left, top, right, bottom), bool(is_crowd))


def _list_frames(content: Any) -> list[dict]:
    """Return the frames of either layout, each with `name`, `attributes` and `labels`."""
    if isinstance(content, list):
        return content
    if "name" not in content or any("name" in frame for frame in content["frames"]):
        return content["frames"]
    labels = [label for frame in content["frames"] for label in frame["objects"]]
    return [{**content, "name": content["name"].removesuffix(".jpg") + ".jpg", "labels": labels}]


def _read_file(
    path_index: PathIndex, file: Path, split: str | None, skip_night: bool, warnings: WarningCounter
) -> list[Record]:
    records = []
    try:
        for frame in _list_frames(read_label_json(file, _compact_label)):
            name = frame["name"]
            if skip_night and (frame.get("attributes") or {}).get("timeofday") == "night":
                warnings.add("Images skipped by skip_night", name)
                continue
            record = Record(path_index.locate_image(name, file), split=split, label_file=file)
            record.sequence = name.partition("-")[0]
            for label in frame.get("labels") or ():
                if isinstance(label, Box):
                    record.boxes.append(label)
                else:
                    warnings.add("Labels skipped because they have no box2d, such as lanes", name)
            records.append(record)
    except (KeyError, TypeError, AttributeError) as error:
        raise CmstError(
            f"{file} is not BDD100K JSON ({error!r}). Use the label files as downloaded."
        ) from error
    return records


def read_dataset(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    skip_night = isinstance(settings, ColorSettings) and settings.skip_night
    json_files = _list_json_files(file_index)
    files = [file for file in json_files if _contains_keys(file, _BOX_KEYS, _PER_IMAGE_KEYS)]
    images = file_index.find_images_in("100k") or file_index.images  # 10k repeats some images
    path_index = PathIndex(file_index, images)
    warnings = WarningCounter()
    records = []
    for file, split in select_split_files(file_index, files, settings).items():
        records += _read_file(path_index, file, split, skip_night, warnings)
    return RawDataset(merge_records(records, warnings), notes=warnings.format_notes())
