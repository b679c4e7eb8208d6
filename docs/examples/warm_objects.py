"""A method in one file: dim the photo to the camera's level, and warm whatever has a box."""

import numpy as np

from cmst_utils import FitData, Method, Recipe, Stylizer
from cmst_utils.data.sampling import load_gray


class WarmObjects(Stylizer):
    uses_boxes = True

    def __init__(self, level: float) -> None:
        self.level = level

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        gray = rgb.mean(axis=2)
        gray *= self.level / max(gray.mean(), 1)
        for left, top, right, bottom in [] if boxes is None else np.rint(boxes).astype(int):
            gray[top:bottom, left:right] += rng.uniform(20, 60)
        return gray.clip(0, 255).astype(np.uint8)

    def state(self) -> tuple[dict, dict]:
        return {"level": self.level}, {}

    @classmethod
    def from_state(cls, settings: dict, arrays: dict) -> "WarmObjects":
        return cls(settings["level"])


def fit(data: FitData, settings: None, seed: int, context: object) -> WarmObjects:
    levels = [load_gray(frame).mean() for frame in data.thermal.sample(100, seed)]
    return WarmObjects(float(np.mean(levels)))


METHOD = Method("warm_objects", "Mine", Recipe("warm_objects", WarmObjects, fit, uses_color=False))
