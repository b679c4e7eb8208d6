"""Preparing the data of `cmst train`, in which no frame is withheld from the final detector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.data.classes import ClassMap, ClassNameResolver
from cmst_utils.data.pixels.stretch import parse_stretch, serialize_stretch
from cmst_utils.data.preparation.cache import rebuild_if_stale
from cmst_utils.data.preparation.color_domain import ColorDomain
from cmst_utils.data.preparation.prepare import lock_directory, read_thermal_domain
from cmst_utils.data.preparation.validation import create_mapping_rows, iterate_files
from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.data.readers import read_raw_dataset
from cmst_utils.data.records import Record
from cmst_utils.data.writers.coco import read_frames, serialize_frames, write_chunks
from cmst_utils.params.datasets import DataSettings
from cmst_utils.structures.frames import UNLABELED, FrameSet

MIN_ESTIMATE_FRAMES = 24  # labeled; with fewer, none is held out from the teachers


@dataclass(frozen=True)
class TrainingData:
    labeled: FrameSet
    unlabeled: FrameSet
    color: FrameSet = FrameSet()  # noqa: RUF009 (immutable)
    # Two parts of `labeled` from different scenes: one to train the teachers, one to score them.
    estimate_split: tuple[FrameSet, FrameSet] | None = None
    preprocessing: Preprocessing = Preprocessing()  # noqa: RUF009
    notes: Sequence[str] = ()


def prepare_training_data(settings: DataSettings, directory: Path) -> TrainingData:
    """Bring `directory` up to date with the datasets that `settings` name, and load it."""
    directory = directory.resolve()
    sources = [*settings.thermal.paths, *(settings.color.path or [])]
    key = settings.model_dump(mode="json", include=set(DataSettings.model_fields))
    with lock_directory(directory, sources):
        metadata = rebuild_if_stale(directory, key, sources, partial(_build, settings, directory))
        labeled = read_frames(directory / "thermal" / "train.json")
        unlabeled = read_frames(directory / "thermal" / f"{UNLABELED}.json")
        color = read_frames(directory / "color" / "train.json")
    estimate_split = None
    if indices := metadata["estimate_indices"]:
        training, held_out = (labeled.with_frames(labeled[i] for i in part) for part in indices)
        if training.box_count and held_out.box_count:
            estimate_split = training, held_out
    preprocessing = Preprocessing(parse_stretch(metadata["stretch"]), settings.thermal)
    return TrainingData(labeled, unlabeled, color, estimate_split, preprocessing, metadata["notes"])


def _build(settings: DataSettings, directory: Path) -> tuple[dict[str, Any], Iterable[Path]]:
    thermal = read_thermal_domain(settings.thermal)
    labeled = thermal.splits["train"]
    parts = thermal.propose_split() if len(labeled) >= MIN_ESTIMATE_FRAMES else []
    resolver = ClassNameResolver(settings.class_aliases, settings.lookalikes)
    class_map = ClassMap(_select_classes(settings.classes, labeled, resolver), resolver)
    thermal.write(directory / "thermal", class_map)

    paths = settings.color.path or []
    sources = [read_raw_dataset(path, settings.color) for path in paths]
    for path, source in zip(paths, sources, strict=True):
        if not source.has_labels:
            raise CmstError(f"--color needs labeled images, and {path} has no labels.")
    color = ColorDomain(sources, paths, settings.color)
    notes = [f"Thermal: {note}" for note in thermal.notes]
    entries = []
    if any(class_map.is_object(box) for record in color.records for box in record.boxes):
        entries = color.create_entries(class_map)
    elif paths:
        notes.append("The color images contain none of the classes, so they are not used.")
    chunks = serialize_frames(entries, class_map.classes, color.roots)
    write_chunks(directory / "color" / "train.json", chunks)
    notes += [f"Color: {note}" for note in color.notes]
    for _, name, target, count in create_mapping_rows("thermal", labeled, class_map):
        notes.append(f"Thermal: {count:,} boxes named '{name}' map to: {target}.")
    indices = {record: index for index, record in enumerate(labeled)}
    metadata = {
        "stretch": serialize_stretch(thermal.decoder.stretch),
        "notes": notes,
        "estimate_indices": [[indices[record] for record in part] for part in parts],
    }
    return metadata, iterate_files(thermal.source_records + color.records)


def _select_classes(
    requested: Sequence[str] | None, labeled: Sequence[Record], resolver: ClassNameResolver
) -> Sequence[str]:
    available = resolver.find_classes(box for record in labeled for box in record.boxes)
    if not available and not requested:
        raise CmstError("No frame has a labeled object, so name the classes: --classes person,car")
    for name in requested or ():
        if available and resolver.get_key(name) not in available:
            raise CmstError(
                f"--classes contains '{name}', and no labeled frame has one, so it would be "
                f"trained as background. {format_suggestion(name, available.values())}"
            )
    return requested or sorted(available.values())
