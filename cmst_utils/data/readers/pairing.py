"""Classifying images as thermal, visible or mask, and pairing them by name."""

import re
from collections.abc import Sequence
from pathlib import Path

from cmst_utils.data.file_index import FileIndex, group_by, normalize_name
from cmst_utils.data.readers.parsing import get_directory_split
from cmst_utils.data.records import RawDataset, Record
from cmst_utils.params.datasets import ColorSettings, SourceSettings

_WORDS_BY_KIND = {
    "thermal": ("ir", "infrared", "thermal", "lwir", "mwir", "tir"),
    "visible": ("vi", "vis", "visible", "rgb", "color", "colour", "tv"),
    "mask": ("mask", "masks", "segmentation", "segmentationclass", "segmentationobject"),
}
KIND_BY_WORD = {word: kind for kind, words in _WORDS_BY_KIND.items() for word in words}
_MASK_DIRECTORY_NAMES = ("label_temp",)  # ThermalWorld's segments
_SEPARATORS = re.compile(r"[\s_-]+")
_ANY_WORD = f"(?:{'|'.join([*KIND_BY_WORD, *_MASK_DIRECTORY_NAMES])})"
_KIND_WORD = re.compile(rf"^{_ANY_WORD}(?:[\s_-]+|$)|[\s_-]+{_ANY_WORD}(?=[\s_-]|$)")
_CONTAINER = re.compile(r"|(jpeg)?images?|frames|labels?|annotations?|32|\d+[_-]?bit")

Key = tuple[str, ...]


def get_name_kind(name: str) -> str | None:
    """Return the image kind in a directory name or file stem, if it is unambiguous."""
    name = normalize_name(name)
    kinds = {KIND_BY_WORD[word] for word in _SEPARATORS.split(name) if word in KIND_BY_WORD}
    if name in _MASK_DIRECTORY_NAMES or "mask" in kinds:
        return "mask"
    return kinds.pop() if len(kinds) == 1 else None


def find_last_kind(names: Sequence[str]) -> str | None:
    return next(filter(None, map(get_name_kind, reversed(names))), None)


def get_path_kind(file_index: FileIndex, file: Path) -> str | None:
    """Return the kind in the file's stem, or else in its nearest directory that names one."""
    return find_last_kind((*file_index.get_parts(file)[:-1], file.stem))


def is_named_unlabeled(file_index: FileIndex, path: Path) -> bool:
    return bool(re.search("un(label|annotated)", file_index.format_path(path)))


def get_scene_key(file_index: FileIndex, file: Path) -> Key:
    """Return the path components common to one scene's images and label files."""
    directories = (_KIND_WORD.sub("", part) for part in file_index.get_parts(file)[:-1])
    scene_names = [name for name in directories if not _CONTAINER.fullmatch(name)]
    return (*scene_names, _KIND_WORD.sub("", normalize_name(file.stem)))


def _classify_images(file_index: FileIndex, keys: dict[Path, Key]) -> dict[Path, str | None]:
    """Return each image's kind, from its stem only if stems distinguish some paired images."""
    scenes = group_by(keys, lambda image: keys[image]).values()
    if any(len({get_name_kind(image.stem) for image in scene}) > 1 for scene in scenes):
        return {image: get_path_kind(file_index, image) for image in keys}
    return {image: find_last_kind(file_index.get_parts(image)[:-1]) for image in keys}


def pair_images(file_index: FileIndex, images: list[Path], settings: SourceSettings) -> RawDataset:
    """Create records for the `images` in the domain of `settings`, with their paired images."""
    is_color = isinstance(settings, ColorSettings)
    keys = {image: get_scene_key(file_index, image) for image in (*file_index.images, *images)}
    kinds = _classify_images(file_index, keys)
    other_kind = "thermal" if is_color else "visible"
    frames = [image for image in images if kinds[image] != "mask"]
    selected = [image for image in frames if kinds[image] != other_kind]
    # Reversed, so that the first image of each kind and scene is stored.
    paired_images = {(kinds[image], keys[image]): image for image in reversed(kinds)}
    classified = [i for i in selected if kinds[i] or is_named_unlabeled(file_index, i)]
    if any((other_kind, keys[image]) in paired_images for image in classified):
        selected = classified  # if both kinds exist, unclassified images are previews or similar
    records = [Record(i, split=get_directory_split(file_index, i)) for i in selected or frames]
    for record in records if selected and not is_color else ():
        record.visible = paired_images.get(("visible", keys[record.path]))
        record.mask = paired_images.get(("mask", keys[record.path]))
    used_keys = {keys[record.path] for record in records}
    dataset = RawDataset(records)
    if unused := [image for image in frames if keys[image] not in used_keys]:
        dataset.notes.append(
            f"Images skipped because their domain is different or unknown: {len(unused):,} "
            f"(first: {unused[0]})."
        )
    return dataset
