"""Settings of the neural stylizers. The defaults are the published ones."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cmst_utils.params.base import (
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Schedule,
    Settings,
    UnitInterval,
    UserPath,
)

ImageSize = Annotated[PositiveInt, Field(ge=24, multiple_of=8)]  # 24 is PatchGAN's minimum input
Momentum = Annotated[FiniteFloat, Field(ge=0, lt=1)]


class NetworkSettings(Schedule):
    """Settings common to all neural methods."""

    learning_rate: PositiveFloat = 2e-4
    beta1: Momentum = 0.5  # Adam's
    decay_share: UnitInterval = 0.5  # final fraction of training, with learning rate decay to 0
    width: PositiveInt = 64  # channels of the first layer; the others are multiples
    load_size: PositiveInt = 286  # training images are resized to a square of this size,
    crop_size: ImageSize = 256  # and then cropped to this size
    flip: bool = True
    restore_detail: bool = True  # restore the source image's edges that resizing removed

    @model_validator(mode="after")
    def _check_crop_size(self) -> Self:
        if self.crop_size > self.load_size:
            raise ValueError(f"load_size must be at least crop_size, which is {self.crop_size}")
        return self


class GanSettings(NetworkSettings):
    epochs: PositiveFloat = 200
    working_size: ImageSize = 256  # an image is translated as a square of this size
    critic_width: PositiveInt = 64
    critic_learning_rate: PositiveFloat | None = None  # the generator's, if unset
    color_input: Literal["rgb", "value"] = "rgb"  # value: the V of HSV, max(R, G, B)

    @property
    def input_channel_count(self) -> int:
        """The generator's input channel count."""
        return 3 if self.color_input == "rgb" else 1


class UnpairedSettings(GanSettings):
    source: Literal["both", "color", "visible"] = "both"  # visible: the paired color images
    blocks: PositiveInt = 9  # residual blocks
    antialias: bool = False
    warm_up_steps: NonNegativeInt = 0  # of identity pretraining, before adversarial training
    warm_up_learning_rate: PositiveFloat = 2e-3
    initial_weights: Literal["normal", "xavier"] = "normal"  # std 0.02, or gain 0.02


class CycleGanSettings(UnpairedSettings):
    cycle_weight: NonNegativeFloat = 10
    identity_weight: NonNegativeFloat = 5
    pool_size: PositiveInt = 50


class CycadaSettings(CycleGanSettings):
    semantic_weight: NonNegativeFloat = 1
    task_weight: NonNegativeFloat = 1  # cycada_supervised only
    windows: Annotated[PositiveInt, Field(ge=2)] = 8  # classified crops per image
    classifier_width: PositiveInt = 64
    classifier_steps: PositiveInt = 5000
    classifier_batch_size: PositiveInt = 12  # images, each giving `windows` crops
    classifier_learning_rate: PositiveFloat = 1e-3


class PatchContrastSettings(UnpairedSettings):
    epochs: PositiveFloat = 400
    antialias: bool = True
    initial_weights: Literal["normal", "xavier"] = "xavier"
    patches: PositiveInt = 256  # locations compared in each layer
    head_width: PositiveInt = 256
    temperature: PositiveFloat = 0.07


class CutSettings(PatchContrastSettings):
    visible_contrastive_weight: NonNegativeFloat = 0.5
    thermal_contrastive_weight: NonNegativeFloat = 0.5
    flip_equivariance: bool = False


class FastCutSettings(CutSettings):
    epochs: PositiveFloat = 200
    decay_share: UnitInterval = 0.25
    visible_contrastive_weight: NonNegativeFloat = 10
    thermal_contrastive_weight: NonNegativeFloat = 0
    flip_equivariance: bool = True


class ContrastiveGanSettings(PatchContrastSettings):
    learning_rate: PositiveFloat = 2.73e-4
    beta1: Momentum = 0.73
    color_input: Literal["rgb", "value"] = "value"
    adversarial: Literal["relativistic", "standard", "least_squares"] = "relativistic"
    spectral_norm: bool = True  # false: instance norm
    visible_contrastive_weight: NonNegativeFloat = 0.5  # λ_X in Suárez and Sappa's Eq. 5
    thermal_contrastive_weight: NonNegativeFloat = 0.3  # λ_Y
    identity_weight: NonNegativeFloat = 0.79  # γ
    identity: Literal["source", "target"] = "source"  # G(x) ≈ x as in Eq. 4, or G(y) ≈ y
    visible_cycle_weight: NonNegativeFloat = 0
    thermal_cycle_weight: NonNegativeFloat = 0


def _check_divisibility(settings: Settings, size_key: str, levels_key: str) -> None:
    levels = getattr(settings, levels_key)
    if getattr(settings, size_key) % 2**levels:
        raise ValueError(
            f"with {levels_key} {levels}, {size_key} must be a multiple of {2**levels}"
        )


class PairedSettings(GanSettings):
    crop_size: ImageSize = 512
    load_size: PositiveInt = 512
    working_size: ImageSize = 512
    flip: bool = False
    levels: Annotated[PositiveInt, Field(ge=2)] = 9  # downsampling stages of the U-Net
    l1_weight: NonNegativeFloat = 100
    least_contrast: UnitInterval = 0  # minimum local contrast, as a fraction of the input's

    @property
    def caveat(self) -> str:
        """The qualifier that tables append to this method's name."""
        return "contrast added" if self.least_contrast else ""

    @model_validator(mode="after")
    def _check_generator_sizes(self) -> Self:
        _check_divisibility(self, "crop_size", "levels")
        _check_divisibility(self, "working_size", "levels")
        return self


class InfraGanSettings(PairedSettings):
    batch_size: PositiveInt = 4
    ssim_weight: NonNegativeFloat = 100
    critic_learning_rate: PositiveFloat | None = 2e-6
    critic_width: Annotated[PositiveInt, Field(ge=2)] = 64
    critic_levels: Annotated[PositiveInt, Field(ge=2, le=7)] = 7
    attention_size: PositiveInt = 64  # self-attention follows the first feature map this small

    @property
    def attention_index(self) -> int:
        """The index of the discriminator's downsampling block that self-attention follows."""
        sizes = [self.crop_size // 2 ** (index + 1) for index in range(self.critic_levels - 1)]
        return sum(size > self.attention_size for size in sizes)

    @model_validator(mode="after")
    def _check_discriminator_size(self) -> Self:
        _check_divisibility(self, "crop_size", "critic_levels")
        return self


class ThermalGanSettings(PairedSettings):
    """`steps` and `epochs` count for each of the two stages."""

    load_size: PositiveInt = 542
    residual_range: PositiveFloat = 1  # maximum residual of stage two, for images in [-1, 1]


class Wct2Settings(NetworkSettings):
    epochs: PositiveFloat = 5
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    beta1: Momentum = 0.9
    decay_share: UnitInterval = 0
    encoder: Literal["vgg19", "small"] = "vgg19"  # small: trained here, at any width
    encoder_name: str = "vgg19.tv_in1k"  # in timm
    encoder_file: UserPath | None = None  # VGG-19's weights; takes precedence over the name
    encoder_steps: PositiveInt = 5000  # for the small encoder
    unpooling: Literal["cat5", "sum"] = "cat5"
    reconstruction_weight: NonNegativeFloat = 1000
    gram_weight: NonNegativeFloat = 10
    sites: list[Literal["encoder", "skips", "decoder"]] = Field(
        default=["encoder", "skips", "decoder"], min_length=1
    )
    ridge: PositiveFloat = 1  # added to the diagonal of each covariance
    strength: UnitInterval = 1  # α, the weight of the transformed features
    references: PositiveInt = 64  # real frames whose statistics are stored as styles
    longest_side: PositiveInt = 640  # larger images are downscaled to this for the transfer

    @property
    def caveat(self) -> str:
        """The qualifier that tables append to this method's name."""
        return "small encoder" if self.encoder == "small" else ""

    @model_validator(mode="after")
    def _check_encoder_width(self) -> Self:
        if self.encoder == "vgg19" and self.width != 64:
            raise ValueError(f"VGG-19 has width 64, got {self.width}. Use 64, or encoder: small")
        return self


class TranslatorParams(Settings):
    """One top-level key of the params for each neural method."""

    wct2: Wct2Settings = Wct2Settings()
    cyclegan: CycleGanSettings = CycleGanSettings()
    cycada: CycadaSettings = CycadaSettings()
    cut: CutSettings = CutSettings()
    fastcut: FastCutSettings = FastCutSettings()
    contrastive_gan: ContrastiveGanSettings = ContrastiveGanSettings()
    thermalgan: ThermalGanSettings = ThermalGanSettings()
    infragan: InfraGanSettings = InfraGanSettings()


Overrides = dict[str, Any]


def _create_profile(
    width: int, sizes: tuple[int, int, int], **overrides: Overrides
) -> dict[str, Overrides]:
    """Apply `width` and `sizes` to every method, and then that method's `overrides`."""
    crop_size, load_size, working_size = sizes
    common = {"width": width, "crop_size": crop_size, "load_size": load_size}
    gan = {**common, "working_size": working_size, "critic_width": width}
    unpaired = {**gan, "blocks": 2, "initial_weights": "normal"}
    contrastive = {**unpaired, "patches": 128, "head_width": 4 * width}
    paired = {**gan, "levels": 4}
    groups: dict[str, Overrides] = {
        "wct2": {**common, "encoder": "small", "batch_size": 2, "decay_share": 0.5},
        "cyclegan": unpaired,
        "cycada": {**unpaired, "classifier_width": width, "classifier_batch_size": 4},
        "cut": contrastive,
        "fastcut": contrastive,
        "contrastive_gan": contrastive,
        "thermalgan": paired,
        "infragan": dict(paired, critic_width=width // 2, critic_levels=4, attention_size=16),
    }
    return {name: {**group, **overrides[name]} for name, group in groups.items()}


_SMOKE_STEPS: Overrides = {"steps": 12, "warm_up_steps": 20}
_FULL_FRAME: Overrides = {"load_size": 112, "working_size": 112, "least_contrast": 0.15}

PROFILES: dict[str, dict[str, Overrides]] = {
    "smoke": _create_profile(
        width=4,
        sizes=(32, 48, 64),
        wct2={"steps": 20, "encoder_steps": 10, "references": 4, "longest_side": 96},
        cyclegan=_SMOKE_STEPS,
        cycada={**_SMOKE_STEPS, "classifier_steps": 10},
        cut=_SMOKE_STEPS,
        fastcut=_SMOKE_STEPS,
        contrastive_gan=_SMOKE_STEPS,
        thermalgan={"steps": 20},
        infragan={"steps": 12},
    ),
    "demo": _create_profile(
        width=8,
        sizes=(80, 84, 80),
        wct2={"steps": 500, "encoder_steps": 300},
        cyclegan={"steps": 500, "warm_up_steps": 500},
        cycada={"steps": 500, "warm_up_steps": 500, "classifier_steps": 300},
        cut={"steps": 800, "warm_up_steps": 500},
        fastcut={"steps": 1200, "warm_up_steps": 500},
        contrastive_gan={"steps": 900, "warm_up_steps": 500},
        thermalgan={"steps": 1500},
        infragan={"steps": 500},
    ),
    "cpu": _create_profile(
        width=16,
        sizes=(96, 224, 256),
        wct2={"steps": 1200, "encoder_steps": 600, "crop_size": 64, "longest_side": 256},
        cyclegan={"steps": 900, "warm_up_steps": 800, "crop_size": 64},
        cycada={"steps": 800, "warm_up_steps": 800, "classifier_steps": 600, "crop_size": 64},
        cut={"steps": 1000, "warm_up_steps": 1000, "crop_size": 64},
        fastcut={"steps": 1600, "warm_up_steps": 1000, "crop_size": 64},
        contrastive_gan={"steps": 1500, "warm_up_steps": 1000},
        thermalgan={**_FULL_FRAME, "steps": 2200, "critic_learning_rate": 1e-5},
        infragan={
            **_FULL_FRAME,
            "steps": 3000,
            "batch_size": 1,
            "learning_rate": 5e-4,
            "critic_width": 4,
            "critic_learning_rate": 5e-5,
        },
    ),
    "paper": {name: {"epochs": 40} for name in TranslatorParams.model_fields if name != "wct2"},
}

# Each method's published schedule, for the fidelity comparison.
PUBLISHED_SCHEDULES: dict[str, Overrides] = {
    name: group.model_dump(include={"epochs", "decay_share"}) for name, group in TranslatorParams()
}

# Overrides of the contrastive_gan group, each of which removes one component.
ABLATIONS: dict[str, Overrides] = {
    "no_v_channel": {"color_input": "rgb"},
    "no_relativistic": {"adversarial": "standard"},
    "no_contrastive": {"visible_contrastive_weight": 0, "thermal_contrastive_weight": 0},
    "no_identity": {"identity_weight": 0},
    "no_spectral_norm": {"spectral_norm": False},
}
