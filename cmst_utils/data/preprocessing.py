"""The mapping from a camera's files to 8-bit frames, as a saved detector stores it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from cmst_utils.data.pixels.stretch import IntensityMapping, parse_stretch, serialize_stretch
from cmst_utils.data.thermal import read_thermal
from cmst_utils.params.pixels import PixelSettings


@dataclass(frozen=True)
class Preprocessing:
    stretch: IntensityMapping | None = None
    settings: PixelSettings = field(default_factory=PixelSettings)

    def read_frame(self, path: Path) -> np.ndarray:
        """Read a camera file as a white-hot uint8 (H, W) frame."""
        return read_thermal(path, self.stretch, self.settings)

    def to_json(self) -> dict[str, Any]:
        settings = self.settings.model_dump(include=set(PixelSettings.model_fields))
        return {"stretch": serialize_stretch(self.stretch), **settings}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        settings = {key: value for key, value in stored.items() if key != "stretch"}
        settings.setdefault("swap_bytes", False)  # a detector stored without it never swapped
        return cls(parse_stretch(stored["stretch"]), PixelSettings(**settings))
