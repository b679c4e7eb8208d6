"""Preparing the datasets that the settings name in a directory, and loading their frames."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.data.classes import ClassMap, ClassNameResolver
from cmst_utils.data.file_index import get_dataset_root
from cmst_utils.data.generated.dataset import write_scenes
from cmst_utils.data.pixels.stretch import IntensityMapping, parse_stretch, serialize_stretch
from cmst_utils.data.preparation.cache import check_no_overlap, rebuild_if_stale
from cmst_utils.data.preparation.color_domain import ColorDomain
from cmst_utils.data.preparation.download import download_dataset
from cmst_utils.data.preparation.thermal_domain import ThermalDomain
from cmst_utils.data.preparation.validation import create_mapping_rows, iterate_files
from cmst_utils.data.readers import read_raw_dataset
from cmst_utils.data.records import RawDataset
from cmst_utils.data.writers.coco import read_frames, serialize_frames, write_chunks
from cmst_utils.params.datasets import DataSettings, ThermalSettings
from cmst_utils.structures.frames import SPLITS, UNLABELED, FrameSet, ThermalData

_MAPPING_COLUMNS = ["side", "source name", "mapped to", "boxes"]
_NO_COLOR_NOTE = (
    "There is no color source. To train on synthetic images, set color.path to a labeled color "
    "dataset, such as COCO."
)


@dataclass(frozen=True)
class PreparedData:
    thermal: ThermalData
    color: FrameSet
    classes: tuple[str, ...]  # empty in an unlabeled study
    generated: bool
    has_labels: bool
    thermal_format: str
    stretch: IntensityMapping | None
    notes: list[str]
    class_mapping: pd.DataFrame


def _read_thermal_source(path: Path, settings: ThermalSettings) -> RawDataset:
    """In a list of paths, `format` does not apply to a directory of unlabeled frames."""
    if settings.format and len(settings.paths) > 1:
        with suppress(CmstError):
            source = read_raw_dataset(path, settings.model_copy(update={"format": None}))
            if not source.has_labels:
                return source
    return read_raw_dataset(path, settings)


def read_thermal_domain(settings: ThermalSettings) -> ThermalDomain:
    sources = [_read_thermal_source(path, settings) for path in settings.paths]
    roots = [get_dataset_root(path) for path in settings.paths]
    return ThermalDomain(sources, settings, roots)


def _read_domains(settings: DataSettings, directory: Path) -> tuple[ThermalDomain, ColorDomain]:
    if not settings.thermal.paths:
        scenes = directory / "scenes"
        source, color_source = write_scenes(settings.scenes, scenes)
        thermal = ThermalDomain([source], ThermalSettings(split="official"), [scenes])
        thermal.split_frames(requires_training=True)
        thermal.source.notes[:] = ["Both domains are generated scenes, not real data."]
        return thermal, ColorDomain([color_source], [scenes], settings.color)
    paths = settings.color.path or []
    sources = [read_raw_dataset(path, settings.color) for path in paths]
    color = ColorDomain(sources, paths, settings.color)
    thermal = read_thermal_domain(settings.thermal)
    thermal.split_frames(requires_training=True)
    return thermal, color


def _select_classes(
    requested: Sequence[str],
    thermal: ThermalDomain,
    color: ColorDomain,
    resolver: ClassNameResolver,
) -> tuple[Sequence[str], list[str]]:
    """Select classes by training labels only. Also return notes on those that a domain lacks."""
    domains = {"thermal training frames": thermal.splits["train"]}
    domains |= {"color images": color.records} if color.sources else {}
    available = {
        domain: resolver.find_classes(box for record in records for box in record.boxes)
        for domain, records in domains.items()
    }
    names = {key: name for classes in available.values() for key, name in classes.items()}
    common_keys = [key for key in names if all(key in classes for classes in available.values())]
    for name in requested:
        if resolver.get_key(name) not in names:
            raise CmstError(
                f"classes contains '{name}', which no training image has. "
                f"{format_suggestion(name, sorted(names.values()))} class_aliases maps other names."
            )
    classes = requested or sorted(names[key] for key in common_keys)
    if not set(common_keys).intersection(map(resolver.get_key, classes)):
        details = " ".join(
            f"The {domain} have: {', '.join(domain_classes.values()) or 'none'}."
            for domain, domain_classes in available.items()
        )
        raise CmstError(
            f"The datasets have no shared class to detect. {details} Change classes, or map "
            "one dataset's names to the other's with class_aliases."
        )
    return classes, [
        f"The {domain} contain no '{name}'."
        for domain in available
        for name in classes
        if resolver.get_key(name) not in available[domain]
    ]


def _build_data(settings: DataSettings, directory: Path) -> tuple[dict[str, Any], Iterable[Path]]:
    thermal, color = _read_domains(settings, directory)
    resolver = ClassNameResolver(settings.class_aliases, settings.lookalikes)
    paths = [", ".join(map(str, thermal.roots)), *color.roots]
    sources = zip(paths, [thermal.source, *color.sources], strict=True)
    unlabeled_paths = [str(path) for path, source in sources if not source.has_labels]
    classes: Sequence[str] = ()
    if unlabeled_paths:
        notes = [f"No labels in {', '.join(unlabeled_paths)}: steps that need labels are skipped."]
    else:
        classes, notes = _select_classes(settings.classes or (), thermal, color, resolver)
    if not color.sources:
        notes.append(_NO_COLOR_NOTE)
    class_map = ClassMap(classes, resolver)
    thermal.write(directory / "thermal", class_map)
    entries = color.create_entries(class_map, thermal.compute_held_out_digests())
    chunks = serialize_frames(entries, classes, color.roots)
    write_chunks(directory / "color" / "train.json", chunks)
    metadata = {
        "thermal_format": thermal.source.format,
        "stretch": serialize_stretch(thermal.decoder.stretch),
        "notes": notes
        + [f"Thermal: {note}" for note in thermal.notes]
        + [f"Color: {note}" for note in color.notes],
        "class_mapping": create_mapping_rows("thermal", thermal.records, class_map)
        + create_mapping_rows("color", color.records, class_map),
    }
    return metadata, iterate_files(thermal.source_records + color.records)


@contextmanager
def lock_directory(directory: Path, sources: Sequence[Path]) -> Iterator[None]:
    """Lock `directory`, so that concurrent notebooks prepare it once."""
    check_no_overlap(directory, sources)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".lock"):
            yield
    except OSError as error:
        raise CmstError(f"Cannot prepare the data in {directory}: {error}.") from error


def _read_splits(directory: Path) -> ThermalData:
    paths = [directory / "thermal" / f"{name}.json" for name in (*SPLITS, UNLABELED)]
    return ThermalData(*map(read_frames, paths))


def prepare_data(settings: DataSettings, directory: Path) -> PreparedData:
    """Bring `directory` up to date with the datasets that the settings name, and load it."""
    directory = directory.resolve()
    thermal_paths = settings.thermal.paths
    for name, source in (("thermal", settings.thermal), ("color", settings.color)):
        if source.download and not source.path:
            raise CmstError(f"{name}.download needs a destination directory. Set {name}.path.")
    if settings.color.path and not thermal_paths:
        raise CmstError(
            "color.path is set and thermal.path is not. Set thermal.path to a thermal dataset, or "
            "unset both to use generated scenes."
        )
    sources = [*thermal_paths, *(settings.color.path or [])]
    data_settings = settings.model_dump(mode="json", include=set(DataSettings.model_fields))
    with lock_directory(directory, sources):
        if thermal_paths:
            download_dataset(settings.thermal.download or (), thermal_paths[0])
        if settings.color.path:
            download_dataset(settings.color.download or (), settings.color.path[0])
        build = partial(_build_data, settings, directory)
        metadata = rebuild_if_stale(directory, data_settings, sources, build)
        thermal = _read_splits(directory)
        color = read_frames(directory / "color" / "train.json")
    return PreparedData(
        thermal=thermal,
        color=color,
        classes=color.classes,
        generated=not thermal_paths,
        has_labels=bool(color.classes),
        thermal_format=metadata["thermal_format"],
        stretch=parse_stretch(metadata["stretch"]),
        notes=metadata["notes"],
        class_mapping=pd.DataFrame(metadata["class_mapping"], columns=_MAPPING_COLUMNS),
    )


def prepare_thermal(
    settings: ThermalSettings,
    classes: Sequence[str],
    directory: Path,
    resolver: ClassNameResolver | None = None,
) -> ThermalData:
    """Prepare an additional thermal dataset, which may lack `classes`, labels or a train split."""
    directory = directory.resolve()
    paths = settings.paths
    resolver = resolver or ClassNameResolver()
    if not paths:
        raise CmstError("An additional thermal dataset needs a path. Set it, or remove the entry.")

    def build() -> tuple[dict[str, Any], Iterable[Path]]:
        thermal = read_thermal_domain(settings)
        thermal.split_frames(requires_training=False)
        thermal.write(directory / "thermal", ClassMap(classes, resolver))
        return {"notes": thermal.notes}, iterate_files(thermal.source_records)

    with lock_directory(directory, paths):
        download_dataset(settings.download or (), paths[0])
        key = [settings.model_dump(mode="json"), classes, vars(resolver)]
        rebuild_if_stale(directory, key, paths, build)
        return _read_splits(directory)
