"""Settings that map a thermal file's pixels to 8-bit intensities. A saved detector stores them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cmst_utils.params.base import FiniteFloat, NonNegativeInt, Settings


class PixelSettings(Settings):
    window: tuple[FiniteFloat, FiniteFloat] | None = None  # raw values that become 0 and 255
    # Raw frames without a window. Unset: per_frame, unless the run directory has a stored range.
    intensity_range: Literal["per_frame", "dataset"] | None = None
    palette: str | tuple[str, ...] | None = None  # a name, or colors from cold to hot
    polarity: Literal["white_hot", "black_hot"] = "white_hot"
    # The index of the thermal channel, or color to discard alpha. Unset: color, if unambiguous.
    channel: Literal["color"] | Annotated[NonNegativeInt, Field(le=3)] | None = None
    swap_bytes: bool | None = None  # of 16-bit frames; unset: detected in each frame

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError(f"window must be [low, high] with low < high, got {list(self.window)}")
        if self.window and self.intensity_range:
            raise ValueError("window and intensity_range are both set; unset one of them")
        return self
