"""The jobs that score a stylizer, and two controls, against registered thermal frames."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.common.similarity import compute_psnr, compute_ssim
from cmst_utils.data.sampling import load_gray, load_visible, resize_image, to_tensor
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.intensity import to_gray
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.serialization import open_stylizer

SCORE_SIZE = 256  # both images are resized to this width and height
V_CHANNEL = "v_channel"
CONSTANT_GRAY = "constant_gray"


def score_pairs(
    translate: Callable[[np.ndarray], np.ndarray],
    pairs: FrameSet,
    size: int,
    context: RuntimeContext,
) -> dict[str, float]:
    """Return the PSNR and SSIM of 8-bit images, averaged over `pairs`."""
    scores = []
    for frame in pairs:
        images = to_gray(translate(load_visible(frame, size))), load_gray(frame, size)
        image, target = (to_tensor([resize_image(gray, SCORE_SIZE, SCORE_SIZE)]) for gray in images)
        scores.append([compute_psnr(image, target).item(), compute_ssim(image, target).item()])
        context.report_progress(len(scores), len(pairs))
    return dict(zip(("psnr", "ssim"), np.mean(scores, axis=0).tolist(), strict=True))


def score_stylizer(
    context: RuntimeContext, recipe: Recipe, fit: Path | None, pairs: FrameSet, size: int
) -> dict[str, float]:
    stylizer = open_stylizer(recipe, fit).to(context.device)
    rng = np.random.default_rng(0)
    return score_pairs(lambda rgb: stylizer(rgb, rng=rng), pairs, size, context)


def score_control(
    context: RuntimeContext, control: str, train: FrameSet, pairs: FrameSet, size: int
) -> dict[str, float]:
    """The constant control is the mean intensity of `train`, or 128 if `train` is empty."""
    if control == V_CHANNEL:
        return score_pairs(lambda rgb: rgb.max(2), pairs, size, context)
    mean = round(np.mean([load_gray(frame, size).mean() for frame in train])) if train else 128
    return score_pairs(lambda rgb: np.full(rgb.shape[:2], mean, np.uint8), pairs, size, context)
