"""A detector's output for one image."""

from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_DETECTIONS = 300  # per image


@dataclass(frozen=True, eq=False)
class Detections:
    boxes: np.ndarray  # float32 (N, 4), xyxy pixels
    scores: np.ndarray  # float32 (N,), in [0, 1] and in descending order
    labels: np.ndarray  # int64 (N,), indices of class names

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        return type(self)(self.boxes[selection], self.scores[selection], self.labels[selection])

    def to_rows(self) -> np.ndarray:
        """Return the stored form: float32 (N, 6) rows of x1, y1, x2, y2, score, label."""
        return np.column_stack([self.boxes, self.scores, self.labels]).astype(np.float32)

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        rows = np.asarray(rows, np.float32).reshape(-1, 6)
        return cls(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))
