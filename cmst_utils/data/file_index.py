"""Listing a dataset's files, and detecting changes to them."""

import hashlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cmst_utils.common.errors import CmstError

MAX_DEPTH = 32
IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".npy", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".csq", ".flv", ".h264", ".h265", ".m4v", ".mjpeg", ".mjpg"),
    *(".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".seq", ".ts", ".webm", ".wmv"),
)
_SYSTEM_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})


def walk_files(directory: str | Path, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the non-system files under `directory` in name order, following symlinks."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    if len(ancestors) > MAX_DEPTH:
        raise CmstError(f"{directory} is more than {MAX_DEPTH} directories deep. Flatten it.")
    try:
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
                continue
            if entry.is_dir():
                yield from walk_files(entry.path, (*ancestors, real_path))
            elif entry.is_file() or entry.is_symlink():
                yield entry.path
    except OSError as error:
        raise CmstError(f"Cannot list {directory}: {error.strerror}. Check the path.") from error


def hash_file_metadata(paths: Iterable[str | Path]) -> str:
    """Hash the name, size, mtime and ctime of each file in or under `paths`."""
    hasher = hashlib.sha256()
    for path in paths:
        for file in walk_files(path) if Path(path).is_dir() else [path]:
            try:
                status = os.stat(file)  # noqa: PTH116 (a Path per file would triple the time)
                metadata = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            except OSError:
                metadata = (-1, 0, 0)
            hasher.update(ascii((str(file), metadata)).encode())
    return hasher.hexdigest()


def normalize_name(name: str) -> str:
    """Normalize case and Unicode composition, as case-insensitive file systems do."""
    return unicodedata.normalize("NFC", name).casefold()


def index_by_stem(files: Iterable[Path]) -> dict[str, Path]:
    return {normalize_name(file.stem): file for file in files}


def group_by[T, K](items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups


def parse_path(text: str) -> Path:
    """Parse a path from a label file, which may have been written on Windows."""
    return Path(text.strip().replace("\\", "/"))


def get_dataset_root(path: Path) -> Path:
    """Return the root directory of a dataset. `path` is that directory or a label file."""
    if not path.exists():
        raise CmstError(f"{path} does not exist. Set the path to the dataset as downloaded.")
    if path.is_dir():
        return path
    return path.parents[1] if normalize_name(path.parent.name) == "annotations" else path.parent


class FileIndex:
    """A dataset's files, listed once. `selected_file` is `path` if that is a label file."""

    def __init__(self, path: Path, files: Iterable[Path] | None = None) -> None:
        self.root = get_dataset_root(path)
        self.selected_file = None if path == self.root else path
        self.files = list(map(Path, walk_files(self.root)) if files is None else files)
        self._by_suffix = group_by(self.files, lambda file: file.suffix.lower())

    @cached_property
    def _files_by_ancestor(self) -> dict[tuple[str, ...], list[Path]]:
        files_by_ancestor = defaultdict(list)
        for file in self.files:
            parts = file.parts
            for depth in range(len(self.root.parts), len(parts)):
                files_by_ancestor[parts[:depth]].append(file)
        return dict(files_by_ancestor)

    def get_subtree(self, directory: Path) -> "FileIndex":
        return FileIndex(directory, self._files_by_ancestor.get(directory.parts, ()))

    def find_by_suffix(self, *suffixes: str) -> list[Path]:
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, ())]

    def find_by_name(self, *names: str) -> list[Path]:
        return [
            file
            for name in names
            for file in self.find_by_suffix(Path(name).suffix)
            if normalize_name(file.name) == name
        ]

    def select_files(self, default_files: list[Path]) -> list[Path]:
        return [self.selected_file] if self.selected_file else default_files

    def get_parts(self, path: Path) -> tuple[str, ...]:
        """Return the normalized components of `path`, relative to the root."""
        return tuple(map(normalize_name, path.parts[len(self.root.parts) :]))

    def format_path(self, path: Path) -> str:
        return "/".join(self.get_parts(path))

    @cached_property
    def images(self) -> list[Path]:
        """The image files. A `.npy` beside an image with the same stem is a trainer's cache."""
        images = self.find_by_suffix(*sorted(IMAGE_SUFFIXES - {".npy"}))
        arrays = self.find_by_suffix(".npy")
        cache_files = {image.with_suffix(".npy") for image in images} if arrays else set()
        return sorted(images + [array for array in arrays if array not in cache_files], key=str)

    @cached_property
    def image_stems(self) -> set[str]:
        return set(index_by_stem(self.images))

    def find_images_in(self, *directory_names: str) -> list[Path]:
        """Return the images at any depth below a directory with one of `directory_names`."""
        names = set(directory_names)
        return [image for image in self.images if names.intersection(self.get_parts(image)[:-1])]

    @cached_property
    def directories(self) -> list[Path]:
        """The directories below the root that contain files at any depth, shallowest first."""
        leaves = {file.parts[len(self.root.parts) : -1] for file in self.files}
        nested = {leaf[: end + 1] for leaf in leaves for end in range(len(leaf))}
        return [self.root.joinpath(*parts) for parts in sorted(nested, key=lambda p: (len(p), p))]

    @cached_property
    def directory_names(self) -> set[str]:
        return {normalize_name(directory.name) for directory in self.directories}

    def find_directories(self, name: str) -> list[Path]:
        return [path for path in self.directories if normalize_name(path.name) == name]
