"""The rows of YOLO label files: boxes, polygons, oriented boxes and poses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.readers.parsing import INVALID_CORNERS, parse_row, read_head, read_text
from cmst_utils.data.records import Box, Record, WarningCounter, convert_xywh_to_xyxy

BOX_TASKS = ("detect", "pose")
POLYGON_TASKS = ("segment", "obb")
_KEYPOINT_MARGIN = 0.1  # fraction of the box size by which a keypoint may lie outside its box
_POSE_ERROR = (
    "{} could be a polygon, or a box followed by pose keypoints or other columns. Declare it in "
    "data.yaml: `kpt_shape: [count, dimensions]` for poses, `task: detect` for other columns, or "
    "`task: segment` for polygons."
)


class RowFormat(NamedTuple):
    """The class names and row layout that a dataset declares."""

    names: Mapping[int, str]
    task: str | None = None
    keypoint_value_count: int | None = None  # the product of `kpt_shape`


def has_label_rows(file: Path) -> bool:
    rows = map(parse_row, read_head(file, errors="replace").splitlines())
    return any(len(row) >= 5 and row[0].is_integer() for row in rows)


def create_box(class_index: float, values: Sequence[float], row_format: RowFormat) -> Box:
    """`values` is `x y w h ...` or `x y x y x y ... [score]`, with coordinates in [0, 1]."""
    name = row_format.names.get(int(class_index), "") if class_index.is_integer() else ""
    if len(values) < 4 or not class_index.is_integer():
        return Box(name, INVALID_CORNERS)
    if len(values) < 6 or row_format.task in BOX_TASKS:
        x, y, width, height = values[:4]
        return Box(name, convert_xywh_to_xyxy(x - width / 2, y - height / 2, width, height))
    points = np.array(values[: len(values) // 2 * 2]).reshape(-1, 2)
    return Box(name, (*points.min(0).tolist(), *points.max(0).tolist()), polygons=(points,))


def _has_integer_columns(values: Sequence[float]) -> bool:
    """Whether a box is followed by keypoint visibility flags, or by a score and a track id."""
    if max(values[:4]) > 1:
        return False
    if len(values) == 6:
        return values[5].is_integer() and values[5] > 1
    flags = values[6::3]
    return len(values) % 3 != 0 and 2 in flags and set(flags) <= {0, 1, 2}


def _has_pose_geometry(values: Sequence[float]) -> bool:
    """Whether the points lie in the box `values[:4]`, and its (w, h) as a vertex would not."""
    center_x, center_y, width, height = values[:4]

    def is_inside(x: float, y: float) -> bool:
        limit = 0.5 + _KEYPOINT_MARGIN
        return abs(x - center_x) <= limit * width and abs(y - center_y) <= limit * height

    return (
        not is_inside(width, height)
        and any(
            all(
                is_inside(x, y) or x == y == 0  # (0, 0) marks an unlabeled keypoint
                for x, y in zip(values[4::step], values[5::step], strict=False)
            )
            for step in (2, 3)
        )
    )


class RowReader:
    """Reads a dataset's label files, and rejects ambiguous rows of an undeclared format."""

    def __init__(self, warnings: WarningCounter) -> None:
        self._warnings = warnings
        self._polygon_count = 0
        self._pose_like_rows: list[str] = []

    def read_labels(self, record: Record, file: Path, row_format: RowFormat) -> None:
        record.label_file = file
        record.is_normalized = True
        record.boxes = []
        for line_number, line in enumerate(read_text(file).splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                class_index, *values = parse_row(line) or [np.nan]
                if len(values) > 4 and class_index.is_integer():
                    self._check_extra_columns(values, row_format, file, line_number)
                record.boxes.append(create_box(class_index, values, row_format))

    def check_polygons(self) -> None:
        """Call after the last file. One polygon can resemble a pose, but most of them do not."""
        if len(self._pose_like_rows) > self._polygon_count / 2:
            raise CmstError(_POSE_ERROR.format(self._pose_like_rows[0]))

    def _check_extra_columns(
        self, values: Sequence[float], row_format: RowFormat, file: Path, line_number: int
    ) -> None:
        location = f"{file}, line {line_number}"
        keypoint_value_count = row_format.keypoint_value_count
        if keypoint_value_count and len(values) > 5:
            if len(values) - 4 - keypoint_value_count not in (0, 1, 2):  # with score and track id
                raise CmstError(
                    f"{location} has {len(values) - 4} values after the box, but kpt_shape "
                    f"declares {keypoint_value_count}. Correct the row or kpt_shape."
                )
            event = "Pose rows read as boxes, without their keypoints"
        elif row_format.task in BOX_TASKS:
            event = "Rows read as boxes, without their extra columns"
        elif len(values) == 5:
            if values[4] < 0 or (values[4] > 1 and not values[4].is_integer()):
                raise CmstError(
                    f"{location} ends in {values[4]:g}, which could be a rotation angle or a "
                    "score. Export oriented boxes as four corners, or add `task: detect` to "
                    "data.yaml to ignore the column."
                )
            event = "Rows read as boxes, without their sixth column (a score or track id)"
        else:
            event = "Polygon or oriented rows read as their enclosing boxes"
            if row_format.task is None:
                if _has_integer_columns(values):
                    raise CmstError(_POSE_ERROR.format(location))
                self._polygon_count += 1
                if _has_pose_geometry(values):
                    self._pose_like_rows.append(location)
        self._warnings.add(event, file.name)
