"""Base classes and field types of the settings."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from cmst_utils.common.errors import format_suggestion


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


NonNegativeInt = Annotated[int, Field(ge=0), BeforeValidator(_reject_bool)]
PositiveInt = Annotated[int, Field(ge=1), BeforeValidator(_reject_bool)]
FiniteFloat = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_reject_bool)]
NonNegativeFloat = Annotated[FiniteFloat, Field(ge=0)]
PositiveFloat = Annotated[FiniteFloat, Field(gt=0)]
UnitInterval = Annotated[FiniteFloat, Field(ge=0, le=1)]
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
type OneOrMore[T] = Annotated[list[T], BeforeValidator(_wrap_in_list)]
Precision = Literal["auto", "float32", "bfloat16"]


class Settings(BaseModel):
    """Typed, immutable settings that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                suggestion = format_suggestion(str(key), cls.model_fields)
                raise ValueError(f"unknown key '{key}'. {suggestion}")
        return values


class Schedule(Settings):
    """Training duration, batch size and precision."""

    steps: PositiveInt | None = None  # takes precedence over epochs
    epochs: PositiveFloat = 40
    batch_size: PositiveInt = 1
    precision: Precision = "auto"

    def get_step_count(self, image_count: int) -> int:
        """Return `steps`, or else convert `epochs` of `image_count` images to steps."""
        return self.steps or max(1, round(self.epochs * image_count / self.batch_size))
