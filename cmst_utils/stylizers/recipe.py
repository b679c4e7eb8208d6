"""The registry's records of stylizers and methods."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name

from cmst_utils.stylizers.base import Stylizer


@dataclass(frozen=True)
class Recipe:
    """Specifies how a stylizer is created. `module:name` strings defer the import of torch."""

    name: str
    stylizer: type[Stylizer] | str
    fit: Callable[..., Stylizer] | str | None = None  # fit(data, settings, seed, context)
    settings: str | None = None  # the params group that is passed to `fit`
    uses_color: bool = True  # the fit receives the color source
    uses_visible: bool = False  # the fit receives the camera's color frames, unpaired
    uses_color_labels: bool = False  # the fit receives the color source's boxes
    uses_labels: bool = False  # fitted again for each seed and labeled frame count
    needs_pairs: bool = False
    neural: bool = False  # run once per color image and cached, instead of once per sample
    measures: bool = False  # the fit has settings, but only computes statistics
    version: int | str = 1  # change it when the fit's or the stylizer's output changes

    @property
    def fingerprint(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def trains(self) -> bool:
        """Whether the fit trains parameters, on a schedule that the profile sets."""
        return self.settings is not None and not self.measures

    @property
    def stylizer_class(self) -> type[Stylizer]:
        return resolve_name(self.stylizer) if isinstance(self.stylizer, str) else self.stylizer

    @property
    def fit_function(self) -> Callable[..., Stylizer]:
        assert self.fit is not None
        return resolve_name(self.fit) if isinstance(self.fit, str) else self.fit


@dataclass(frozen=True)
class Method:
    """A benchmark row: optionally a stylizer for color images and an augmenter for real frames."""

    name: str
    group: str
    stylizer: Recipe | None = None
    augmenter: Recipe | None = None
    mix: Callable[[int], int] = lambda real_frames: 1  # synthetic images per batch of 8

    @property
    def recipes(self) -> list[Recipe]:
        return [recipe for recipe in (self.stylizer, self.augmenter) if recipe]
