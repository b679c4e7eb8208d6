"""Pascal VOC XML, and HIT-UAV, which is distributed in it."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex
from cmst_utils.data.readers import parsing
from cmst_utils.data.readers.label_files import count_orphans, match_label_files
from cmst_utils.data.readers.pairing import pair_images
from cmst_utils.data.readers.split_lists import apply_split_lists, find_split_lists
from cmst_utils.data.readers.unlabeled import filter_unlabeled_records, list_candidate_images
from cmst_utils.data.records import Box, RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import SourceSettings

HEAVY_OCCLUSION = 2  # KAIST's occlusion code
_CVAT_ROTATION = "attributes/attribute[name='rotation']/value"
_LABELME_TAG = re.compile(r"<(imagesize|sourceAnnotation)\b")  # LabelMe has the same root element


def _is_voc_file(file: Path) -> bool:
    head = parsing.read_head(file, errors="replace")
    return bool(re.search(r"<annotation\b", head)) and not _LABELME_TAG.search(head)


def matches_layout(file_index: FileIndex) -> bool:
    has_voc_directories = {"jpegimages", "imagesets"} <= file_index.directory_names
    return has_voc_directories or any(map(_is_voc_file, file_index.find_by_suffix(".xml")))


def _parse_box(element: Element, origin: int) -> Box:
    def parse_values(*tags: str) -> list[float]:
        return [parsing.parse_number(element.findtext(f"bndbox/{tag}")) for tag in tags]

    if element.find("bndbox/w") is not None:  # KAIST's dialect
        corners = parsing.parse_xywh(parse_values("x", "y", "w", "h"))
    else:
        left, top, right, bottom = parse_values("xmin", "ymin", "xmax", "ymax")
        corners = (left - origin, top - origin, right, bottom)
    rotation = parsing.parse_number(element.findtext(_CVAT_ROTATION))
    return Box(
        element.findtext("name", "").strip(),
        parsing.enclose_rotated_box(corners, rotation),
        ignore=element.findtext("difficult", "").strip().lower() in ("1", "true"),
        occluded=parsing.parse_number(element.findtext("occlusion")) >= HEAVY_OCCLUSION,
    )


def read_labels(record: Record, file: Path) -> None:
    root = parsing.read_xml(file)
    objects = root.findall(".//object")
    if root.tag != "annotation" and not objects:
        raise CmstError(f"{file} is not Pascal VOC XML: its root element is <{root.tag}>.")
    # Coordinates are one-based in the VOC challenge's files, and zero-based in labeling tools'.
    origin = int(root.findtext("source/database", "").startswith("The VOC20"))
    record.label_file = file
    record.boxes = [_parse_box(element, origin) for element in objects]
    record.label_size = parsing.parse_size(*map(root.findtext, ("size/width", "size/height")))


def label_records(file_index: FileIndex, records: Sequence[Record]) -> list[str]:
    """Read each record's boxes from its XML file, and return notes on the unmatched files."""
    images = (record.path for record in records)
    files = file_index.find_by_suffix(".xml")
    matches, unmatched = match_label_files(file_index, images, files, any_directory=True)
    for record in records:
        if file := matches.get(record.path):
            read_labels(record, file)
    warnings = WarningCounter()
    count_orphans(file_index, filter(_is_voc_file, unmatched), warnings)
    return warnings.format_notes()


def read_dataset(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    standard_images = set(file_index.find_images_in("jpegimages"))
    dataset = pair_images(file_index, list_candidate_images(file_index, standard_images), settings)
    dataset.notes += label_records(file_index, dataset.records)
    filter_unlabeled_records(file_index, dataset, standard_images)
    apply_split_lists(file_index, dataset, find_split_lists(file_index))
    return dataset


def matches_hit_uav_layout(file_index: FileIndex) -> bool:
    has_directory = "normal_xml" in file_index.directory_names
    return has_directory and bool(file_index.find_images_in("normal_xml"))


def read_hit_uav(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    """Read one copy of the frames. The download repeats them with JSON and rotated labels."""
    directories = file_index.find_directories("normal_xml") or [file_index.root]
    return read_dataset(file_index.get_subtree(directories[0]), settings)
