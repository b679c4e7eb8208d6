"""COCO JSON, with optional sequences, paired color images and masks."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex, normalize_name, parse_path
from cmst_utils.data.readers import parsing
from cmst_utils.data.readers.lookup import PathIndex
from cmst_utils.data.readers.merging import merge_records
from cmst_utils.data.readers.unlabeled import remove_non_frames, select_in_image_directories
from cmst_utils.data.records import Box, RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import ColorSettings, SourceSettings

_LIST_KEY = re.compile(r'"(images|annotations?|categories)"\s*:\s*\[')
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
_TRUE_VALUES = (1, "1", "true", "True")
ORPHAN_WARNING = "Annotations skipped because no image has their image_id"
_BACKGROUND_WARNING = (
    "Listed images with no annotation, read as background (CVAT and Label Studio also list the "
    "images that nobody labeled: remove those from `images`)"
)


def _is_coco_file(file: Path) -> bool:
    """An empty file counts, so that a failed export is reported."""
    head = parsing.read_head(file)
    keys = set(_LIST_KEY.findall(head))
    if len(head) < parsing.HEAD_LENGTH:  # Label Studio's notes.json has categories and nothing else
        keys.discard("categories")
    return bool(keys) or not head.strip()


def _find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the detection files, or else the keypoint files, which also have boxes."""
    files = list(filter(_is_coco_file, file_index.select_files(file_index.find_by_suffix(".json"))))
    if file_index.selected_file:
        return files
    keypoint_files = [file for file in files if file.name.startswith("person_keypoints_")]
    return [file for file in files if not file.name.startswith(_OTHER_TASKS)] or keypoint_files


def matches_layout(file_index: FileIndex) -> bool:
    return bool(_find_label_files(file_index))


def _parse_polygons(segmentation: Any) -> tuple[np.ndarray, ...]:
    """Return the (P, 2) polygons of a `segmentation` value. An RLE mask has none."""
    if not isinstance(segmentation, list):
        return ()
    try:
        polygons = [np.array(points, np.float32).reshape(-1, 2) for points in segmentation]
    except (TypeError, ValueError, OverflowError):
        return ()
    return tuple(polygon for polygon in polygons if len(polygon) >= 3)


def compact_polygons(entry: dict) -> dict:
    """Convert polygons to arrays while the JSON is parsed, which saves most of the memory."""
    if "segmentation" in entry:
        entry["is_rle"] = isinstance(entry["segmentation"], dict)
        entry["segmentation"] = _parse_polygons(entry["segmentation"])
    return entry


def _normalize_id(value: Any) -> str:
    """Map 7, 7.0 and "7" to the same string."""
    return str(value).removesuffix(".0")


def _get_attributes(annotation: dict) -> dict:
    """Return the attributes that CVAT adds to an annotation."""
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _clear_crowd_flags(annotations: Sequence[dict], file: Path, warnings: WarningCounter) -> None:
    """CVAT sets iscrowd on every instance mask, to mark the encoding as RLE."""
    masks = [row for row in annotations if row.get("iscrowd") in _TRUE_VALUES and row.get("is_rle")]
    for annotation in masks:
        if len(masks) == len(annotations) or "occluded" in _get_attributes(annotation):
            annotation["iscrowd"] = 0
            warnings.add("RLE masks with iscrowd = 1 read as objects, as in CVAT", file.name)
        else:
            warnings.add("RLE masks with iscrowd = 1 read as ignore regions", file.name)


def _parse_box(annotation: dict, names: dict[str, str]) -> Box:
    bbox = annotation.get("bbox")
    polygons = annotation.get("segmentation", ())
    corners = parsing.INVALID_CORNERS
    if isinstance(bbox, list) and len(bbox) == 4:
        corners = parsing.parse_xywh(bbox)
        if rotation := _get_attributes(annotation).get("rotation"):
            corners = parsing.enclose_rotated_box(corners, parsing.parse_number(rotation))
    elif polygons and not bbox:
        points = np.concatenate(polygons)
        corners = (*points.min(0).tolist(), *points.max(0).tolist())
    ignore = annotation.get("iscrowd") in _TRUE_VALUES or annotation.get("ignore") in _TRUE_VALUES
    name = names.get(_normalize_id(annotation.get("category_id")), "")
    return Box(name, corners, ignore, polygons)


def _parse_categories(categories: Iterable[dict], file: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in categories:
        category_id = _normalize_id(category["id"])
        name = str(category["name"])
        if names.setdefault(category_id, name) != name:
            raise CmstError(
                f"Category id {category_id} is both '{names[category_id]}' and '{name}' in "
                f"{file}. Make the category ids unique."
            )
    return names


def _parse_images(images: Iterable[dict], path_index: PathIndex, file: Path) -> dict[str, Record]:
    """Return a record without boxes for each image id."""
    records: dict[str, Record] = {}
    name_by_path: dict[Path, str] = {}
    for image in images:
        if (image_id := _normalize_id(image["id"])) in records:
            raise CmstError(f"Two images have id {image_id} in {file}. Make the ids unique.")
        name = image.get("file_name") or image["filename"]
        path = path_index.locate_image(name, file)
        first_name = name_by_path.setdefault(path, name)
        if first_name != name and parse_path(first_name) != parse_path(name):
            raise CmstError(
                f"'{first_name}' and '{name}' in {file} both resolve to {path}. Restore the "
                "missing image, or correct its file_name."
            )
        sequence = image.get("sequence")
        if sequence is None and image.get("video_id") is not None:  # ids restart in each file
            sequence = f"{file.parent.name}/{file.stem}/{image['video_id']}"
        visible = image.get("visible_file")
        mask = image.get("mask_file")
        records[image_id] = Record(
            path,
            sequence=None if sequence in (None, "") else str(sequence),
            visible=path_index.locate_image(visible, file) if visible else None,
            mask=path_index.locate_image(mask, file) if mask else None,
            label_size=parsing.parse_size(image.get("width"), image.get("height")),
        )
    return records


def read_file(
    path_index: PathIndex, file: Path, split: str | None, warnings: WarningCounter
) -> list[Record]:
    """Read one JSON file. If it has no annotations at all, its images are unlabeled."""
    content = parsing.read_label_json(file, compact_polygons)
    try:
        names = _parse_categories(content.get("categories", ()), file)
        records = _parse_images(content["images"], path_index, file)
        annotations = content.get("annotations") or content.get("annotation") or ()
        _clear_crowd_flags(annotations, file, warnings)
        for annotation in annotations:
            image_id = _normalize_id(annotation["image_id"])
            if record := records.get(image_id):
                record.boxes.append(_parse_box(annotation, names))
            else:
                warnings.add(ORPHAN_WARNING, f"image_id {image_id} in {file.name}")
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise CmstError(
            f"{file} is not COCO JSON ({error!r}). Expected lists of images (id, file_name), "
            "annotations (image_id, category_id, bbox) and categories (id, name)."
        ) from error
    if annotations and not any(record.boxes for record in records.values()):
        raise CmstError(f"No annotation in {file} has the image_id of an image. Correct the ids.")
    for record in records.values():
        record.split = split
        record.label_file = file if annotations else None
    return list(records.values())


def select_split_files(
    file_index: FileIndex, files: Iterable[Path], settings: SourceSettings
) -> dict[Path, str | None]:
    """Return each label file's split. A color source reads only its training files."""
    splits = {file: parsing.find_split_name(file_index.get_parts(file)) for file in files}
    if not isinstance(settings, ColorSettings):
        return splits
    # COCO and BDD100K distribute all splits' labels together, and each split's images separately.
    with_images = {
        file: split
        for file, split in splits.items()
        if "_" in file.stem
        and normalize_name(file.stem.rpartition("_")[2]) in file_index.directory_names
    }
    splits = with_images or splits
    return {file: split for file, split in splits.items() if split == "train"} or splits


def _get_image_paths(records: Iterable[Record]) -> set[Path | None]:
    return {path for record in records for path in (record.path, record.visible, record.mask)}


def _find_unlisted_frames(
    file_index: FileIndex, path_index: PathIndex, records: list[Record], warnings: WarningCounter
) -> list[Path]:
    """Return the frames on disk that no COCO file lists."""
    frames = {record.path for record in records}
    listed_paths = _get_image_paths(records)
    candidates = [image for image in file_index.images if image not in listed_paths]
    if file_index.selected_file:
        directories = {frame.parent for frame in frames}
        candidates = [image for image in candidates if image.parent in directories]
        for file in file_index.find_by_suffix(".json") if candidates else ():
            try:
                if file != file_index.selected_file and _is_coco_file(file):
                    other_records = read_file(path_index, file, None, WarningCounter())
                    listed_paths |= _get_image_paths(other_records)
            except CmstError:
                warnings.add("Unlisted images skipped because a JSON file is invalid", file.name)
                return []
        candidates = [image for image in candidates if image not in listed_paths]
    # An image in a directory of only paired images or masks is one of them, whatever its name.
    pair_directories = {path.parent for path in listed_paths if path} - {f.parent for f in frames}
    candidates = [image for image in candidates if image.parent not in pair_directories]
    candidates = remove_non_frames(file_index, frames, candidates, warnings)
    return select_in_image_directories(file_index, frames, candidates, warnings)


def read_dataset(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    files = _find_label_files(file_index)
    path_index = PathIndex(file_index, file_index.images)
    warnings = WarningCounter()
    records = []
    for file, split in select_split_files(file_index, files, settings).items():
        records += read_file(path_index, file, split, warnings)
    records = merge_records(records, warnings)
    for file in () if file_index.selected_file else file_index.find_by_suffix(".json"):
        if file.name.startswith(_OTHER_TASKS) and file not in files:
            warnings.add("JSON files skipped because they are for another COCO task", file.name)
    if records and not isinstance(settings, ColorSettings):
        for record in records:
            if record.label_file and not record.boxes:
                warnings.add(_BACKGROUND_WARNING, record.path.name)
        for frame in _find_unlisted_frames(file_index, path_index, records, warnings):
            records.append(Record(frame, split=parsing.get_directory_split(file_index, frame)))
    is_labeled = any(record.label_file for record in records)
    return RawDataset(records, has_labels=is_labeled, notes=warnings.format_notes())
