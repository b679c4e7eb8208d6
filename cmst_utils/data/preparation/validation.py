"""Validation steps common to the thermal and color domains."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from cmst_utils.common.errors import CmstError
from cmst_utils.data.classes import ClassMap
from cmst_utils.data.pixels.io import EncodedImage
from cmst_utils.data.records import RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import SourceSettings

_UNLABELED_NOTE = (
    "Images with no label file, read as unlabeled (set missing_labels to background if they have "
    "no object)"
)


def track_progress[T](items: Sequence[T], description: str) -> Iterable[T]:
    """Show a tqdm bar after a delay of 5 seconds."""
    return tqdm(items, description, delay=5, mininterval=2, leave=False, unit="image")


def filter_existing(
    records: Iterable[Record], settings: SourceSettings, warnings: WarningCounter
) -> list[Record]:
    """Return the records whose image exists. A missing file raises unless `skip_missing`."""
    existing_records = []
    for record in records:
        missing_paths = [path for path in iterate_files([record]) if not path.is_file()]
        if missing_paths and not settings.skip_missing:
            raise CmstError(
                f"{missing_paths[0]} is listed in the dataset but does not exist. Restore it, "
                "or set skip_missing: true beside the dataset's path to skip missing files."
            )
        for path in missing_paths:
            warnings.add("Listed images skipped as missing", path.name)
        record.visible = None if record.visible in missing_paths else record.visible
        record.mask = None if record.mask in missing_paths else record.mask
        if record.path not in missing_paths:
            existing_records.append(record)
    return existing_records


def open_valid_image(path: Path) -> EncodedImage:
    """Open an image, and validate it by decoding unless it is a complete JPEG."""
    image = EncodedImage(path)
    if not image.is_complete_jpeg:
        image.decode_pixels()
    return image


def iterate_files(records: Iterable[Record]) -> Iterator[Path]:
    return (path for r in records for path in (r.path, r.visible, r.mask) if path)


def apply_missing_labels(
    source: RawDataset,
    records: Iterable[Record],
    settings: SourceSettings,
    warnings: WarningCounter,
) -> None:
    """Count records without boxes, and apply `settings.missing_labels` to those with no file."""
    for record in records:
        if not source.has_labels:
            record.label_file = None
        elif record.label_file:
            if not record.boxes:
                warnings.add("Images with empty labels, read as background", record.path.name)
        elif settings.missing_labels == "background":
            warnings.add("Images with a missing label file, read as background", record.path.name)
            record.label_file = record.path
        else:
            warnings.add(_UNLABELED_NOTE, record.path.name)


def create_mapping_rows(
    domain: str, records: Iterable[Record], class_map: ClassMap
) -> list[tuple[str, str, str, int]]:
    """Count the boxes for each source name and target class. Dropped names come last."""
    box_counts = Counter((box.name, box.ignore) for record in records for box in record.boxes)
    counts: Counter[tuple[str, str]] = Counter()
    for (name, ignore), count in box_counts.items():
        counts[name, class_map.format_target(name, ignore)] += count
    rows = [(domain, name, target, count) for (name, target), count in counts.items() if name]
    return sorted(rows, key=lambda row: (row[2] == "dropped", -row[3], row[1]))
