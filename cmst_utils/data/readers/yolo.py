"""YOLO text labels, in the layouts of ultralytics, Darknet and labeling tools."""

from collections.abc import Sequence
from dataclasses import replace

from cmst_utils.data.file_index import FileIndex
from cmst_utils.data.readers import split_lists
from cmst_utils.data.readers.label_files import count_orphans, match_label_files
from cmst_utils.data.readers.pairing import get_scene_key, pair_images
from cmst_utils.data.readers.unlabeled import filter_unlabeled_records, list_candidate_images
from cmst_utils.data.readers.yolo_config import YoloConfig
from cmst_utils.data.readers.yolo_rows import RowReader, has_label_rows
from cmst_utils.data.records import RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import SourceSettings


def matches_layout(file_index: FileIndex) -> bool:
    if YoloConfig(file_index).class_lists:
        return True
    keys = {get_scene_key(file_index, file) for file in file_index.find_by_suffix(".txt")}
    image_keys = (get_scene_key(file_index, image) for image in file_index.images)
    return bool(keys) and not keys.isdisjoint(image_keys)


def label_records(
    file_index: FileIndex, records: Sequence[Record], config: YoloConfig, warnings: WarningCounter
) -> None:
    """Read each record's boxes from its label file, if it has one."""
    files = [file for file in file_index.find_by_suffix(".txt") if file not in config.class_lists]
    images = (record.path for record in records)
    matches, unmatched = match_label_files(file_index, images, files, any_directory=False)
    reader = RowReader(warnings)
    for record in records:
        if file := matches.get(record.path):
            reader.read_labels(record, file, config.get_row_format(file, record.path))
    reader.check_polygons()
    count_orphans(file_index, filter(has_label_rows, unmatched), warnings)


def read_dataset(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    config = YoloConfig(file_index)
    warnings = WarningCounter()
    image_splits = config.list_split_images(warnings)
    listed_images = dict(image_splits)
    declared_images = {*listed_images, *(file_index.find_images_in("images") or file_index.images)}
    dataset = pair_images(file_index, list_candidate_images(file_index, declared_images), settings)
    label_records(file_index, dataset.records, config, warnings)
    dataset.notes += warnings.format_notes()
    filter_unlabeled_records(file_index, dataset, declared_images)
    if not image_splits:
        split_lists.apply_split_lists(file_index, dataset, split_lists.find_split_lists(file_index))
        return dataset
    records = {record.path: record for record in dataset.records}
    listed_splits = {split for _, split in image_splits}
    dataset.records = [
        replace(records[image], split=split)
        for image, split in dict.fromkeys(image_splits)
        if image in records
    ] + [
        replace(record, split=split_lists.get_unlisted_split(record, listed_splits))
        for image, record in records.items()
        if image not in listed_images
    ]
    return dataset
