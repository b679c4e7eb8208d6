"""The readers' output: a dataset's images and labels, with its original class names."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

Corners = tuple[float, float, float, float]


class Box(NamedTuple):
    name: str
    corners: Corners  # x1, y1, x2, y2
    ignore: bool = False  # a crowd, or marked as difficult
    polygons: tuple[np.ndarray, ...] = ()  # each (P, 2)
    occluded: bool = False


@dataclass(slots=True, eq=False)
class Record:
    """One image of a dataset as downloaded."""

    path: Path
    boxes: list[Box] = field(default_factory=list)
    split: str | None = None
    sequence: str | None = None
    visible: Path | None = None
    mask: Path | None = None
    label_file: Path | None = None  # None: unlabeled. Set, with no boxes: background
    label_size: tuple[float, float] | None = None  # (width, height) in the label file
    is_normalized: bool = False  # the boxes are in fractions of the width and height
    clip_frame_index: int | None = None  # zero-based frame index, if `path` is an ARF clip


@dataclass
class RawDataset:
    records: list[Record]
    has_labels: bool = True
    split_leaks: bool = False  # the official split is known to divide a scene between splits
    notes: list[str] = field(default_factory=list)
    format: str = ""


class WarningCounter:
    """Counts each warning about a dataset, and stores its first example."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, object] = {}

    def add(self, event: str, example: object) -> None:
        self.counts[event] += 1
        self.examples.setdefault(event, example)

    def format_notes(self) -> list[str]:
        return [
            f"{event}: {count:,} (first: {self.examples[event]})."
            for event, count in self.counts.items()
        ]


def convert_xywh_to_xyxy(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def get_roboflow_source_stem(record: Record) -> str | None:
    """Return the stem of the original frame if `record` is a Roboflow copy."""
    original, marker, _ = record.path.name.partition(".rf.")
    return re.sub(r"_(jpe?g|png|bmp|tiff?)$", "", original, flags=re.I) if marker else None
