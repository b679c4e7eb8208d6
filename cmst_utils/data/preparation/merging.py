"""Combining the datasets in `thermal.path`, so that each frame counts once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from cmst_utils.data.file_index import normalize_name
from cmst_utils.data.preparation.decoding import FrameDecoder, FrameSummary
from cmst_utils.data.records import Record, WarningCounter
from cmst_utils.data.splitting.duplicates import is_reencoded_copy
from cmst_utils.data.splitting.frame_names import get_original_stem, strip_hashes

_BOX_TOLERANCE = 1.0  # pixels; label formats round differently
_MAX_CANDIDATES = 16  # frames with the same stem that are compared by content


def _have_same_boxes(first: Record, second: Record) -> bool:
    def sort_boxes(record: Record) -> list[tuple[str, bool, list[int]]]:
        return sorted(
            (normalize_name(box.name), box.ignore, [round(value) for value in box.corners])
            for box in record.boxes
        )

    return len(first.boxes) == len(second.boxes) and all(
        box[:2] == other[:2] and np.abs(np.subtract(box[2], other[2])).max() <= _BOX_TOLERANCE
        for box, other in zip(sort_boxes(first), sort_boxes(second), strict=True)
    )


def _group_copies(
    path_indices: Mapping[Record, int],
    summaries: Mapping[Record, FrameSummary],
    is_copy: Callable[[Record, Record], bool],
) -> list[list[Record]]:
    """Group frames with equal pixels, and re-encoded copies of one name in different paths."""
    groups: dict[str, list[Record]] = {}
    group_keys: dict[str, str] = {}
    records_by_stem: defaultdict[str, list[Record]] = defaultdict(list)
    stems = strip_hashes([get_original_stem(record) for record in path_indices])
    for record, stem in zip(path_indices, stems, strict=True):
        key = summaries[record].digest
        if key not in group_keys:
            originals = (
                other
                for other in records_by_stem[stem][:_MAX_CANDIDATES]
                if path_indices[other] != path_indices[record] and is_copy(record, other)
            )
            original = next(originals, None)
            group_keys[key] = group_keys[summaries[original].digest] if original else key
            records_by_stem[stem].append(record)
        groups.setdefault(group_keys[key], []).append(record)
    return list(groups.values())


def merge_copies(
    path_indices: Mapping[Record, int],
    summaries: Mapping[Record, FrameSummary],
    decoder: FrameDecoder,
    warnings: WarningCounter,
) -> dict[Record, Record]:
    """Map each retained record to its copy in the largest path, which has the original name.

    Labeled copies take priority, then later paths. Copies within one path are retained if all or
    none of them are labeled: splitting handles those.
    """

    def is_copy(first: Record, second: Record) -> bool:
        return is_reencoded_copy(
            first, second, lambda record: summaries[record].thumbnail, decoder.read_values
        )

    def get_priority(record: Record) -> tuple[bool, int]:
        return record.label_file is not None, path_indices[record]

    path_sizes = Counter(path_indices.values())

    def get_path_size(record: Record) -> int:
        return path_sizes[path_indices[record]]

    copies = {}
    for group in _group_copies(path_indices, summaries, is_copy):
        preferred = max(group, key=get_priority)
        original = max(group, key=get_path_size)
        for record in group:
            if get_priority(record) == get_priority(preferred):
                copies[record] = max(record, original, key=get_path_size)
                continue
            warnings.add("Copies of a frame, which counts once", record.path.name)
            if record.label_file and not _have_same_boxes(record, preferred):
                event = "Frames with conflicting labels, of which the last path's are used"
                warnings.add(event, preferred.path.name)
            preferred.sequence = preferred.sequence or record.sequence
            preferred.visible = preferred.visible or record.visible
            preferred.mask = preferred.mask or record.mask
            if record.label_file:
                preferred.split = preferred.split or record.split
    return {record: copies[record] for record in path_indices if record in copies}
