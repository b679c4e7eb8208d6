"""Distinguishing a dataset's unlabeled frames from its previews, masks and other modalities."""

import re
from collections.abc import Collection
from pathlib import Path

from cmst_utils.data.file_index import FileIndex, normalize_name
from cmst_utils.data.readers import pairing
from cmst_utils.data.readers.parsing import find_split_name
from cmst_utils.data.records import RawDataset, WarningCounter

_NON_FRAME_WORDS = {
    *(word for word, kind in pairing.KIND_BY_WORD.items() if kind != "thermal"),
    *("preview", "previews", "thumb", "thumbs", "thumbnail", "thumbnails", "overlay", "overlays"),
    *("annotated", "visualization", "visualizations", "viz", "predict", "predictions"),
    *("depth", "nir", "fusion", "fused", "seg", "gt", "label", "labels", "runs"),
}
_NUMBER = re.compile(r"\d+(?!\d|[_-]?bit)")  # except a bit depth
_IMAGE_DIRECTORY_NAMES = frozenset({"images", "jpegimages"})
_NON_FRAME_WARNING = "Unlabeled images skipped as previews, masks or another modality"
_OUTSIDE_WARNING = "Unlabeled images skipped because they are outside the image directories"


def _get_non_frame_words(file_index: FileIndex, image: Path) -> set[str]:
    words = re.split(r"[\W_]+", file_index.format_path(image))
    return _NON_FRAME_WORDS.intersection(word.rstrip("0123456789") for word in words)


def _get_file_type(image: Path) -> tuple[Path, str, str | None]:
    return image.parent, image.suffix.lower(), pairing.get_name_kind(image.stem)


def _get_directory_pattern(file_index: FileIndex, directory: Path) -> tuple[str, ...]:
    """Mask split names and numbers, so that train/video_1 and test/video_2 are equal."""
    names = file_index.get_parts(directory)
    return tuple("*" if find_split_name([name]) else _NUMBER.sub("#", name) for name in names)


def remove_non_frames(
    file_index: FileIndex, labeled: set[Path], candidates: list[Path], warnings: WarningCounter
) -> list[Path]:
    """Return the `candidates` that are frames of the same kind as the `labeled` images."""
    if not candidates:
        return []
    labeled_words = {word for image in labeled for word in _get_non_frame_words(file_index, image)}
    labeled_keys = {pairing.get_scene_key(file_index, image) for image in labeled}
    # If a.tiff duplicates the labeled a.png, then b.tiff in that directory is not a frame either.
    duplicates = (c for c in candidates if pairing.get_scene_key(file_index, c) in labeled_keys)
    duplicate_types = set(map(_get_file_type, duplicates))
    frames = []
    for image in candidates:
        has_other_words = not _get_non_frame_words(file_index, image) <= labeled_words
        if has_other_words or _get_file_type(image) in duplicate_types:
            warnings.add(_NON_FRAME_WARNING, "/".join(image.parts[-2:]))
        else:
            frames.append(image)
    return frames


def select_in_image_directories(
    file_index: FileIndex, labeled: set[Path], candidates: list[Path], warnings: WarningCounter
) -> list[Path]:
    """Return the `candidates` in the directories of the `labeled` images, or in similar ones."""
    directories = {image.parent for image in labeled}
    patterns = {_get_directory_pattern(file_index, directory) for directory in directories}
    containers = _IMAGE_DIRECTORY_NAMES.intersection(name for key in patterns for name in key)
    stems = {normalize_name(image.stem) for image in labeled}
    copy_directories = {image.parent for image in candidates if normalize_name(image.stem) in stems}
    for directory in {image.parent for image in candidates}:
        names = file_index.get_parts(directory)
        if (
            _get_directory_pattern(file_index, directory) in patterns
            or pairing.is_named_unlabeled(file_index, directory)
            or (containers.intersection(names) and directory not in copy_directories)
        ):
            directories.add(directory)
    for image in candidates:
        if image.parent not in directories:
            warnings.add(_OUTSIDE_WARNING, "/".join(image.parts[-2:]))
    return [image for image in candidates if image.parent in directories]


def list_candidate_images(file_index: FileIndex, declared_images: Collection[Path]) -> list[Path]:
    """Return `declared_images`, and the others that are neither copies nor of another camera."""
    if not declared_images:
        return file_index.images
    undeclared = [image for image in file_index.images if image not in declared_images]
    if undeclared:
        keys = {pairing.get_scene_key(file_index, image) for image in declared_images}
        kinds = {None, *(pairing.get_path_kind(file_index, image) for image in declared_images)}
        undeclared = [
            image
            for image in undeclared
            if pairing.is_named_unlabeled(file_index, image)
            or (
                pairing.get_scene_key(file_index, image) not in keys
                and pairing.get_path_kind(file_index, image) in kinds
            )
        ]
    return sorted([*declared_images, *undeclared], key=str)


def filter_unlabeled_records(
    file_index: FileIndex, dataset: RawDataset, declared_images: Collection[Path]
) -> None:
    """Remove the unlabeled records that are not frames, for formats with per-image label files.

    `declared_images` are in the format's standard image directories. If empty, all directories are.
    """
    labeled = {record.path for record in dataset.records if record.label_file}
    if not labeled:
        return
    warnings = WarningCounter()
    candidates = [record.path for record in dataset.records if not record.label_file]
    frames = remove_non_frames(file_index, labeled, candidates, warnings)
    outside = [image for image in frames if declared_images and image not in declared_images]
    frame_paths = labeled | (set(frames) - set(outside))
    frame_paths.update(select_in_image_directories(file_index, labeled, outside, warnings))
    dataset.records = [record for record in dataset.records if record.path in frame_paths]
    dataset.notes += warnings.format_notes()
