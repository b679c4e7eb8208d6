"""Parsing file names into a video prefix and a frame number."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cmst_utils.data.file_index import normalize_name
from cmst_utils.data.readers.parsing import find_split_name
from cmst_utils.data.records import Record, get_roboflow_source_stem

FLIR_NAME = re.compile(r"video-([A-Za-z0-9]+)-frame-(\d+)")
_HASH = re.compile(
    r"(?<![a-z0-9])([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[a-z0-9]{6,})(?![a-z0-9])"
)
_WORDS_AND_NUMBERS = re.compile(
    r"[a-z]*\d*[a-z]?|\d{8}t\d{6,9}z?|(?=.*[g-z])([a-z]*\d+){1,3}(?<=\d\d)[a-z]*"
)
_TIMESTAMP = re.compile(
    r"(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_t ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)"
    r"(?:[-_.]?(\d{3}))?(?=\D*$)"
)
_NUMBER = re.compile(r"(\d+)")
_NUMBER_SUFFIX = re.compile(r"(?<=\d)[a-z]$")  # as in MSRS's 00001D and 00002N
_GENERIC_DIRECTORY = re.compile(
    r"images?|imgs?|jpegimages|data|frames?|obj_\w+_data|(un)?labell?ed|(round|batch)[-_ ]?\d+"
)
_MIN_DISTINCT_FRACTION = 0.8


@dataclass(frozen=True, slots=True)
class FrameName:
    directory: str  # without split names
    stem: str  # without the hashes that labeling tools add
    template: str  # the stem without its numbers
    prefix: str  # the part that the frames of one video share
    number: int | None  # None: the name is not one of a numbered series

    @property
    def location(self) -> str:
        """`directory` without generic parts, such as `images`."""
        parts = self.directory.split("/")
        return "/".join(
            part for part in parts if not _GENERIC_DIRECTORY.fullmatch(normalize_name(part))
        )


def get_natural_key(text: str) -> list[str]:
    """Return a sort key under which frame 9 comes before frame 10."""
    return [token.zfill(24) if token.isdecimal() else token for token in _NUMBER.split(text)]


def get_record_sort_key(record: Record) -> tuple[list[str], int]:
    return get_natural_key(record.path.as_posix()), record.clip_frame_index or 0


def _is_hash(token: str) -> bool:
    return bool(_HASH.fullmatch(token)) and not _WORDS_AND_NUMBERS.fullmatch(token)


def strip_hashes(stems: Sequence[str]) -> list[str]:
    """Remove per-file hashes and UUIDs. A hash that several stems share is a video's id."""

    def get_position(match: re.Match[str]) -> tuple[bool, bool, int]:
        return match.start() == 0, match.end() == len(match.string), len(match[0])

    matches = [match for stem in set(stems) for match in _HASH.finditer(stem)]
    token_counts = Counter(match[0] for match in matches)
    # A hash can consist of digits alone, so tokens of one position and length vote together.
    votes: Counter[tuple[bool, bool, int]] = Counter()
    for match in matches:
        is_hash = token_counts[match[0]] == 1 and _is_hash(match[0])
        votes[get_position(match)] += 1 if is_hash else -1

    def replace_hash(match: re.Match[str]) -> str:
        return "" if token_counts[match[0]] == 1 and votes[get_position(match)] > 0 else match[0]

    return [_HASH.sub(replace_hash, stem).strip("-_ .") or stem for stem in stems]


def _convert_timestamp(match: re.Match[str]) -> str:
    """Return a monotonic timestamp in milliseconds, counting 31 days to a month."""
    total = 0
    for text, radix in zip(match.groups("0"), (1, 12, 31, 24, 60, 60, 1000), strict=True):
        total = total * radix + int(text)
    return str(total)


def get_original_stem(record: Record) -> str:
    stem = get_roboflow_source_stem(record) or record.path.stem
    flir = FLIR_NAME.search(stem)
    return normalize_name(flir[0] if flir else stem)


def _split_numbers(rows: list[list[str]]) -> list[tuple[str, int]]:
    """Return (prefix, frame number) for stems of one template. Odd columns are numbers."""
    varying = [i for i in range(1, len(rows[0]), 2) if len({row[i] for row in rows}) > 1]
    column = varying[-1] if varying else len(rows[0]) - 2
    prefixes = ["".join(row[:column] + row[column + 1 :]) for row in rows]
    stem_count = len(set(map(tuple, rows)))
    if len(varying) > 1 and len(set(prefixes)) > _MIN_DISTINCT_FRACTION * stem_count:
        # The other numbers identify files (a task id), not videos.
        prefixes = ["".join(rows[0][::2])] * len(rows)
    return [(prefix, int(row[column])) for prefix, row in zip(prefixes, rows, strict=True)]


def parse_names(records: Sequence[Record], relative_paths: Sequence[Path]) -> list[FrameName]:
    """Parse a dataset's names together, since only their variation shows what a part means."""
    stems = strip_hashes([get_original_stem(record) for record in records])
    tokens = [
        _NUMBER.split(_TIMESTAMP.sub(_convert_timestamp, _NUMBER_SUFFIX.sub("", stem)))
        for stem in stems
    ]
    # A stem that is one hash has no frame number, whatever digits it contains.
    tokens = [[stem] if _is_hash(stem) else row for stem, row in zip(stems, tokens, strict=True)]
    templates = ["#".join(row[::2]) for row in tokens]
    members = defaultdict(list)
    for index, template in enumerate(templates):
        members[template].append(index)
    numbered: dict[int, tuple[str, int]] = {}
    for indices in members.values():
        if len(tokens[indices[0]]) > 1 and len({stems[index] for index in indices}) > 1:
            numbered.update(zip(indices, _split_numbers([tokens[i] for i in indices]), strict=True))

    names = []
    for index, (record, path) in enumerate(zip(records, relative_paths, strict=True)):
        directory = "/".join(part for part in path.parts[:-1] if not find_split_name([part]))
        prefix, number = numbered.get(index, ("", None))
        if record.clip_frame_index is not None:
            prefix = stems[index]
            number = record.clip_frame_index
        names.append(FrameName(directory, stems[index], templates[index], prefix, number))
    return names
