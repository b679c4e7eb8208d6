"""The job functions that train, score and export one detector of a study."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cmst_utils.adaptation.predictions import DETECTIONS_FILE, write_detections
from cmst_utils.adaptation.supervised import choose_frame_size, train_detector
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.data.sampling import load_gray
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.detectors.serialization import load_detector, save_detector
from cmst_utils.evaluation.average_precision import score_detections
from cmst_utils.evaluation.miss_rate import compute_miss_rates
from cmst_utils.loading.batches import MixedBatchSource, TileBatchSource
from cmst_utils.loading.tiles import create_frame_sampler
from cmst_utils.params.detector import MIX_BATCH_SIZE, DetectorSettings
from cmst_utils.structures.frames import Frame, FrameSet
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.rendering import load_rendered_image
from cmst_utils.stylizers.serialization import open_stylizer


def run_training_job(
    context: RuntimeContext,
    real_frames: FrameSet,
    settings: DetectorSettings,
    steps: int,
    seed: int,
    preprocessing: Preprocessing,
    color_frames: FrameSet | None = None,
    synthetic_per_batch: int = 0,
    stylizer: Recipe | None = None,
    stylizer_fit: Path | None = None,
    rendered: Path | None = None,
    augmenter: Recipe | None = None,
    augmenter_fit: Path | None = None,
) -> dict[str, Any]:
    """Train on `real_frames` and stylized `color_frames`, and save the last weights."""
    from cmst_utils.detectors.yolo.detector import YoloDetector

    frame_size = choose_frame_size(real_frames, settings)
    augmentation = augmenter and open_stylizer(augmenter, augmenter_fit)

    def load_real_image(frame: Frame, rng: np.random.Generator) -> tuple[np.ndarray, Frame]:
        image = load_gray(frame, round(frame_size * settings.scale_jitter))
        return augmentation.restage(image, frame, rng) if augmentation else (image, frame)

    real_sampler = create_frame_sampler(real_frames, load_real_image)
    samplers = [(real_sampler, MIX_BATCH_SIZE - synthetic_per_batch)]
    if color_frames and rendered:
        load_image = partial(load_rendered_image, rendered, settings.photo_size)
        samplers.append((create_frame_sampler(color_frames, load_image), synthetic_per_batch))
    elif color_frames and stylizer:
        fitted_stylizer = open_stylizer(stylizer, stylizer_fit).for_classes(color_frames.classes)
        sampler = fitted_stylizer.create_tile_sampler(
            color_frames, real_frames, settings.photo_size
        )
        samplers.append((sampler, synthetic_per_batch))
    sources = [(TileBatchSource(tiles, settings, frame_size), count) for tiles, count in samplers]

    torch.manual_seed(seed)
    detector = YoloDetector(settings, real_frames.classes, frame_size)
    detector.preprocessing = preprocessing
    schedule = {"steps": steps, "learning_rate": settings.get_learning_rate(len(real_frames))}
    resolved_settings = settings.model_copy(update=schedule)
    train_detector(detector, MixedBatchSource(sources), resolved_settings, context, seed=seed)
    save_detector(detector, context.directory)
    return {"frame_size": frame_size, "steps": steps}


def run_scoring_job(
    context: RuntimeContext, detector: Path, frames: FrameSet, miss_rate: bool = False
) -> dict[str, Any]:
    """Score a saved detector on full frames, and save its detections."""
    images = (read_gray(frame.image.path) for frame in frames)
    detections = []
    for frame_detections in detect_objects(load_detector(detector, context.device), images):
        detections.append(frame_detections)
        context.report_progress(len(detections), len(frames))
    write_detections(context.directory / DETECTIONS_FILE, detections)
    scores = score_detections(frames, detections)
    return {**scores, **compute_miss_rates(frames, detections)} if miss_rate else scores


def run_export_job(context: RuntimeContext, detector: Path, about: dict[str, Any]) -> list[str]:
    """Export a saved detector, with `about` added to its JSON. Return the file names, JSON last."""
    from cmst_utils.detectors.yolo.export import export_detector

    return export_detector(load_detector(detector), context.directory, **about)
