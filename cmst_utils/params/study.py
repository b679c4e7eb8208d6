"""The params of a study: every top-level key, and each profile's defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, field_validator

from cmst_utils.params import detector, mlst, translators
from cmst_utils.params.base import (
    NonNegativeFloat,
    NonNegativeInt,
    OneOrMore,
    PositiveInt,
    Settings,
    UserPath,
)
from cmst_utils.params.cluster import Slurm
from cmst_utils.params.datasets import DataSettings, ThermalSettings
from cmst_utils.params.detector import MIX_BATCH_SIZE, DetectorSettings
from cmst_utils.params.mlst import MlstSettings
from cmst_utils.params.objects import ObjectSettings
from cmst_utils.params.translators import TranslatorParams

Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$", max_length=64)]
Seed = Annotated[NonNegativeInt, Field(lt=2**32)]
FrameCount = PositiveInt | Literal["all"] | None
SyntheticCount = Annotated[PositiveInt, Field(lt=MIX_BATCH_SIZE)]
ExternalDataset = Annotated[
    ThermalSettings,
    BeforeValidator(lambda value: {"path": value} if isinstance(value, str | Path) else value),
]


class AnalysisSettings(Settings):
    network: str = "resnet50.a1_in1k"  # timm name of the kernel distance's feature extractor
    pretrained: bool = True
    input_size: Annotated[PositiveInt, Field(ge=32)] = 224
    images: Annotated[PositiveInt, Field(ge=4)] = 1000  # per image set, for distances and UMAP


class Params(TranslatorParams, DataSettings):
    """The loader fills in `name`, `out_dir`, `profile` and the profile's sizes."""

    name: Annotated[str, StringConstraints(min_length=1)] = "generated"  # the dataset, in tables
    out_dir: UserPath = Path("runs")
    profile: Literal["smoke", "demo", "cpu", "paper"] = "demo"

    methods: OneOrMore[str] = Field(
        default=["none", "gray_inverted", "mlst_supervised", "contrastive_gan", "mlst_object"],
        min_length=1,
    )
    seeds: OneOrMore[Seed] = Field(default=[0, 1, 2], min_length=1)
    real_frames: OneOrMore[FrameCount] = Field(default=["all"], min_length=1)
    # Unset: each method's default.
    synthetic_per_batch: OneOrMore[SyntheticCount] | None = Field(default=None, min_length=1)

    also_fit: OneOrMore[str] = Field(default=[])  # fitted and evaluated, without a detector
    fit_on: dict[str, OneOrMore[ExternalDataset]] = Field(default={})
    refit_per_seed: bool = False  # also for stylizers that use no thermal labels
    saved_stylizers: dict[Name, UserPath] = Field(default={})
    stylized_folders: dict[Name, UserPath] = Field(default={})
    plugins: OneOrMore[UserPath] = Field(default=[])
    tuning: dict[str, dict[str, OneOrMore[Any]]] = Field(default={})  # group: key: values to try

    cameras: dict[str, ExternalDataset] = Field(default={})  # paired datasets for fidelity
    ablations: bool = False
    own_schedules: bool = False  # the fidelity table refits each GAN on its published schedule
    other_runs: OneOrMore[UserPath] = Field(default=[])

    mlst: MlstSettings = MlstSettings()
    mlst_object: ObjectSettings = ObjectSettings()
    detector: DetectorSettings = DetectorSettings()
    analysis: AnalysisSettings = AnalysisSettings()

    device: str = "auto"
    workers: PositiveInt | None = None  # unset: limited by the machine's resources
    threads: PositiveInt = 1  # per CPU job
    cuda_graphs: bool = False
    slurm: Slurm = None
    checkpoint_seconds: NonNegativeFloat = 60

    @field_validator("methods", "also_fit", "seeds", "synthetic_per_batch")
    @classmethod
    def _remove_duplicates(cls, values: list[Any] | None) -> list[Any] | None:
        return values and list(dict.fromkeys(values))


_SMALL_ANALYSIS = {"network": "mobilenetv3_small_100.lamb_in1k"}
_STUDY_PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {
        "seeds": [0],
        "scenes": {"train": 24, "val": 8, "test": 8, "color": 24},
        "analysis": {**_SMALL_ANALYSIS, "pretrained": False, "input_size": 64, "images": 8},
    },
    "demo": {"analysis": {**_SMALL_ANALYSIS, "input_size": 128, "images": 100}},
    "cpu": {"analysis": {**_SMALL_ANALYSIS, "images": 200}},
    "paper": {},
}

PROFILES: dict[str, dict[str, Any]] = {
    name: {
        **translators.PROFILES[name],
        "mlst": mlst.PROFILES[name],
        "detector": detector.PROFILES[name],
        **study_values,
    }
    for name, study_values in _STUDY_PROFILES.items()
}
