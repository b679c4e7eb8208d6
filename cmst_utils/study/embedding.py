"""The jobs for MLST's Figure 8: a UMAP embedding of a trained detector's early features."""

import os
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cmst_utils.common.files import atomic_path
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.detectors.serialization import load_detector
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.rendering import iterate_images

FEATURES_FILE = "features.npy"
CONVOLUTION_INDEX = 4  # zero-based, from the input
MAX_POINTS_WITHOUT_JIT = 1000  # up to this count, compiling UMAP takes longer than running it


@torch.inference_mode()
def extract_features(
    context: RuntimeContext,
    detector: Path,
    frames: FrameSet,
    size: int,
    recipe: Recipe | None = None,
    fit: Path | None = None,
) -> None:
    """Save each image's per-channel std and mean at the fifth spatial convolution."""
    model = load_detector(detector, context.device)
    se_blocks = [module for module in model.modules() if "Squeeze" in type(module).__name__]
    se_layers = {layer for block in se_blocks for layer in block.modules()}
    layers = [m for m in model.modules() if isinstance(m, nn.Conv2d) and m not in se_layers]
    features: list[Tensor] = []
    layers[CONVOLUTION_INDEX].register_forward_hook(
        lambda _, __, output: features.append(torch.cat(torch.std_mean(output, (0, 2, 3))).cpu())
    )
    for image, _ in iterate_images(frames, size, recipe, fit, context):
        next(detect_objects(model, [image], score_threshold=1))
    with atomic_path(context.directory / FEATURES_FILE) as temporary_path:
        np.save(temporary_path, torch.stack(features).numpy())


def embed_features(context: RuntimeContext, **directories: Path) -> dict[str, list[list[float]]]:
    """Embed the outputs of several `extract_features` jobs in 2-D, and return each one's points."""
    groups = [np.load(directory / FEATURES_FILE) for directory in directories.values()]
    features = np.concatenate(groups)
    if len(features) <= MAX_POINTS_WITHOUT_JIT:
        os.environ["NUMBA_DISABLE_JIT"] = "1"
    from umap import UMAP

    neighbor_count = min(15, len(features) - 1)
    reducer = UMAP(neighbor_count, n_epochs=200, init="pca", random_state=0, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        points = reducer.fit_transform(features)
    parts = np.split(points, np.cumsum([len(group) for group in groups])[:-1])
    return {name: part.tolist() for name, part in zip(directories, parts, strict=True)}
