"""Settings of the detector, which are the same for every method of a study."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from cmst_utils.params.base import (
    FiniteFloat,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Schedule,
    UnitInterval,
    UserPath,
)

MIX_BATCH_SIZE = 8  # `synthetic_per_batch` counts per this many images

CropSize = Annotated[PositiveInt, Field(ge=64, multiple_of=32)]


class DetectorSettings(Schedule):
    """The defaults are the `paper` profile's."""

    model: Literal["small", "yolov3u", "yolov8n", "yolov8s", "yolo11n", "yolo11s"] = "yolov3u"
    weights: UserPath | None = None  # an ultralytics checkpoint to start from
    backbone: str = "mobilenetv3_small_100.lamb_in1k"  # timm name; for the small model
    pretrained: bool = True  # initialize the backbone from its timm weights
    width: Annotated[PositiveInt, Field(ge=8, multiple_of=8)] = 48  # of the small model's pyramid

    epochs: PositiveFloat = 100
    batch_size: Annotated[PositiveInt, Field(multiple_of=MIX_BATCH_SIZE)] = MIX_BATCH_SIZE
    optimizer: Literal["adamw", "sgd"] = "sgd"
    learning_rate: PositiveFloat = 0.01
    full_rate_frames: PositiveInt = 1  # below this, learning_rate scales with the cube root
    backbone_lr_factor: PositiveFloat = 1  # multiplies the backbone's learning rate
    weight_decay: NonNegativeFloat = 0.0005
    warmup_share: Annotated[UnitInterval, Field(lt=1)] = 0.03

    frame_size: PositiveInt | Literal["auto"] = 640  # of each image's longer edge, in pixels
    object_size: PositiveFloat = 28  # `auto` scales the median labeled object to this size
    photo_size: PositiveInt = 640  # larger color images are downscaled to this before stylization
    crop_size: CropSize = 640  # the width and height of a training image
    object_focus: UnitInterval = 0  # fraction of tiles cropped around a class-balanced object
    mosaic: UnitInterval = 1  # fraction of training images made of four tiles
    finish_share: UnitInterval = 0.1  # the final fraction of training, without mosaic
    finish_size: CropSize | None = None  # crop_size in that phase, closer to full frames
    scale_jitter: Annotated[FiniteFloat, Field(ge=1)] = 1.5  # the maximum factor, up or down
    gain_jitter: Annotated[FiniteFloat, Field(ge=1)] = 1.4

    def get_learning_rate(self, labeled_frame_count: int) -> float:
        """Return the peak learning rate, reduced for few frames to limit overfitting."""
        scale = min(1, labeled_frame_count / self.full_rate_frames) ** (1 / 3)
        return round(self.learning_rate * scale, 12)

    def reset_unused_fields(self, uses_color_images: bool) -> Self:
        """Reset the fields that cannot affect training, so that they do not affect job keys."""
        unused = ["epochs"] if self.steps else []
        unused += [] if self.model == "small" else ["backbone", "pretrained", "width"]
        unused += [] if self.frame_size == "auto" else ["object_size"]
        unused += [] if uses_color_images else ["photo_size"]
        return self.model_copy(update={name: getattr(DetectorSettings(), name) for name in unused})

    @property
    def name(self) -> str:
        """The detector's name in tables."""
        return f"reduced ({self.backbone.split('.')[0]})" if self.model == "small" else self.model


_SMALL = {
    "model": "small",
    "optimizer": "adamw",
    "learning_rate": 3e-3,
    "weight_decay": 0.05,
    "warmup_share": 0.1,
    "object_focus": 0.85,
    "mosaic": 0.5,
}

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {**_SMALL, "pretrained": False, "steps": 8, "frame_size": 128, "crop_size": 64},
    "demo": {**_SMALL, "steps": 120, "frame_size": 160, "crop_size": 96},
    "cpu": {
        **_SMALL,
        "steps": 1800,
        "full_rate_frames": 432,
        "frame_size": "auto",
        "crop_size": 192,
        "finish_size": 320,
        "finish_share": 0.15,
    },
    "paper": {},
}
