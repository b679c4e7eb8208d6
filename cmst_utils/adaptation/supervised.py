"""Training any detector on any batch source."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from cmst_utils.common.devices import move_to_device, uses_bfloat16
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.detectors.base import Detector
from cmst_utils.loading.batches import BatchSource
from cmst_utils.params.detector import DetectorSettings
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.frames import FrameSet
from cmst_utils.training import Batch, Phase, run_optimizer_step, train
from cmst_utils.training.checkpoints import History

MIN_LR_FACTOR = 0.01  # at the start of the warm-up and the end of the cosine decay
MAX_AUTO_FRAME_SIZE = 1280


def choose_frame_size(frames: FrameSet, settings: DetectorSettings) -> int:
    """Resolve `settings.frame_size` from labeled frames.

    `auto` scales the median object to `object_size`, unless over 10% would then exceed a crop.
    """
    if settings.frame_size != "auto":
        return settings.frame_size
    relative_sizes = np.concatenate(
        [(f.boxes[:, 2:] - f.boxes[:, :2]) / max(f.width, f.height) for f in frames]
    )
    size = min(
        settings.object_size / np.median(np.sqrt(relative_sizes.prod(1))),
        settings.crop_size / np.quantile(relative_sizes.max(1), 0.9),
    )
    return int(np.clip(round(size / 32) * 32, settings.crop_size, MAX_AUTO_FRAME_SIZE))


def train_detector(
    detector: Detector,
    source: BatchSource,
    settings: DetectorSettings,
    context: RuntimeContext,
    *,
    seed: int,
) -> History:
    """Train `detector` in place, for `settings.steps` steps at a peak `settings.learning_rate`."""
    step_count = settings.steps
    assert step_count is not None
    move_to_device(detector, context.device).train()
    detector.optimize_for_training(
        context.device, uses_bfloat16(settings.precision, context.device)
    )
    optimizer = _create_optimizer(detector, settings)

    def sample_batch(step: int, rng: np.random.Generator) -> Batch:
        is_finishing = step >= (1 - settings.finish_share) * step_count
        size = (is_finishing and settings.finish_size) or settings.crop_size
        return source.sample_batch(settings.batch_size, size, rng, not is_finishing)._asdict()

    def run_step(batch: Batch) -> dict[str, Tensor]:
        losses = detector.compute_losses(DetectionBatch(**batch))
        total_loss = torch.stack(list(losses.values())).sum() * settings.batch_size
        run_optimizer_step(optimizer, total_loss, detector.max_gradient_norm)
        return losses

    def compute_lr_factor(progress: float) -> float:
        if progress < settings.warmup_share:
            return MIN_LR_FACTOR + (1 - MIN_LR_FACTOR) * progress / settings.warmup_share
        remaining = (1 - progress) / (1 - settings.warmup_share)
        return MIN_LR_FACTOR + (1 - MIN_LR_FACTOR) * math.sin(remaining * math.pi / 2) ** 2

    uniform = detector.supports_cuda_graphs
    phase = Phase(
        "detector", step_count, sample_batch, run_step, [optimizer], compute_lr_factor, uniform
    )
    history = train(detector.network, [phase], context, seed, settings.precision)
    detector.eval()
    return history


def _create_optimizer(detector: Detector, settings: DetectorSettings) -> torch.optim.Optimizer:
    """Apply weight decay to weight matrices only, not to biases or normalization layers."""
    backbone_parameters = set(detector.backbone.parameters())
    grouped = defaultdict(list)
    for parameter in sorted(detector.parameters(), key=lambda parameter: parameter.ndim <= 1):
        if parameter.requires_grad:
            lr_factor = settings.backbone_lr_factor if parameter in backbone_parameters else 1
            grouped[settings.weight_decay * (parameter.ndim > 1), lr_factor].append(parameter)
    groups = [
        {"params": parameters, "weight_decay": decay, "lr": settings.learning_rate * lr_factor}
        for (decay, lr_factor), parameters in grouped.items()
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, 0.937, nesterov=True, fused=True)
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)
