"""The DSIAC ATR database: ARF clips, AGT ground truth and metric files."""

import math
from collections.abc import Collection
from pathlib import Path
from statistics import median

from cmst_utils.data.file_index import FileIndex, index_by_stem, normalize_name
from cmst_utils.data.readers.agt import Target, normalize_player_id, parse_targets
from cmst_utils.data.readers.arf import read_header
from cmst_utils.data.readers.parsing import parse_number, read_text
from cmst_utils.data.records import Box, RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import ThermalSettings

CLASS_NAMES = {
    **dict.fromkeys(("PICKUP", "SUV"), "car"),
    **dict.fromkeys(("MAN", "HUMAN", "PERSON", "PEOPLE", "PEDESTRIAN"), "person"),
}
_DEFAULT_FRAME_STEP = 10
_FRAME_OFFSET = 1799  # some files continue the frame numbers of an earlier clip
_RANGE_TOLERANCE = 1.05  # targets move in a circle at their nominal range
_MISLABELED_CLIPS = ("cegr02015_0097",)
_VISIBLE_SENSOR = "i1co"

TopLeftCorners = dict[tuple[int, str], tuple[float, float]]  # by frame number and player id


def parse_metrics(text: str) -> TopLeftCorners:
    corners = {}
    for row in (line.split(",") for line in text.splitlines()):
        if len(row) > 10 and parse_number(row[5]).is_integer():
            key = int(parse_number(row[5])), normalize_player_id(row[6])
            corners[key] = parse_number(row[9]), parse_number(row[10])
    return corners


def _get_frame_offset(frame_numbers: Collection[int], frame_count: int) -> int:
    is_offset = min(frame_numbers) > _FRAME_OFFSET and max(frame_numbers) > frame_count
    return _FRAME_OFFSET if is_offset else 0


def _create_box(target: Target, left: float, top: float) -> Box:
    name = CLASS_NAMES.get(target.target_type, "other vehicle")
    return Box(name, (left, top, 2 * target.x - left, 2 * target.y - top))


def _get_skip_reason(targets: list[Target], has_boxes: bool, max_range: float) -> str | None:
    objects = [target for target in targets if target.target_type in CLASS_NAMES]
    distances = [target.distance for target in objects if math.isfinite(target.distance)]
    if not objects:
        return "contain no person or civilian vehicle"
    if distances and median(distances) > _RANGE_TOLERANCE * max_range:
        return f"are farther than {max_range:g} m"
    return None if has_boxes else "have no boxes"


def _read_clip(
    clip: Path, agt_file: Path, bbox_file: Path, settings: ThermalSettings, warnings: WarningCounter
) -> list[Record]:
    targets_by_frame = parse_targets(read_text(agt_file), agt_file)
    corners = parse_metrics(read_text(bbox_file))
    all_targets = [target for targets in targets_by_frame.values() for target in targets]
    if reason := _get_skip_reason(all_targets, bool(corners), settings.max_range):
        types = ", ".join(sorted({target.target_type for target in all_targets}))
        warnings.add(f"Clips skipped because they {reason}", f"{clip.stem} ({types or 'empty'})")
        return []
    frame_count = read_header(clip).frame_count
    agt_offset = _get_frame_offset(targets_by_frame, frame_count)
    bbox_offset = _get_frame_offset([frame for frame, _ in corners], frame_count)
    records = []
    for frame in range(1, frame_count + 1, settings.frame_step or _DEFAULT_FRAME_STEP):
        targets = targets_by_frame.get(frame + agt_offset)
        pairs = [(t, corners.get((frame + bbox_offset, t.player_id))) for t in targets or ()]
        if targets is None or any(t.target_type in CLASS_NAMES and not xy for t, xy in pairs):
            warnings.add("Frames skipped because a target has no box", f"{clip.stem}, {frame}")
            continue
        boxes = [_create_box(target, *corner) for target, corner in pairs if corner]
        records.append(
            Record(clip, boxes, sequence=clip.stem, label_file=agt_file, clip_frame_index=frame - 1)
        )
    return records


def matches_layout(file_index: FileIndex) -> bool:
    return bool(file_index.find_by_suffix(".arf"))


def read_dataset(file_index: FileIndex, settings: ThermalSettings) -> RawDataset:
    agt_files = index_by_stem(file_index.find_by_suffix(".agt"))
    bbox_files = index_by_stem(file_index.find_by_suffix(".bbox_met"))
    records = []
    warnings = WarningCounter()
    for clip in file_index.find_by_suffix(".arf"):
        stem = normalize_name(clip.stem)
        if stem.startswith(_VISIBLE_SENSOR):
            continue
        if stem in _MISLABELED_CLIPS:
            warnings.add("Clips skipped because their boxes are known to be incorrect", clip.stem)
        elif stem in agt_files and stem in bbox_files:
            records += _read_clip(clip, agt_files[stem], bbox_files[stem], settings, warnings)
        else:
            warnings.add("Clips skipped because their AGT or bbox_met file is missing", clip.stem)
    return RawDataset(records, notes=warnings.format_notes())
