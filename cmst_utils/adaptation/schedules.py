"""Each detector's training settings, from the data, the device and the time budget."""

import time
from copy import deepcopy

import numpy as np
import torch

from cmst_utils.adaptation.stages import StageContext
from cmst_utils.common.devices import move_to_device, uses_bfloat16
from cmst_utils.common.files import read_json_or_default, write_json
from cmst_utils.detectors.base import Detector
from cmst_utils.loading.batches import BatchSource
from cmst_utils.params.detector import PROFILES, DetectorSettings
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.frames import FrameSet

PLAN_FILE = "plan.json"
MIN_STEP_COUNT = 2
PROBE_SECONDS = 1.5
STEP_OVERHEAD = 1.08  # the optimizer step and checkpoints, relative to the probed time

# Frames are scaled so that the median object is `object_size` pixels.
_PRETRAINED = DetectorSettings(**PROFILES["cpu"]).model_copy(
    update={
        "batch_size": 4,
        "crop_size": 448,
        "object_size": 56,
        "finish_size": None,
        "mosaic": 0.3,
        "learning_rate": 7e-5,
        "backbone_lr_factor": 0.3,
        "weight_decay": 1e-4,
    }
)
PRETRAINED_SETTINGS = {
    "transformers": _PRETRAINED,
    "yolo": _PRETRAINED.model_copy(
        update={"batch_size": 8, "crop_size": 320, "object_size": 40, "learning_rate": 5e-4}
    ),
}
REDUCED_SETTINGS = DetectorSettings(**PROFILES["cpu"])


def compute_median_object_size(frames: FrameSet) -> float:
    """The square root of the median box's area, relative to its frame's longer side."""
    sizes = [(f.boxes[:, 2:] - f.boxes[:, :2]) / max(f.width, f.height) for f in frames]
    return float(np.median(np.sqrt(np.concatenate(sizes).prod(1))))


def plan_step_count(
    detector: Detector,
    source: BatchSource,
    settings: DetectorSettings,
    context: StageContext,
    max_steps: int,
) -> int:
    """Return the steps that fit the stage's budget. A resumed stage keeps its first plan."""
    if not (plan := read_json_or_default(context.directory / PLAN_FILE, dict[str, int]())):
        finish_area = ((settings.finish_size or settings.crop_size) / settings.crop_size) ** 2
        mean_area = 1 + settings.finish_share * (finish_area - 1)
        start_time = time.monotonic()
        step_seconds = _measure_step_seconds(detector, source, settings, context)
        seconds = context.seconds - (time.monotonic() - start_time)
        step_count = int(seconds / (step_seconds * mean_area * STEP_OVERHEAD))
        plan = {"steps": min(max(step_count, MIN_STEP_COUNT), max_steps)}
        write_json(context.directory / PLAN_FILE, plan)
    return plan["steps"]


def _measure_step_seconds(
    detector: Detector, source: BatchSource, settings: DetectorSettings, context: StageContext
) -> float:
    """Time forward and backward passes of a copy. The first one, which warms up, is not counted."""
    detector = move_to_device(deepcopy(detector), context.device).train()
    use_bfloat16 = uses_bfloat16(settings.precision, context.device)
    detector.optimize_for_training(context.device, use_bfloat16)
    rng = np.random.default_rng(0)
    durations: list[float] = []
    while len(durations) < 2 or sum(durations[1:]) < min(PROBE_SECONDS, context.seconds / 100):
        batch = source.sample_batch(settings.batch_size, settings.crop_size, rng)
        start_time = time.monotonic()
        batch = DetectionBatch(*(tensor.to(context.device) for tensor in batch))
        with torch.autocast(batch.images.device.type, torch.bfloat16, enabled=use_bfloat16):
            loss = torch.stack(list(detector.compute_losses(batch).values())).sum()
        loss.backward()
        next(p for p in detector.parameters() if p.grad is not None).grad.sum().item()  # type: ignore[union-attr]
        durations.append(time.monotonic() - start_time)
    return float(np.median(durations[1:]))
