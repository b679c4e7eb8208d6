"""Settings of the MLST search."""

from typing import Annotated, Any, Literal

from pydantic import Field

from cmst_utils.params.base import NonNegativeFloat, PositiveFloat, PositiveInt, Precision, Schedule


class MlstSettings(Schedule):
    """The defaults are the `paper` profile's."""

    batch_size: Annotated[PositiveInt, Field(multiple_of=4)] = 64
    precision: Precision = "float32"  # the gradient penalty differentiates twice
    search: Literal["sampled", "relaxed"] = "sampled"  # train on sampled chains, or on Eq. 2
    stages: PositiveInt = 4  # K
    choice_temperature: PositiveFloat = 0.05  # η, of the softmax over operations
    gate_temperature: PositiveFloat = 0.05  # λ in Eq. 3
    task_weight: NonNegativeFloat = 0.1  # ε in Algorithm 3; the unsupervised search has none
    penalty_weight: NonNegativeFloat = 10
    clipping_weight: NonNegativeFloat = 1  # penalizes more clipped pixels than real frames have
    learning_rate: PositiveFloat = 1e-3
    critic_learning_rate: PositiveFloat = 1e-3
    critic_width: PositiveInt = 64  # channels of ResNet-18's first layer
    load_size: PositiveInt = 640  # images are downscaled to at most this size
    crop_size: Annotated[PositiveInt, Field(ge=8)] = 128  # of the critic's inputs
    solarize_gradient: Literal["threshold", "constant"] = "threshold"  # constant: Eq. 4


_SMALL = {"batch_size": 32, "crop_size": 32, "learning_rate": 4e-3}

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {**_SMALL, "steps": 8, "batch_size": 8, "critic_width": 4},
    "demo": {**_SMALL, "steps": 400, "critic_width": 8},
    "cpu": {**_SMALL, "steps": 1000, "critic_width": 16},
    "paper": {},
}
