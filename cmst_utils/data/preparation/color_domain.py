"""Converting the records of color datasets to frames. The image files are not copied."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.common.files import compute_digest
from cmst_utils.data.classes import ClassMap, ClassNameResolver
from cmst_utils.data.file_index import get_dataset_root
from cmst_utils.data.preparation import validation
from cmst_utils.data.preparation.boxes import check_box_validity, normalize_boxes
from cmst_utils.data.readers import read_raw_dataset
from cmst_utils.data.records import RawDataset, Record, WarningCounter
from cmst_utils.data.splitting.frame_names import get_record_sort_key
from cmst_utils.data.writers.coco import Entry, convert_record
from cmst_utils.params.datasets import ColorSettings
from cmst_utils.structures.frames import FrameSet


def _select_training_records(source: RawDataset) -> list[Record]:
    """Return the training split, or else every record. A paired dataset gives its color images."""
    records = [record for record in source.records if record.split == "train"] or source.records
    paired = [replace(r, path=r.visible, visible=None, mask=None) for r in records if r.visible]
    return sorted(paired or records, key=get_record_sort_key)


class ColorDomain:
    """The training images of all color datasets, concatenated in the order of `sources`."""

    def __init__(
        self, sources: Sequence[RawDataset], paths: Sequence[Path], settings: ColorSettings
    ) -> None:
        self.sources = sources
        self.roots = [get_dataset_root(path) for path in paths]
        self.settings = settings
        self.warnings = WarningCounter()
        self._records_by_source = [_select_training_records(source) for source in sources]
        self.records = [record for records in self._records_by_source for record in records]

    @property
    def notes(self) -> list[str]:
        source_notes = [note for source in self.sources for note in source.notes]
        return source_notes + self.warnings.format_notes()

    def _filter_by_class(self, records: list[Record], class_map: ClassMap) -> list[Record]:
        selected = []
        for record in records:
            if not class_map.classes or any(map(class_map.is_object, record.boxes)):
                selected.append(record)
            elif record.boxes:
                self.warnings.add("Images excluded for having no requested class", record.path.name)
        return selected

    def _convert_source(self, index: int, class_map: ClassMap) -> list[Entry]:
        records = self._records_by_source[index]
        root = self.roots[index]
        validation.apply_missing_labels(self.sources[index], records, self.settings, self.warnings)
        records = self._filter_by_class(records, class_map)
        records = validation.filter_existing(records, self.settings, self.warnings)
        metadata = {}
        rows = {}
        for record in validation.track_progress(records, "Checking color images"):
            image = validation.open_valid_image(record.path)
            metadata[record] = image.metadata
            rows[record] = {
                "root": index,
                "file_name": str(record.path).removeprefix(f"{root}/"),
                "width": image.metadata.width,
                "height": image.metadata.height,
                "digest": compute_digest(image.data),
            }
        if class_map.classes:
            drawn_on = self.settings.boxes_drawn_on
            normalize_boxes(records, list(metadata.values()), drawn_on, self.warnings)
            check_box_validity(records, self.warnings)
        records = self._filter_by_class(records, class_map)
        return [convert_record(record, rows[record], root, class_map) for record in records]

    def create_entries(self, class_map: ClassMap, held_out: Collection[str] = ()) -> list[Entry]:
        """Convert each distinct image whose digest is not in `held_out`."""
        entries: dict[str, Entry] = {}
        for index in range(len(self.sources)):
            for entry in self._convert_source(index, class_map):
                image = entry.frame.image
                if image.digest in held_out:
                    event = "Images removed as paired with held-out thermal frames"
                    self.warnings.add(event, image.path.name)
                elif entries.setdefault(image.digest, entry) is not entry:
                    self.warnings.add("Images removed as duplicates", image.path.name)
        if self.sources and not entries:
            raise CmstError(
                f"No usable color image remains in {', '.join(map(str, self.roots))}. "
                f"{' '.join(self.warnings.format_notes())} Change classes or color.path."
            )
        return list(entries.values())


def read_color_frames(
    paths: Sequence[Path],
    classes: Sequence[str] = (),
    report_note: Callable[[str], None] = lambda note: None,
) -> FrameSet:
    """Read the training images of labeled color datasets that contain `classes` (default: all).

    Nothing is written. `report_note` receives each note on dropped boxes and skipped images.
    """
    settings = ColorSettings()
    resolver = ClassNameResolver()
    domain = ColorDomain([read_raw_dataset(path, settings) for path in paths], paths, settings)
    for path, source in zip(paths, domain.sources, strict=True):
        if not source.has_labels:
            raise CmstError(f"{path} has no labels. To stylize unlabeled images, omit --dataset.")
    available = resolver.find_classes(box for record in domain.records for box in record.boxes)
    for name in classes:
        if resolver.get_key(name) not in available:
            raise CmstError(
                f"No image in {', '.join(map(str, paths))} has class '{name}'. "
                f"{format_suggestion(name, available.values())}"
            )
    class_map = ClassMap(classes or sorted(available.values()), resolver)
    entries = domain.create_entries(class_map)
    for note in domain.notes:
        report_note(note)
    return FrameSet(tuple(entry.frame for entry in entries), class_map.classes)
