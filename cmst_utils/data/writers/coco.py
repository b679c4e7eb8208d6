"""Writing frames as COCO JSON, and reading that JSON back."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cmst_utils.common.files import atomic_path, check_format_version
from cmst_utils.data.classes import ClassMap
from cmst_utils.data.pixels.stretch import IntensityMapping
from cmst_utils.data.readers.coco import compact_polygons
from cmst_utils.data.readers.parsing import read_label_json
from cmst_utils.data.records import Record, convert_xywh_to_xyxy
from cmst_utils.structures.frames import ANY_CLASS, Frame, FrameSet, ImageFile

FORMAT_VERSION = 1
_BOX_DECIMALS = 3
_POLYGON_DECIMALS = 2


class Entry(NamedTuple):
    """A frame and its row of the JSON's `images`."""

    frame: Frame
    row: dict[str, Any]
    # (is_crowd, is_occluded) for each box, in source order. Empty: objects, then ignore regions.
    box_flags: Sequence[tuple[bool, bool]] = ()


class _Annotation(NamedTuple):
    corners: Sequence[float]
    label: int
    is_crowd: bool
    is_occluded: bool
    polygons: list[np.ndarray]


def _create_frame(row: dict[str, Any], annotations: list[_Annotation], root: Path) -> Frame:
    def get_paired_file(kind: str) -> ImageFile | None:
        name = row.get(f"{kind}_file")
        return ImageFile(root / name, row[f"{kind}_digest"]) if name else None

    objects = [box for box in annotations if not box.is_crowd]
    regions = [box for box in annotations if box.is_crowd]
    polygons = tuple(box.polygons for box in objects)
    return Frame(
        ImageFile(root / row["file_name"], row["digest"]),
        row["width"],
        row["height"],
        boxes=np.array([box.corners for box in objects], np.float32).reshape(-1, 4),
        labels=np.array([box.label for box in objects], np.int64),
        ignored_boxes=np.array([box.corners for box in regions], np.float32).reshape(-1, 4),
        ignored_labels=np.array([box.label for box in regions], np.int64),
        outlines=polygons if any(polygons) else (),
        sequence=row.get("sequence"),
        visible=get_paired_file("visible"),
        mask=get_paired_file("mask"),
        occluded=tuple(index for index, box in enumerate(objects) if box.is_occluded),
        is_labeled=row.get("is_labeled", True),
    )


def convert_record(record: Record, row: dict[str, Any], root: Path, class_map: ClassMap) -> Entry:
    """Convert a record with normalized boxes. Rounding makes the frame equal its stored form."""
    annotations = []
    for box in record.boxes:
        for label in class_map[box.name].labels:
            corners = [round(float(value), _BOX_DECIMALS) for value in box.corners]
            polygons = [
                polygon.astype(float).round(_POLYGON_DECIMALS).astype(np.float32)
                for polygon in box.polygons
                if np.isfinite(polygon).all()
            ]
            is_crowd = not class_map.is_object(box)
            annotations.append(_Annotation(corners, label, is_crowd, box.occluded, polygons))
    row = row if record.label_file else row | {"is_labeled": False}
    box_flags = [(box.is_crowd, box.is_occluded) for box in annotations]
    return Entry(_create_frame(row, annotations, root), row, box_flags)


def _serialize_boxes(entry: Entry, class_count: int) -> Iterator[dict[str, Any]]:
    frame = entry.frame
    no_polygons = repeat(list[np.ndarray]())
    objects = zip(frame.boxes, frame.labels, frame.outlines or no_polygons, strict=False)
    regions = zip(frame.ignored_boxes, frame.ignored_labels, no_polygons, strict=False)
    flags = [(False, index in frame.occluded) for index in range(len(frame.boxes))]
    flags += [(True, False)] * len(frame.ignored_boxes)
    for is_crowd, is_occluded in entry.box_flags or flags:
        corners, label, polygons = next(regions if is_crowd else objects)
        left, top, right, bottom = (round(value, _BOX_DECIMALS) for value in corners.tolist())
        width = round(right - left, _BOX_DECIMALS)
        height = round(bottom - top, _BOX_DECIMALS)
        row: dict[str, Any] = {
            "bbox": [left, top, width, height],
            "area": round(width * height, _BOX_DECIMALS),
            "iscrowd": int(is_crowd),
        }
        if polygons:
            row["segmentation"] = [
                points.astype(float).round(_POLYGON_DECIMALS).ravel().tolist()
                for points in polygons
            ]
        if is_occluded:
            row["occluded"] = 1
        if label == ANY_CLASS:  # COCO has no such category, so each class gets a copy
            row["any_class"] = 1
        for class_index in range(class_count) if label == ANY_CLASS else [int(label)]:
            yield {"category_id": class_index + 1, **row}


def serialize_frames(
    entries: Sequence[Entry],
    classes: Sequence[str],
    roots: Sequence[Path] = (),
    stretch: IntensityMapping | None = None,
) -> Iterator[str]:
    """Yield one split's JSON in chunks: as one string, COCO's polygons would take gigabytes.

    In an image row with `root`, `file_name` is relative to `roots[root]`.
    """
    header = {
        "info": {
            "format_version": FORMAT_VERSION,
            "roots": list(map(str, roots)),
            "stretch": asdict(stretch) if stretch else None,
        },
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
        "images": [{"id": index, **entry.row} for index, entry in enumerate(entries, 1)],
    }
    rows = (
        {"image_id": image_id, **row}
        for image_id, entry in enumerate(entries, 1)
        for row in _serialize_boxes(entry, len(classes))
    )
    yield json.dumps(header).removesuffix("}") + ', "annotations": ['
    for index, row in enumerate(rows):
        yield ("," if index else "") + "\n" + json.dumps({"id": index + 1, **row})
    yield "\n]}\n"


def write_chunks(path: Path, chunks: Iterator[str]) -> None:
    """Write the output of `serialize_frames` atomically."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(chunks)


def _parse_annotations(rows: list[dict[str, Any]]) -> list[_Annotation]:
    return [
        _Annotation(
            convert_xywh_to_xyxy(*row["bbox"]),
            ANY_CLASS if "any_class" in row else row["category_id"] - 1,
            bool(row["iscrowd"]),
            "occluded" in row,
            list(row.get("segmentation", ())),
        )
        for row in rows
        if "any_class" not in row or row["category_id"] == 1
    ]


def read_frames(path: Path) -> FrameSet:
    """Read a prepared split."""
    content = read_label_json(path, compact_polygons)
    check_format_version(content.get("info", {}).get("format_version"), FORMAT_VERSION, path)
    roots = [Path(root) for root in content["info"]["roots"]] or [path.parent]
    rows = defaultdict(list)
    for row in content["annotations"]:
        rows[row["image_id"]].append(row)
    frames = (
        _create_frame(image, _parse_annotations(rows[image["id"]]), roots[image.get("root", 0)])
        for image in content["images"]
    )
    return FrameSet(tuple(frames), tuple(category["name"] for category in content["categories"]))
