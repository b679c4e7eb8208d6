"""Directories of images that are paired by name: unlabeled, ThermalWorld, LLVIP and MSRS."""

import re
from pathlib import Path

import cv2
import numpy as np

from cmst_utils.data.file_index import FileIndex, index_by_stem, normalize_name
from cmst_utils.data.pixels.io import read_mask
from cmst_utils.data.readers import voc
from cmst_utils.data.readers.pairing import get_name_kind, pair_images
from cmst_utils.data.readers.parsing import read_head
from cmst_utils.data.readers.yolo_rows import RowFormat, RowReader
from cmst_utils.data.records import Box, RawDataset, WarningCounter, convert_xywh_to_xyxy
from cmst_utils.params.datasets import SourceSettings, ThermalSettings

MSRS_BOX_NAMES = dict(enumerate(("person", "bicycle", "car")))
MSRS_MASK_NAMES = {1: "car", 2: "person", 3: "bike"}
_MIN_SEGMENT_PIXELS = 4


def find_label_file(file_index: FileIndex) -> Path | None:
    """Return a probable label file, so that labels in an unknown format are not skipped."""
    candidates = (
        file
        for file in file_index.find_by_suffix(".json", ".xml", ".csv", ".txt")
        if normalize_name(file.stem) in file_index.image_stems
        or re.search(r"annot|label|^gt\.", normalize_name(file.name))
        or {"annotations", "labels"}.intersection(file_index.get_parts(file)[:-1])
        or (file.suffix == ".xml" and "<annotation" in read_head(file, errors="replace"))
    )
    return file_index.selected_file or next(candidates, None)


def matches_unlabeled_layout(file_index: FileIndex) -> bool:
    return bool(file_index.images) and not find_label_file(file_index)


def matches_thermalworld_layout(file_index: FileIndex) -> bool:
    return {"tv", "ir_32"} <= file_index.directory_names


def read_unlabeled(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    dataset = pair_images(file_index, file_index.images, settings)
    dataset.has_labels = False
    return dataset


def matches_llvip_layout(file_index: FileIndex) -> bool:
    stems = [file.stem for file in file_index.find_by_suffix(".xml")]
    is_numbered = bool(stems) and all(len(stem) == 6 and stem.isdecimal() for stem in stems)
    return {"infrared", "visible", "annotations"} <= file_index.directory_names and is_numbered


def read_llvip(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    dataset = pair_images(file_index, file_index.find_images_in("infrared", "visible"), settings)
    dataset.notes += voc.label_records(file_index, dataset.records)
    for record in dataset.records:
        record.sequence = f"scene {record.path.stem[:2]}"
    return dataset


def _read_mask_boxes(mask_file: Path) -> list[Box]:
    mask = read_mask(mask_file)
    boxes = []
    for label, name in MSRS_MASK_NAMES.items():
        segments = cv2.connectedComponentsWithStats((mask == label).astype(np.uint8))[2][1:]
        boxes += [
            Box(name, convert_xywh_to_xyxy(x, y, width, height))
            for x, y, width, height, area in segments.tolist()
            if area >= _MIN_SEGMENT_PIXELS
        ]
    return boxes


def matches_msrs_layout(file_index: FileIndex) -> bool:
    return {"ir", "vi", "segmentation_labels"} <= file_index.directory_names


def _find_msrs_label_files(file_index: FileIndex, camera: str) -> dict[str, Path]:
    """Return the YOLO files by stem. They are published for infrared, visible and fusion."""

    def get_priority(file: Path) -> int:
        kinds = {get_name_kind(part) or part for part in file_index.get_parts(file)[:-1]}
        return 2 if camera in kinds else int(kinds.isdisjoint({"thermal", "visible", "fusion"}))

    files = file_index.find_by_suffix(".txt")
    max_priority = max(map(get_priority, files), default=0)
    return index_by_stem(file for file in files if get_priority(file) == max_priority)


def read_msrs(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    """Read the training and test pairs, or else the small detection set."""
    is_thermal = isinstance(settings, ThermalSettings)
    all_images = file_index.find_images_in("ir", "vi")
    images = [i for i in all_images if "detection" not in file_index.get_parts(i)] or all_images
    dataset = pair_images(file_index, images, settings)
    if skipped_count := len(all_images) - len(images):
        dataset.notes.append(f"Images skipped as part of the detection set: {skipped_count:,}.")
    dataset.split_leaks = True
    label_files = _find_msrs_label_files(file_index, "thermal" if is_thermal else "visible")
    if any(normalize_name(record.path.stem) in label_files for record in dataset.records):
        warnings = WarningCounter()
        reader = RowReader(warnings)
        for record in dataset.records:
            if file := label_files.get(normalize_name(record.path.stem)):
                reader.read_labels(record, file, RowFormat(MSRS_BOX_NAMES))
        dataset.notes += warnings.format_notes()
        return dataset
    masks = index_by_stem(file_index.find_images_in("segmentation_labels"))
    for record in dataset.records:
        record.label_file = masks.get(normalize_name(record.path.stem))
        record.boxes = _read_mask_boxes(record.label_file) if record.label_file else []
    dataset.notes.append(
        "Boxes are computed from mask segments, which merge adjacent objects and omit small ones. "
        "For annotated boxes, extract github.com/Lele-3/MSRS-detection-label into the dataset."
    )
    return dataset
