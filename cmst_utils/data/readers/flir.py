"""FLIR ADAS: version 1.3, version 2 and the aligned pairs.

The color frames of versions 1 and 2 are not registered, so they are not read as paired images.
"""

import re
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex, index_by_stem, normalize_name
from cmst_utils.data.readers import coco, voc
from cmst_utils.data.readers.lookup import PathIndex
from cmst_utils.data.readers.parsing import find_split_name
from cmst_utils.data.readers.split_lists import apply_split_lists
from cmst_utils.data.records import RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import SourceSettings, ThermalSettings

_V1_LABEL_NAME = "thermal_annotations.json"
_V2_DIRECTORY = re.compile(r"(images|video)_(thermal|rgb)_(train|val|test)")
_V2_VIDEO = re.compile(r"video-(.+?)-frame-")
_ALIGNED_LIST_NAMES = ("align_train.txt", "align_validation.txt")
_ALIGNED_SUFFIX = "_previewdata"


def _is_16_bit(settings: SourceSettings) -> bool:
    return isinstance(settings, ThermalSettings) and settings.bit_depth == 16


def _read_splits(
    file_index: FileIndex, files: list[Path], raw_directory: str, settings: SourceSettings
) -> RawDataset:
    """Read each label file, with its 8-bit frames or the 16-bit frames in `raw_directory`."""
    records = []
    warnings = WarningCounter()
    for file in files:
        subtree = file_index.get_subtree(file.parent)
        raw_images = index_by_stem(subtree.find_images_in(normalize_name(raw_directory)))
        images = (i for i in subtree.images if "annotated" not in normalize_name(i.parent.name))
        split = find_split_name([file.parent.name])
        for record in coco.read_file(PathIndex(subtree, images), file, split, warnings):
            if _is_16_bit(settings):
                default_path = file.parent / raw_directory / f"{record.path.stem}.tiff"
                record.path = raw_images.get(normalize_name(record.path.stem), default_path)
            records.append(record)
    return RawDataset(records, notes=warnings.format_notes())


def matches_v1_layout(file_index: FileIndex) -> bool:
    return bool(file_index.find_by_name(_V1_LABEL_NAME))


def read_v1(file_index: FileIndex, settings: ThermalSettings) -> RawDataset:
    files = file_index.select_files(file_index.find_by_name(_V1_LABEL_NAME))
    split_files = [file for file in files if find_split_name([file.parent.name])] or files
    dataset = _read_splits(file_index, split_files, "thermal_16_bit", settings)
    if split_files != files:
        dataset.notes.insert(0, "The video directory is not used.")
    return dataset


def _find_v2_files(file_index: FileIndex) -> list[Path]:
    files = file_index.find_by_name("coco.json")
    return [file for file in files if _V2_DIRECTORY.fullmatch(normalize_name(file.parent.name))]


def matches_v2_layout(file_index: FileIndex) -> bool:
    return bool(_find_v2_files(file_index))


def read_v2(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    camera = "_thermal_" if isinstance(settings, ThermalSettings) else "_rgb_"
    files = [f for f in _find_v2_files(file_index) if camera in normalize_name(f.parent.name)]
    dataset = _read_splits(file_index, files, "analyticsData", settings)
    for record in dataset.records:
        match = _V2_VIDEO.match(record.path.name)
        record.sequence = match[1] if match else None
    return dataset


def matches_aligned_layout(file_index: FileIndex) -> bool:
    return bool(file_index.find_by_name(*_ALIGNED_LIST_NAMES))


def read_aligned(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    if _is_16_bit(settings):
        raise CmstError("Aligned FLIR has 8-bit frames only. Set thermal.bit_depth to 8.")
    images = index_by_stem(file_index.find_images_in("jpegimages"))
    records = [
        Record(image, visible=images.get(f"{stem.removesuffix(_ALIGNED_SUFFIX)}_rgb"))
        for stem, image in images.items()
        if stem.endswith(_ALIGNED_SUFFIX)
    ]
    dataset = RawDataset(records, notes=voc.label_records(file_index, records))
    apply_split_lists(file_index, dataset, file_index.find_by_name(*_ALIGNED_LIST_NAMES))
    return dataset
