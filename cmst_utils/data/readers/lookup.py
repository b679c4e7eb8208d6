"""Resolving the image paths that label files and split lists contain."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex, normalize_name, parse_path
from cmst_utils.data.readers.parsing import find_split_name

Parts = tuple[str, ...]
Tag = tuple[str, object]


class PathIndex:
    """Finds files by their trailing path components, without scanning files of the same name."""

    def __init__(self, file_index: FileIndex, files: Iterable[Path], by_stem: bool = False) -> None:
        self._file_index = file_index
        self._files_by_tail: dict[Parts, list[Path]] = defaultdict(list)
        self._tags_by_tail: dict[Parts, dict[Tag, set[Path]]] = {}
        self.directory_names: set[str] = set()
        for file in files:
            directories = file_index.get_parts(file)[:-1]
            self.directory_names.update(directories)
            parts = (*directories, normalize_name(file.stem if by_stem else file.name))
            for start in range(len(parts)):
                self._files_by_tail[parts[start:]].append(file)

    def find_file(self, entry: Path, source_file: Path) -> Path | None:
        """Return the file that `entry`, a path written in `source_file`, refers to.

        The longest common tail is selected, and the location and name of `source_file` break ties.
        """
        parts = tuple(map(normalize_name, entry.parts))
        tails = (parts[start:] for start in range(len(parts)))
        tail = next((tail for tail in tails if tail in self._files_by_tail), None)
        if not tail:
            return None
        candidates = self._files_by_tail[tail]
        # video_2/001.png is missing, even if video_1/001.png exists.
        if len(parts) > 1 and parts[-2] in self.directory_names:
            is_moved = len(candidates) == 1 and (entry.is_absolute() or ":" in parts[0])
            if not is_moved and ("directory", parts[-2]) not in self._get_tags(tail):
                return None
        if len(candidates) == 1:
            return candidates[0]
        return self._break_tie(tail, entry, source_file)

    def locate_image(self, name: str, label_file: Path) -> Path:
        """Return the path of the image that `label_file` names. It does not exist if missing."""
        entry = parse_path(name)
        base_count = len(self._file_index.get_parts(label_file)) if len(entry.parts) > 1 else 1
        paths = [Path(os.path.normpath(base / entry)) for base in label_file.parents[:base_count]]
        existing_path = next(filter(Path.is_file, paths), None)
        return existing_path or self.find_file(entry, label_file) or paths[0]

    def _get_tags(self, tail: Parts) -> dict[Tag, set[Path]]:
        """Group the files that end in `tail` by ancestor, by directory name and by split."""
        if tail not in self._tags_by_tail:
            groups: dict[Tag, set[Path]] = defaultdict(set)
            for file in self._files_by_tail[tail]:
                directories = self._file_index.get_parts(file)[:-1]
                groups["split", find_split_name(directories)].add(file)
                for depth, name in enumerate(directories, 1):
                    groups["directory", name].add(file)
                    groups["ancestor", directories[:depth]].add(file)
            self._tags_by_tail[tail] = groups
        return self._tags_by_tail[tail]

    def _break_tie(self, tail: Parts, entry: Path, source_file: Path) -> Path:
        groups = self._get_tags(tail)
        directories = self._file_index.get_parts(source_file)[:-1]
        stem = normalize_name(source_file.stem)
        names = (*directories, *entry.parts[:-1], stem, *stem.split("_", 1), stem.split("_")[-1])
        tags: list[Tag] = [("ancestor", directories[: end + 1]) for end in range(len(directories))]
        tags += [("directory", normalize_name(name)) for name in names]
        if split := find_split_name((*directories, stem)):
            tags.append(("split", split))
        matches: set[Path] = set()
        for group in sorted((groups[tag] for tag in tags if tag in groups), key=len):
            matches = matches & group or matches or group
        if len(matches) == 1:
            return next(iter(matches))
        candidates = sorted(matches or self._files_by_tail[tail])
        raise create_ambiguity_error(f"'{entry}' in {source_file}", candidates)


def create_ambiguity_error(subject: str, candidates: Sequence[Path]) -> CmstError:
    return CmstError(
        f"{subject} could refer to {candidates[0]} or {candidates[1]}. Make the names unique, or "
        "set the dataset's path to a directory that contains only one of the two."
    )
