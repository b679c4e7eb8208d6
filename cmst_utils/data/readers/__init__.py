"""One reader for each dataset layout, and the table that selects one."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.data.file_index import IMAGE_SUFFIXES, VIDEO_SUFFIXES, FileIndex
from cmst_utils.data.readers import (
    bdd100k,
    camel,
    coco,
    dsiac,
    flir,
    kaist,
    m3fd,
    paired,
    voc,
    yolo,
)
from cmst_utils.data.records import RawDataset
from cmst_utils.params.datasets import SourceSettings, ThermalSettings


class Reader(NamedTuple):
    matches_layout: Callable[[FileIndex], bool]
    read_dataset: Callable[..., RawDataset]  # takes a FileIndex and the domain's settings
    thermal_only: bool = False


# In order of detection: specific datasets before the general formats that they use.
READERS = {
    "flir": Reader(flir.matches_v1_layout, flir.read_v1, thermal_only=True),
    "flir_v2": Reader(flir.matches_v2_layout, flir.read_v2),
    "flir_aligned": Reader(flir.matches_aligned_layout, flir.read_aligned),
    "kaist": Reader(kaist.matches_layout, kaist.read_dataset),
    "camel": Reader(camel.matches_layout, camel.read_dataset),
    "dsiac": Reader(dsiac.matches_layout, dsiac.read_dataset, thermal_only=True),
    "m3fd": Reader(m3fd.matches_layout, m3fd.read_dataset),
    "llvip": Reader(paired.matches_llvip_layout, paired.read_llvip),
    "msrs": Reader(paired.matches_msrs_layout, paired.read_msrs),
    "hit_uav": Reader(voc.matches_hit_uav_layout, voc.read_hit_uav, thermal_only=True),
    "thermalworld": Reader(paired.matches_thermalworld_layout, paired.read_unlabeled),
    "bdd100k": Reader(bdd100k.matches_layout, bdd100k.read_dataset),
    "coco": Reader(coco.matches_layout, coco.read_dataset),
    "voc": Reader(voc.matches_layout, voc.read_dataset),
    "yolo": Reader(yolo.matches_layout, yolo.read_dataset),
    "folder": Reader(paired.matches_unlabeled_layout, paired.read_unlabeled),
}
_GENERAL_FORMATS = ("coco", "voc", "yolo")
_SINGLE_FILE_FORMATS = ("flir", "flir_v2", "kaist", "bdd100k", "coco", "yolo")

_UNSUPPORTED_IMAGE_SUFFIXES = (
    *(".avif", ".dng", ".exr", ".fff", ".fits", ".gif", ".hdr", ".heic", ".heif", ".is2"),
    *(".jfif", ".jp2", ".jxl", ".npz", ".pbm", ".pfm", ".raw", ".rjpg", ".tga"),
)


def _detect_format(file_index: FileIndex) -> str | None:
    names = _SINGLE_FILE_FORMATS if file_index.selected_file else READERS
    return next((name for name in names if READERS[name].matches_layout(file_index)), None)


def _describe_unsupported_files(file_index: FileIndex) -> list[str]:
    notes = []
    if videos := file_index.find_by_suffix(*VIDEO_SUFFIXES):
        notes.append(
            f"Video files are not read as a dataset: {len(videos):,} (first: {videos[0].name}). "
            "Extract their frames as images."
        )
    if images := file_index.find_by_suffix(*_UNSUPPORTED_IMAGE_SUFFIXES):
        notes.append(
            f"Files with an unsupported image suffix are not read: {len(images):,} (first: "
            f"{images[0].name}). Convert them to one of {', '.join(sorted(IMAGE_SUFFIXES))}."
        )
    return notes


def _check_has_images(file_index: FileIndex, name: str | None) -> None:
    """Raise if there is no image. COCO paths can be outside the root, and DSIAC has clips."""
    if file_index.images or name in ("coco", "dsiac"):
        return
    causes = " ".join(_describe_unsupported_files(file_index))
    if causes or name is None:
        suffixes = Counter(file.suffix.lower() or file.name for file in file_index.files)
        contents = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes.most_common(3))
        advice = causes or f"Files: {contents or 'none'}. Unpack any archive, or correct the path."
        raise CmstError(f"{file_index.root} contains no images. {advice}")


def _check_formats(file_index: FileIndex, dataset: RawDataset, settings: SourceSettings) -> None:
    """Raise if the dataset also has labels in another general format that add annotations."""
    box_counts = {record.path: len(record.boxes) for record in dataset.records}
    is_thermal = isinstance(settings, ThermalSettings)
    for name in _GENERAL_FORMATS[_GENERAL_FORMATS.index(dataset.format) + 1 :]:
        try:
            if not READERS[name].matches_layout(file_index):
                continue
            records = READERS[name].read_dataset(file_index, settings).records
        except CmstError as error:
            dataset.notes.append(f"Labels in the '{name}' format are not read: {error}")
            continue
        for record in records:
            # A color source reads only its training split.
            box_count = box_counts.get(record.path, 0 if is_thermal else len(record.boxes))
            if len(record.boxes) > box_count:
                raise CmstError(
                    f"{record.path} has {box_count} box(es) in the '{dataset.format}' labels and "
                    f"{len(record.boxes)} in {record.label_file}. Set format to {dataset.format} "
                    f"or {name}."
                )
        if file_count := len({record.label_file for record in records} - {None}):
            dataset.notes.append(
                f"Label files in the '{name}' format are not read, because '{dataset.format}' "
                f"labels cover their images: {file_count:,}."
            )


def read_raw_dataset(path: Path, settings: SourceSettings) -> RawDataset:
    """Read the dataset at `path`, in `settings.format` or else in the detected format."""
    file_index = FileIndex(path)
    name = settings.format or _detect_format(file_index)
    _check_has_images(file_index, name)
    if name is None:
        raise CmstError(
            f"{paired.find_label_file(file_index)} appears to contain labels in an unknown format. "
            "Export them as COCO JSON, YOLO or Pascal VOC, or set format: folder to ignore them."
        )
    if name not in READERS:
        raise CmstError(f"Unknown dataset format '{name}'. {format_suggestion(name, READERS)}")
    if READERS[name].thermal_only and not isinstance(settings, ThermalSettings):
        raise CmstError(f"{path} ({name}) has no labeled color images. Set another color.path.")
    dataset = READERS[name].read_dataset(file_index, settings)
    dataset.format = name
    dataset.notes += _describe_unsupported_files(file_index)
    if name in _GENERAL_FORMATS and not settings.format and not file_index.selected_file:
        _check_formats(file_index, dataset, settings)
    causes = "".join(f"{note} " for note in dataset.notes)
    if not dataset.records:
        raise CmstError(f"{path} has no frames as '{name}'. {causes}Check the path and format.")
    if dataset.has_labels and not any(record.label_file for record in dataset.records):
        if causes:  # such as label files that match no image
            raise CmstError(
                f"No image in {path} has a label file in the '{name}' layout. {causes}Add the "
                "labels, or set format: folder to read it as unlabeled."
            )
        dataset.has_labels = False
    return dataset
