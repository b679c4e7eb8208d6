"""The MLST stylizer: each call samples one chain of operations (Algorithm 1)."""

from typing import Any, Self

import cv2
import numpy as np

from cmst_utils.stylizers.base import Arrays, Stylizer
from cmst_utils.stylizers.intensity import INTENSITIES, apply_lookup_table, compute_channel_mean
from cmst_utils.stylizers.mlst.operations import (
    MAX_MAGNITUDES,
    OPERATION_NAMES,
    OPERATIONS,
    compute_blur_sigma,
)

DEFAULT_STAGE_COUNT = 4
FIELDS = ("chosen", "applied", "magnitude")


class Policy(Stylizer):
    """Three (stages, operations) arrays: the probability that a stage selects an operation, the
    probability that it is then applied (Eq. 1), and its magnitude in Table I's units.

    Without arguments it is the untuned policy, which is the initial state of every search.
    """

    def __init__(self, values: np.ndarray | None = None) -> None:
        if values is None:
            halves = np.full((DEFAULT_STAGE_COUNT, len(OPERATIONS)), 0.5)
            values = np.stack([halves, halves, halves * MAX_MAGNITUDES])
        chosen, self.applied, self.magnitude = values
        self.chosen = chosen / chosen.sum(1, keepdims=True)
        self._cumulative = self.chosen.cumsum(1)[:, :-1]

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        return self.apply_chain(compute_channel_mean(rgb), rng.random((len(self.chosen), 3)))

    def apply_chain(self, gray: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Transform uint8 (H, W), given each stage's uniform noise for choice, gate and strength.

        Pointwise operations are composed into one lookup table, which takes one pass.
        """
        table = INTENSITIES
        for stage, (choice, gate, strength) in enumerate(noise.tolist()):
            index = self._cumulative[stage].searchsorted(choice, side="right")
            if gate >= self.applied[stage, index]:
                continue
            transform = OPERATIONS[index].transform
            magnitude = float(self.magnitude[stage, index])
            if transform:
                table = transform(table, magnitude, strength).clip(0, 1)
            else:
                sigma = compute_blur_sigma(magnitude, strength)
                gray = cv2.GaussianBlur(_apply_pending_table(gray, table), (3, 3), sigma)
                table = INTENSITIES
        return _apply_pending_table(gray, table)

    def summarize(self) -> dict[str, np.ndarray]:
        """Return, per operation, Eqs. 9 and 10, the expected applications and mean magnitude."""
        uses = self.chosen.sum(0)
        magnitude = (self.chosen * self.magnitude).sum(0)
        return {
            "expected_uses": uses,
            "expected_magnitude": magnitude,
            "expected_applications": (self.chosen * self.applied).sum(0),
            "mean_magnitude": magnitude / np.maximum(uses, np.finfo(float).tiny),
        }

    def state(self) -> tuple[dict[str, Any], Arrays]:
        values = np.stack([self.chosen, self.applied, self.magnitude], axis=2).round(5)
        stages = [
            {
                OPERATION_NAMES[index]: dict(zip(FIELDS, stage[index].tolist(), strict=True))
                for index in np.argsort(-stage[:, 0], kind="stable")
                if stage[index, 0] > 0
            }
            for stage in values
        ]
        return {"stages": stages}, {}

    @classmethod
    def from_state(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        values = np.zeros((len(FIELDS), len(settings["stages"]), len(OPERATIONS)))
        for index, stage in enumerate(settings["stages"]):
            for name, entry in stage.items():
                values[:, index, OPERATION_NAMES.index(name)] = [entry[field] for field in FIELDS]
        in_range = (values >= 0).all() and (values[:2] <= 1).all() and values[0].any(1).all()
        if not (in_range and (values[2] <= MAX_MAGNITUDES).all()):
            raise ValueError("a value of 'chosen', 'applied' or 'magnitude' is out of range")
        return cls(values)


def _apply_pending_table(gray: np.ndarray, table: np.ndarray) -> np.ndarray:
    return gray if table is INTENSITIES else apply_lookup_table(gray, table)
