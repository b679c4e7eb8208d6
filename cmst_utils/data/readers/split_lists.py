"""Text files that list the images of a split, as Pascal VOC and Darknet write them."""

from collections.abc import Collection, Iterable
from pathlib import Path

from cmst_utils.data.file_index import IMAGE_SUFFIXES, FileIndex, normalize_name, parse_path
from cmst_utils.data.readers.lookup import PathIndex
from cmst_utils.data.readers.parsing import find_split_name, read_lines
from cmst_utils.data.records import RawDataset, Record, WarningCounter

_LIST_NAMES = ("trainval", "train", "val", "valid", "validation", "test")  # later ones override


def find_split_lists(file_index: FileIndex) -> list[Path]:
    files = file_index.find_by_name(*(f"{name}.txt" for name in _LIST_NAMES))
    return [file for file in files if normalize_name(file.parent.name) == "main"] or files


def get_unlisted_split(record: Record, listed_splits: Collection[str | None]) -> str | None:
    """Return the split of a record that no list names, given the split of its directory.

    A list replaces the directory's split for labeled images only, since lists omit the others.
    """
    return None if record.label_file and record.split in listed_splits else record.split


def apply_split_lists(file_index: FileIndex, dataset: RawDataset, files: Iterable[Path]) -> None:
    """Set each record's split from the last list that names it. Add records for missing images."""
    label_files = {record.label_file for record in dataset.records}
    list_files = [file for file in files if file not in label_files]
    if not list_files:
        return
    path_index = PathIndex(file_index, (record.path for record in dataset.records), by_stem=True)
    list_by_image: dict[Path, Path] = {}
    warnings = WarningCounter()
    for file in list_files:
        for line in read_lines(file):
            entry = parse_path(line)
            if entry.suffix.lower() in IMAGE_SUFFIXES | {".xml"}:
                entry = entry.with_suffix("")
            image = path_index.find_file(entry, file) or file.parent / entry
            previous_file = list_by_image.get(image, file)
            if normalize_name(previous_file.stem) not in (normalize_name(file.stem), "trainval"):
                warnings.add(f"Images in {previous_file.name}, reassigned by {file.name}", line)
            list_by_image[image] = file
    splits = {image: find_split_name([file.stem]) for image, file in list_by_image.items()}
    listed_splits = set(splits.values())
    for record in dataset.records:
        record.split = splits.pop(record.path, None) or get_unlisted_split(record, listed_splits)
    dataset.records += [Record(image, split=split) for image, split in splits.items()]
    dataset.notes += warnings.format_notes()
