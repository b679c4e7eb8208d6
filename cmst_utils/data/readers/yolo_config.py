"""The classes, row format and splits in a YOLO dataset's `data.yaml` and `classes.txt`."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from cmst_utils.common.errors import CmstError
from cmst_utils.data.classes import ClassNameResolver
from cmst_utils.data.file_index import FileIndex, group_by, normalize_name, parse_path
from cmst_utils.data.readers.lookup import PathIndex
from cmst_utils.data.readers.parsing import find_split_name, read_lines, read_text
from cmst_utils.data.readers.yolo_rows import BOX_TASKS, POLYGON_TASKS, RowFormat
from cmst_utils.data.records import WarningCounter

MAX_YAML_BYTES = 2**20
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_DATASET_KEY = re.compile(r"names|kpt_shape")


def _read_configs(file_index: FileIndex) -> dict[Path, dict[str, Any]]:
    """Read the YAML files that describe a dataset, with every scalar as text."""
    configs = {}
    for file in file_index.find_by_suffix(".yaml", ".yml"):
        if file_index.selected_file not in (None, file):
            continue
        text = read_text(file, MAX_YAML_BYTES)
        is_expected = file == file_index.selected_file or normalize_name(file.stem) == "data"
        if not is_expected and not _DATASET_KEY.search(text):
            continue
        try:
            content = yaml.load(text, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise CmstError(f"Cannot read {file} as YAML: {error}. Repair the file.") from error
        keys = {"names", "kpt_shape", *(("task", *_SPLIT_KEYS) if is_expected else ())}
        if isinstance(content, dict) and keys & content.keys():
            configs[file] = content
    return configs


def _parse_names(names: Any, file: Path) -> dict[int, str]:
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        str(index).isdecimal() and isinstance(name, str) for index, name in names.items()
    ):
        raise CmstError(f"In {file}, names must be a list, or a mapping from 0, 1, ... to names.")
    return {int(index): name for index, name in names.items()}


def _read_class_list(file: Path) -> dict[int, str]:
    """Read one name per line, optionally after its index."""
    return {i: re.sub(rf"^{i}[\s:]+", "", line) for i, line in enumerate(read_lines(file))}


def _parse_row_format(names: Mapping[int, str], content: dict[str, Any], file: Path) -> RowFormat:
    if shape := content.get("kpt_shape"):
        is_pair = isinstance(shape, list) and len(shape) == 2
        if not (is_pair and "".join(map(str, shape)).isdecimal()):
            raise CmstError(f"In {file}, kpt_shape must be like [17, 3], got {shape}.")
        return RowFormat(names, "pose", math.prod(int(size or 0) for size in shape))
    task = content.get("task")
    return RowFormat(names, task if task in (*BOX_TASKS, *POLYGON_TASKS) else None)


def _get_split_entries(content: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the (key, path) pairs of a config's splits."""
    values = {key: content.get(key) for key in _SPLIT_KEYS}
    return [
        (key, entry)
        for key, value in values.items()
        for entry in (value if isinstance(value, list) else [value])
        if isinstance(entry, str) and entry not in ("", "null", "~", "None")
    ]


class YoloConfig:
    """A dataset's YAML files and class lists. Each applies to the directory that contains it."""

    def __init__(
        self, file_index: FileIndex, default_names: Mapping[int, str] | None = None
    ) -> None:
        self._file_index = file_index
        self._default_names = default_names
        self._configs = _read_configs(file_index)
        self.class_lists = {
            file: _parse_names(content["names"], file)
            for file, content in self._configs.items()
            if "names" in content
        }
        if not (file_index.selected_file and self.class_lists):  # a selected YAML file has priority
            files = file_index.find_by_name("classes.txt", "_darknet.labels")
            files += file_index.find_by_suffix(".names")
            for file in files:
                if names := _read_class_list(file):
                    self.class_lists[file] = names
        self._files_by_directory = group_by(self._configs | self.class_lists, lambda f: f.parent)
        self._row_formats: dict[tuple[Path, Path], RowFormat] = {}

    def get_row_format(self, label_file: Path, image: Path) -> RowFormat:
        key = label_file.parent, image.parent
        if key not in self._row_formats:
            directories = dict.fromkeys((*label_file.parents, *image.parents))
            files = [file for d in directories for file in self._files_by_directory.get(d, ())]
            list_files = [file for file in files if file in self.class_lists]
            names = self._merge_names(list_files, label_file) if list_files else self._shared_names
            config_files = [file for file in files if file in self._configs] or self._configs
            formats = [_parse_row_format(names, self._configs[f], f) for f in config_files]
            self._row_formats[key] = next((f for f in formats if f.task), RowFormat(names))
        return self._row_formats[key]

    @cached_property
    def _shared_names(self) -> Mapping[int, str]:
        """The names for label files that have no class list in an ancestor directory."""
        root = self._file_index.root
        names = self._merge_names(list(self.class_lists), root) or self._default_names
        if names:
            return names
        raise CmstError(
            f"{root} has YOLO labels but no class names. Add data.yaml with `names`, "
            "or classes.txt with one name per line, or set format: folder to ignore the labels."
        )

    def _merge_names(self, files: Sequence[Path], subject: Path) -> dict[int, str]:
        """Merge class lists that apply to `subject`. They must agree on every shared index."""
        resolver = ClassNameResolver()
        first_entries: dict[int, tuple[str, Path]] = {}
        for file in files:
            for index, name in self.class_lists[file].items():
                first_name, first_file = first_entries.setdefault(index, (name, file))
                if resolver.get_key(name) != resolver.get_key(first_name):
                    raise CmstError(
                        f"Class {index} is '{first_name}' in {first_file} and '{name}' in {file}, "
                        f"and both could apply to {subject}. Correct or remove one of the lists, "
                        "or set the dataset's path to the YAML file to use."
                    )
        return {index: name for index, (name, _) in first_entries.items()}

    def list_split_images(self, warnings: WarningCounter) -> list[tuple[Path, str | None]]:
        """Return the (image, split) pairs that the YAML files declare."""
        images: list[tuple[Path, str | None]] = []
        unresolved = []
        for file in self._select_split_configs():
            for key, entry in _get_split_entries(self._configs[file]):
                if entry_images := self._list_entry_images(file, entry):
                    images += [(image, find_split_name([key])) for image in entry_images]
                else:
                    unresolved.append((file, key, entry))
        listed_images = {image for image, _ in images}
        for file, key, entry in unresolved:
            # Templates and Roboflow declare splits that do not exist, while listing every image.
            is_optional = key == "test" or (key != "train" and entry.startswith("../"))
            all_images = self._file_index.find_images_in("images") or self._file_index.images
            if not is_optional or not listed_images.issuperset(all_images):
                raise CmstError(
                    f"{file} has `{key}: {entry}`, which does not exist or contains no images. "
                    "Correct the path, or remove the entry."
                )
            warnings.add(f"Splits in {file.name} skipped because they have no images", entry)
        return images

    def _select_split_configs(self) -> Iterator[Path]:
        """Yield one YAML file for each outermost directory that has one with splits."""
        splits = {file: _get_split_entries(content) for file, content in self._configs.items()}
        files_by_directory = group_by(filter(splits.get, splits), lambda file: file.parent)
        for directory, files in files_by_directory.items():
            if any(parent in files_by_directory for parent in directory.parents):
                continue
            first, *others = [f for f in files if normalize_name(f.stem) == "data"] or files
            for file in others:
                if splits[file] != splits[first]:
                    raise CmstError(
                        f"{first} and {file} declare different splits. Set the dataset's path to "
                        "the YAML file to use."
                    )
            yield first

    @cached_property
    def _paths_by_parts(self) -> dict[tuple[str, ...], Path]:
        file_index = self._file_index
        paths = (file_index.root, *file_index.directories, *file_index.find_by_suffix(".txt"))
        return {file_index.get_parts(path): path for path in paths}

    @cached_property
    def _image_index(self) -> PathIndex:
        return PathIndex(self._file_index, self._file_index.images)

    def _list_entry_images(self, file: Path, entry: str) -> list[Path]:
        """Resolve `path`/`entry` by its longest tail that exists, in case the dataset was moved."""
        file_index = self._file_index
        full_path = parse_path(str(self._configs[file].get("path", ""))) / parse_path(entry)
        parts = tuple(normalize_name(part) for part in full_path.parts if part not in ("/", ".."))
        entry_parts = parse_path(entry).parts
        # A tail keeps the split's name: val/images must not resolve to images.
        min_length = min(1, len(entry_parts))
        if find_split_name(entry_parts[-2:-1]) and not find_split_name(entry_parts[-1:]):
            min_length = 2
        candidates = (
            self._paths_by_parts.get((*base, *parts[start:]))
            for start in range(len(parts) - min_length + 1)
            for base in (file_index.get_parts(file.parent), ())
        )
        if path := next(filter(None, candidates), None):
            if path.is_dir():
                return file_index.get_subtree(path).images
            return [self._image_index.locate_image(line, path) for line in read_lines(path)]
        external_path = Path(os.path.normpath(file.parent / full_path))
        if external_path.exists() and not external_path.is_relative_to(file_index.root):
            raise CmstError(
                f"{file} refers to {external_path}. Set the dataset's path to a directory that "
                "contains both."
            )
        return []
