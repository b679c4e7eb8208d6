"""The `mlst_object` stylizer: input validation, class mapping and serialization."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.classes import ClassNameResolver
from cmst_utils.loading.tiles import TileImage, TileSampler
from cmst_utils.params.objects import ObjectSettings
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile
from cmst_utils.stylizers.base import Arrays, Stylizer
from cmst_utils.stylizers.intensity import compute_channel_mean
from cmst_utils.stylizers.object_aware.compositor import TileCompositor
from cmst_utils.stylizers.object_aware.cutouts import extract_instances
from cmst_utils.stylizers.object_aware.renderer import (
    ObjectRenderer,
    list_visible_instances,
    to_uint8,
)
from cmst_utils.stylizers.object_aware.sensor import SensorModel
from cmst_utils.stylizers.object_aware.signatures import ThermalSignatures

# Field name -> stored safetensors key
_SENSOR_KEYS = {"quantiles": "levels", "degradations": "flaws"}
_SIGNATURE_KEYS = {"patterns": "patterns", "stds": "spreads", "sizes": "sizes"}


@dataclass(frozen=True, eq=False)
class ObjectStylizer(ObjectRenderer, Stylizer):
    uses_boxes: ClassVar[bool] = True
    classes: tuple[str, ...] = field()  # required, although `Stylizer` has a default

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """A fifth column of `boxes` indexes `classes`; by default the aspect ratio selects one."""
        rows = self._parse_boxes(boxes)
        height, width, _ = rgb.shape
        clipped = rows[:, :4].clip(0, (width, height) * 2)
        is_visible = (clipped[:, 2:] > clipped[:, :2]).all(1)
        labels = rows[is_visible, 4].astype(int)
        frame = Frame(ImageFile(Path(), ""), width, height, clipped[is_visible], labels)
        return self.restage(rgb, frame, rng)[0]

    def restage(
        self, image: np.ndarray, frame: Frame, rng: np.random.Generator
    ) -> tuple[np.ndarray, Frame]:
        gray = compute_channel_mean(image)
        cutouts = extract_instances(image, gray, frame, self.mean_masks)
        instances = list_visible_instances(frame, gray, cutouts)
        return to_uint8(self.render_stages(gray, instances, rng)[-1]), frame

    def create_tile_sampler(
        self, color_frames: FrameSet, labeled_frames: FrameSet, max_size: int
    ) -> TileSampler:
        """Composite only the region that each tile shows."""
        compositor = TileCompositor(self, color_frames, labeled_frames)
        return lambda size, is_focused, rng: TileImage(*compositor(size, rng), self.frame_size)

    def for_classes(self, classes: Sequence[str]) -> Self:
        get_key = ClassNameResolver().get_key
        fitted_keys = [get_key(name) for name in self.classes]
        if unknown_names := [name for name in classes if get_key(name) not in fitted_keys]:
            raise CmstError(
                f"This stylizer was fitted for {list(self.classes)}, and not for {unknown_names}. "
                "Remove those classes, or fit it with them."
            )
        labels = [fitted_keys.index(get_key(name)) for name in classes]
        signatures = [self.signatures[label] for label in labels]
        mean_masks = self.mean_masks[labels]
        return replace(self, classes=tuple(classes), signatures=signatures, mean_masks=mean_masks)

    def _parse_boxes(self, boxes: np.ndarray | None) -> np.ndarray:
        """Validate `boxes`, and return (N, 5) rows of xyxy and label."""
        rows = np.asarray([] if boxes is None else boxes, np.float32)
        if not rows.size:
            return np.zeros((0, 5), np.float32)
        is_valid = rows.shape[1:] in ((4,), (5,)) and np.isfinite(rows).all()
        if not (is_valid and (rows[:, 2:4] > rows[:, :2]).all()):
            raise CmstError(f"boxes must be finite xyxy rows with x1 < x2, y1 < y2, got {rows}.")
        if rows.shape[1] == 4:
            medians = [np.median(_compute_log_aspect(entry.sizes)) for entry in self.signatures]
            distances = np.abs(_compute_log_aspect(rows[:, 2:] - rows[:, :2])[:, None] - medians)
            return np.column_stack([rows, distances.argmin(1)])
        if not np.isin(rows[:, 4], range(len(self.classes))).all():
            raise CmstError(f"boxes[:, 4] must index {list(self.classes)}, got {rows[:, 4]}.")
        return rows

    def summarize(self) -> dict[str, Any]:
        """Return the fit's medians, in 8-bit intensity units and in pixels at `frame_size`."""
        classes = {
            name: _round_values(
                contrast=np.median(signatures.contrasts),
                inner_spread=np.median(signatures.stds),
                width=np.median(signatures.sizes[:, 0]) * self.frame_size,
                height=np.median(signatures.sizes[:, 1]) * self.frame_size,
            )
            for name, signatures in zip(self.classes, self.signatures, strict=True)
        }
        blur, pixel_std, column_std = np.median(self.sensor.degradations, axis=0)
        camera = _round_values(blur=blur, pixel_noise=pixel_std, column_noise=column_std)
        return {"classes": classes, "camera": camera}

    def state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {key: getattr(self.sensor, name) for name, key in _SENSOR_KEYS.items()}
        for label, signatures in enumerate(self.signatures):
            for name, key in _SIGNATURE_KEYS.items():
                arrays[f"{key}.{label}"] = getattr(signatures, name)
        settings = {"classes": self.classes, "side": self.frame_size, "medians": self.summarize()}
        settings["drawing"] = self.settings.model_dump()
        return settings, {"silhouettes": self.mean_masks, **arrays}

    @classmethod
    def from_state(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        classes = tuple(settings["classes"])
        sensor = SensorModel(**{name: arrays[key] for name, key in _SENSOR_KEYS.items()})
        signatures = [
            ThermalSignatures(**{n: arrays[f"{key}.{label}"] for n, key in _SIGNATURE_KEYS.items()})
            for label in range(len(classes))
        ]
        options = ObjectSettings(**settings["drawing"])
        return cls(options, settings["side"], sensor, signatures, arrays["silhouettes"], classes)


def _compute_log_aspect(sizes: np.ndarray) -> np.ndarray:
    return np.log(sizes[:, 0] / sizes[:, 1])


def _round_values(**values: Any) -> dict[str, float]:
    return {name: round(float(value), 2) for name, value in values.items()}
