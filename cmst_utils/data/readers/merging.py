"""Combining the records of an image that is listed more than once."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.data.classes import ClassNameResolver
from cmst_utils.data.file_index import group_by
from cmst_utils.data.records import Record, WarningCounter

_get_class_key = cache(ClassNameResolver().get_key)


def _summarize_boxes(record: Record) -> Counter[str]:
    return Counter(
        f"{_get_class_key(box.name)} {box.ignore} {[f'{value:.1f}' for value in box.corners]}"
        for box in record.boxes
    )


def _merge_boxes(
    records: list[Record], classes_by_file: dict[Path | None, set[str]], warnings: WarningCounter
) -> Record:
    """Merge one image's labeled records. Those from files with a common class must be equal."""
    distinct: list[Record] = []
    for record in records:
        classes = classes_by_file[record.label_file]
        overlapping = [r for r in distinct if classes & classes_by_file[r.label_file]]
        if not overlapping:
            distinct.append(record)
        elif _summarize_boxes(record) != _summarize_boxes(overlapping[0]):
            raise CmstError(
                f"{overlapping[0].label_file} and {record.label_file} both list {record.path}, "
                "with different annotations for the same classes. Remove the outdated entry or "
                "file, or set the dataset's path to the JSON file to read."
            )
    if len(distinct) > 1:
        names = " and ".join(record.label_file.name for record in distinct if record.label_file)
        warnings.add(f"Images whose annotations are merged from {names}", records[0].path.name)
    return replace(
        distinct[0],
        boxes=[box for record in distinct for box in record.boxes],
        sequence=next((record.sequence for record in records if record.sequence), None),
        visible=next((record.visible for record in records if record.visible), None),
        mask=next((record.mask for record in records if record.mask), None),
    )


def merge_records(records: list[Record], warnings: WarningCounter) -> list[Record]:
    """Return one record per image and split, with the annotations of every label file."""
    records_by_image = group_by(records, lambda record: record.path)
    if len(records_by_image) == len(records):
        return records
    classes_by_file: dict[Path | None, set[str]] = defaultdict(set)
    for record in records:
        classes_by_file[record.label_file].update(_get_class_key(box.name) for box in record.boxes)
    merged_records = []
    for group in records_by_image.values():
        labeled = [record for record in group if record.label_file]
        merged = _merge_boxes(labeled, classes_by_file, warnings) if labeled else group[0]
        splits = dict.fromkeys(record.split for record in group if record.split)
        merged_records += [replace(merged, split=split) for split in splits] or [merged]
    return merged_records
