"""The job that computes the statistics by which real and stylized images are compared."""

from pathlib import Path

import numpy as np
import torch

from cmst_utils.common.backbones import create_feature_extractor
from cmst_utils.common.files import atomic_path
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.sampling import resize_image, to_tensor
from cmst_utils.evaluation.contrast import compute_object_contrasts
from cmst_utils.params.study import AnalysisSettings
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.intensity import compute_histogram, to_gray
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.rendering import iterate_images

DESCRIPTION_FILE = "description.npz"


@torch.inference_mode()
def describe_images(
    context: RuntimeContext,
    frames: FrameSet,
    settings: AnalysisSettings,
    size: int,
    recipe: Recipe | None = None,
    fit: Path | None = None,
) -> None:
    """Save the images' mean histogram, pooled network features and object contrasts."""
    torch.manual_seed(0)
    network = create_feature_extractor(settings.network, settings.pretrained)
    network.to(context.device).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    histograms = []
    features = []
    contrasts = []
    for image, frame in iterate_images(frames, size, recipe, fit, context):
        resized = resize_image(image, settings.input_size, settings.input_size)
        batch = (to_tensor([resized]) - mean) / std
        features.append(network(batch.to(context.device))[-1].mean((0, 2, 3)).cpu().numpy())
        histograms.append(compute_histogram(to_gray(image)))
        contrasts += compute_object_contrasts(to_gray(image), frame)
    histogram = np.mean(histograms, axis=0)
    contrast_rows = np.reshape(contrasts, (-1, 2))
    with atomic_path(context.directory / DESCRIPTION_FILE) as temporary_path:
        np.savez(temporary_path, histogram=histogram, features=features, contrasts=contrast_rows)


def read_description(job_directory: Path) -> dict[str, np.ndarray]:
    with np.load(job_directory / DESCRIPTION_FILE) as arrays:
        return dict(arrays)
