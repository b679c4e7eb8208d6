"""The registry of methods."""

import math
from typing import Any

from cmst_utils.stylizers.recipe import Method, Recipe

BASELINE = "none"  # the method that gains are measured against

NO_FITTING = "No fitting"
REFERENCE = "Reference image"
UNPAIRED_GAN = "Unpaired GAN"
PAIRED_GAN = "Paired GAN"
MLST = "MLST"
OBJECT_AWARE = "Object-aware"


def _create_recipe(name: str, stylizer: str, fit: str | None = None, **options: Any) -> Recipe:
    package = "cmst_utils.stylizers."
    return Recipe(name, package + stylizer, fit and package + fit, **options)


def _create_baseline(name: str, class_name: str) -> Method:
    return Method(name, NO_FITTING, _create_recipe(name, f"baselines:{class_name}"))


def _create_policy(name: str, fit: str | None, **options: Any) -> Recipe:
    fit = fit and f"mlst.search:{fit}"
    return _create_recipe(name, "mlst.policy:Policy", fit, settings=fit and "mlst", **options)


def _create_neural(group: str, name: str, stylizer: str, trainer: str, **options: Any) -> Method:
    options = {"settings": name, "neural": True, **options}
    recipe = _create_recipe(name, f"neural.{stylizer}", f"neural.{trainer}.fit", **options)
    return Method(name, group, recipe)


def _create_unpaired(name: str, trainer: str, **options: Any) -> Method:
    stylizer = "translator:ResnetTranslator"
    return _create_neural(UNPAIRED_GAN, name, stylizer, trainer, uses_visible=True, **options)


def _create_paired(name: str, stylizer: str, trainer: str, **options: Any) -> Method:
    options = {"needs_pairs": True, "uses_color": False, **options}
    return _create_neural(PAIRED_GAN, name, f"{name}:{stylizer}", f"{name}:{trainer}", **options)


def _compute_synthetic_count(real_frames: int) -> int:
    """Return the synthetic images per batch of 8: 5 at 16 labeled frames, one fewer per 4x."""
    return min(5, max(1, round(7 - math.log(real_frames, 4))))


_HISTOGRAM = _create_recipe(
    "histogram_match", "histogram:HistogramMatch", "histogram:fit", uses_color=False
)
_OBJECTS = _create_recipe(
    "mlst_object",
    "object_aware.stylizer:ObjectStylizer",
    "object_aware.fitting:fit",
    settings="mlst_object",
    uses_labels=True,
    measures=True,
)
_SUPERVISED = _create_policy("mlst_supervised", "fit_supervised", uses_labels=True)
_AUGMENTATION = _create_policy("mlst_aug", "fit_augmentation", uses_labels=True, uses_color=False)

METHODS: dict[str, Method] = {
    method.name: method
    for method in [
        Method(BASELINE, NO_FITTING),
        _create_baseline("identity", "Identity"),
        _create_baseline("gray", "Gray"),
        _create_baseline("gray_inverted", "GrayInverted"),
        _create_baseline("thermaldet", "ThermalDet"),
        Method("histogram_match", REFERENCE, _HISTOGRAM),
        _create_neural(REFERENCE, "wct2", "wavelet_transfer:WaveletTransfer", "wct2:Wct2"),
        _create_unpaired("cyclegan", "cyclegan:CycleGan"),
        _create_unpaired("cycada", "cycada:Cycada", uses_color_labels=True),
        _create_unpaired(
            "cycada_supervised", "cycada:SupervisedCycada", settings="cycada", uses_labels=True
        ),
        _create_unpaired("cut", "cut:Cut"),
        _create_unpaired("fastcut", "cut:Cut"),
        _create_unpaired("contrastive_gan", "contrastive_gan:ContrastiveGan"),
        _create_paired("thermalgan", "TwoStageTranslator", "ThermalGan", uses_labels=True),
        _create_paired("infragan", "UNetTranslator", "InfraGan"),
        Method("mlst", MLST, _create_policy("mlst", "fit_unsupervised")),
        Method("mlst_supervised", MLST, _SUPERVISED),
        Method("aug", MLST, augmenter=_create_policy("aug", None)),
        Method("mlst_aug", MLST, augmenter=_AUGMENTATION),
        Method("mlst_style_aug", MLST, _SUPERVISED, _AUGMENTATION),
        Method("mlst_object", OBJECT_AWARE, _OBJECTS, mix=_compute_synthetic_count),
    ]
}
