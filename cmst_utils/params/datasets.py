"""Settings for locating and reading datasets."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator, model_validator

from cmst_utils.params.base import (
    FiniteFloat,
    NonNegativeInt,
    OneOrMore,
    PositiveFloat,
    PositiveInt,
    Settings,
    UserPath,
)
from cmst_utils.params.pixels import PixelSettings

HoldoutFraction = Annotated[FiniteFloat, Field(gt=0, lt=0.5)]
SceneSize = Annotated[PositiveInt, Field(ge=32, le=4096)]


class SourceSettings(Settings):
    """Settings common to thermal and color datasets."""

    format: str | None = None  # unset: detected from the layout
    download: OneOrMore[str] | None = None  # coco, hit_uav, msrs or zip URLs, fetched into `path`
    skip_missing: bool = False  # skip listed images that are not on disk
    missing_labels: Literal["unlabeled", "background"] = "unlabeled"  # an image with no label file
    boxes_drawn_on: Literal["auto", "upright", "stored"] = "auto"  # for EXIF-rotated images


class ThermalSettings(PixelSettings, SourceSettings):
    path: UserPath | list[UserPath] | None = None  # unset: generated scenes
    bit_depth: Literal[8, 16] = 8  # which frames to read, if a dataset has both
    split: Literal["auto", "official", "scenes"] = "auto"
    split_seed: NonNegativeInt = 0
    val_share: HoldoutFraction = 0.1
    test_share: HoldoutFraction = 0.2
    val_sequences: OneOrMore[str] = Field(default_factory=list)
    test_sequences: OneOrMore[str] = Field(default_factory=list)
    labels: str | None = None  # KAIST: the label directory; unset: the best available
    frame_step: PositiveInt | None = None  # CAMEL, DSIAC: keep every n-th frame; unset: 1 and 10
    max_range: PositiveFloat = 3500  # DSIAC: meters

    @property
    def paths(self) -> list[Path]:
        """`path` as a list, which is empty if `path` is unset."""
        return [self.path] if isinstance(self.path, Path) else self.path or []

    @field_validator("path", mode="wrap")
    @classmethod
    def _normalize_path(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Drop repeated entries, and store a list of one as a Path, so that job keys match."""
        try:
            path = validate(value)
        except ValueError as error:
            raise ValueError(f"expected a path or a list of paths, got {value!r}") from error
        if not isinstance(path, list):
            return path
        paths = list(dict.fromkeys(path))
        if not paths:
            raise ValueError("expected at least one path, got an empty list")
        return paths if len(paths) > 1 else paths[0]

    @model_validator(mode="after")
    def _check_sequences(self) -> Self:
        if overlap := set(self.val_sequences) & set(self.test_sequences):
            raise ValueError(f"val_sequences and test_sequences both contain {sorted(overlap)}")
        return self


class ColorSettings(SourceSettings):
    path: OneOrMore[UserPath] | None = None  # unset: generated scenes
    skip_night: bool = False  # BDD100K: exclude images taken at night


class SceneSettings(Settings):
    """The number and size of the scenes that are generated if a path is unset."""

    train: PositiveInt = 160
    val: PositiveInt = 32
    test: PositiveInt = 64
    color: PositiveInt = 160
    width: SceneSize = 160
    height: SceneSize = 128
    seed: NonNegativeInt = 0


class DataSettings(Settings):
    """Everything that the prepared data depends on. These are top-level keys of the params."""

    thermal: ThermalSettings = ThermalSettings()
    color: ColorSettings = ColorSettings()
    classes: OneOrMore[str] | None = None  # unset: those present in both domains
    class_aliases: dict[str, str] = Field(default_factory=dict)  # label in a dataset: class
    lookalikes: dict[str, OneOrMore[str]] = Field(default_factory=dict)  # class: names to ignore
    scenes: SceneSettings = SceneSettings()
