"""Converting a record's boxes to pixel coordinates of its upright image."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import ImageMetadata
from cmst_utils.data.pixels.orientation import is_reoriented, orient_points, orient_size
from cmst_utils.data.records import Box, Corners, Record, WarningCounter

_DROPPED_NOTE = "Boxes dropped as unreadable, empty or outside the image"
_UNKNOWN_CLASS_NOTE = "Boxes dropped because their class is not in the class list"
_UNITS_HINT = "the units: YOLO labels are fractions of the image, and the others are pixels."
_TOLERANCE = 0.01  # pixels by which a label file's rounding may overshoot


def clip_box(corners: Corners, width: int, height: int) -> Corners | None:
    """Return the intersection of a box and the image, or None if it is empty."""
    if not math.isfinite(sum(corners)):
        return None
    left, top = (max(value, 0) for value in corners[:2])
    right, bottom = map(min, corners[2:], (width, height))
    return (left, top, right, bottom) if min(right - left, bottom - top) > _TOLERANCE else None


def _transform_box(
    box: Box, scale: tuple[int, int], orientation: int, size: tuple[int, int]
) -> Box:
    """Scale a box and its polygons, then apply the EXIF `orientation`."""
    left, top, right, bottom = box.corners
    if not (left < right and top < bottom):
        return box
    with np.errstate(over="ignore", invalid="ignore"):
        corners, *polygons = (
            orient_points(points * scale, orientation, size)
            for points in (np.reshape(box.corners, (2, 2)), *box.polygons)
        )
    ordered = (*corners.min(0).tolist(), *corners.max(0).tolist())
    return box._replace(corners=ordered, polygons=tuple(polygons))


def _is_drawn_on_stored(record: Record, metadata: ImageMetadata) -> bool | None:
    """Whether `label_size` is the size before EXIF rotation; None if that is ambiguous."""
    upright = metadata.width, metadata.height
    stored = orient_size(*upright, metadata.orientation)
    if stored == upright or record.label_size not in (stored, upright):
        return None
    return record.label_size == stored


def _check_stated_size(record: Record, metadata: ImageMetadata, warnings: WarningCounter) -> None:
    size = metadata.width, metadata.height
    if not record.boxes or not record.label_size or sorted(record.label_size) == sorted(size):
        return
    width, height = record.label_size
    has_same_aspect_ratio = math.isclose(width / height, size[0] / size[1], rel_tol=0.01)
    overshoots = any(
        size[0] + 1 < box.corners[2] <= width or size[1] + 1 < box.corners[3] <= height
        for box in record.boxes
    )
    if has_same_aspect_ratio or overshoots:
        raise CmstError(
            f"{record.label_file} was drawn on a {width:g}x{height:g} image, and {record.path} is "
            f"{size[0]}x{size[1]}. Use the original images, or correct the labels and their size."
        )
    warnings.add("Images whose labels state another size (actual size used)", record.path.name)


def normalize_boxes(
    records: Sequence[Record],
    images: Sequence[ImageMetadata],
    drawn_on: str,
    warnings: WarningCounter,
) -> None:
    """Replace each record's boxes with valid ones, in pixels of the upright image."""
    # An image whose size is ambiguous follows the other images of its label file.
    stored_flags = [_is_drawn_on_stored(*pair) for pair in zip(records, images, strict=True)]
    stored_label_files = {record.label_file for record in compress(records, stored_flags)}
    for record, metadata, is_stored in zip(records, images, stored_flags, strict=True):
        _check_stated_size(record, metadata, warnings)
        if drawn_on != "auto":
            is_stored = drawn_on == "stored"
        elif is_stored is None:
            is_stored = record.label_file in stored_label_files
        orientation = metadata.orientation if is_stored else 1
        if is_reoriented(metadata.orientation) and record.boxes:
            value = "stored" if is_stored else "upright"
            warnings.add(f"EXIF-rotated images with boxes_drawn_on: {value}", record.path.name)
        size = metadata.width, metadata.height
        if record.is_normalized or is_reoriented(orientation):
            scale = orient_size(*size, orientation) if record.is_normalized else (1, 1)
            record.boxes = [_transform_box(box, scale, orientation, size) for box in record.boxes]
        record.boxes = list(_clip_boxes(record, size, warnings))
        record.is_normalized = False


def _clip_boxes(record: Record, size: tuple[int, int], warnings: WarningCounter) -> Iterator[Box]:
    for box in record.boxes:
        corners = clip_box(box.corners, *size)
        if corners is None or not box.name:
            event = _DROPPED_NOTE if corners is None else _UNKNOWN_CLASS_NOTE
            warnings.add(event, record.path.name)
            continue
        if math.dist(corners, box.corners) > 2 * _TOLERANCE:
            warnings.add("Boxes clipped to the image", record.path.name)
        yield box if corners == box.corners else box._replace(corners=corners)


def check_box_validity(records: Sequence[Record], warnings: WarningCounter) -> None:
    """Raise if most boxes are invalid, which indicates a misread label format."""
    boxes = [box for record in records for box in record.boxes]
    dropped_count = warnings.counts[_DROPPED_NOTE] + warnings.counts[_UNKNOWN_CLASS_NOTE]
    if dropped_count > max(1, len(boxes)):
        example = warnings.examples.get(_DROPPED_NOTE) or warnings.examples[_UNKNOWN_CLASS_NOTE]
        raise CmstError(
            f"Most boxes ({dropped_count:,}) are unreadable, of an unlisted class or outside "
            f"their image, first for {example}. Check the format, the class list and {_UNITS_HINT}"
        )
    if sum(max(box.corners) <= 2 for box in boxes) > max(1, len(boxes) / 2):
        label_file = next(record.label_file for record in records if record.boxes)
        raise CmstError(
            f"Most boxes lie within 2 pixels of the top-left corner, as in {label_file}. "
            f"Check {_UNITS_HINT}"
        )
