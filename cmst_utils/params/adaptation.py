"""Settings of `cmst train`."""

from typing import Annotated

from pydantic import Field

from cmst_utils.params.base import NonNegativeInt, PositiveFloat, PositiveInt, Settings
from cmst_utils.params.datasets import DataSettings

DEFAULT_TEACHER = "facebook/detr-resnet-50"


class AdaptationSettings(Settings):
    # auto, small, an ultralytics model or checkpoint, or a transformers hub name or directory
    model: str = "auto"
    minutes: PositiveFloat = 55
    teacher: str | None = DEFAULT_TEACHER  # the pretrained detector of `auto` and `small`
    pretrained_backbone: bool = True  # of the reduced detector
    max_steps: PositiveInt | None = None  # of each training stage
    use_unlabeled: bool = True

    @property
    def pretrained_model(self) -> str | None:
        return self.teacher if self.model in ("auto", "small") else self.model


class TrainingParams(DataSettings):
    """The arguments of `cmst train`. `--set` changes any of them."""

    adaptation: AdaptationSettings = AdaptationSettings()
    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = 0
