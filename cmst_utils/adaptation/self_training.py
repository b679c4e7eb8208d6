"""Adapting detectors to a camera from a few labels, unlabeled frames and color images.

Two teachers that make different errors, a pretrained detector and the reduced detector with
synthetic images, pseudo-label the unlabeled frames. Each then trains further on their fused boxes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cmst_utils.adaptation import pseudo_labels
from cmst_utils.adaptation.predictions import predict_within_budget, read_predictions
from cmst_utils.adaptation.pretrained import (
    choose_class_indices,
    load_pretrained_detector,
    match_class_names,
)
from cmst_utils.adaptation.schedules import (
    PRETRAINED_SETTINGS,
    REDUCED_SETTINGS,
    compute_median_object_size,
    plan_step_count,
)
from cmst_utils.adaptation.stages import ProgressCallback, StageContext, StageRunner
from cmst_utils.adaptation.supervised import choose_frame_size, train_detector
from cmst_utils.common.backbones import create_feature_extractor
from cmst_utils.common.errors import CmstError
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.preparation.training_data import TrainingData
from cmst_utils.data.sampling import load_gray
from cmst_utils.detectors.base import Detector
from cmst_utils.detectors.ensemble import EnsembleDetector
from cmst_utils.detectors.serialization import load_detector, save_detector
from cmst_utils.detectors.yolo.detector import YoloDetector
from cmst_utils.loading.batches import BatchSource, MixedBatchSource, TileBatchSource
from cmst_utils.loading.tiles import create_frame_sampler
from cmst_utils.params.adaptation import AdaptationSettings
from cmst_utils.params.detector import MIX_BATCH_SIZE, DetectorSettings
from cmst_utils.params.objects import ObjectSettings
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import Frame, FrameSet
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.registry import METHODS

# The relative time of each stage, in the order in which they run.
STAGE_WEIGHTS = {
    "pretrained_teacher": 16,
    "pretrained_labeling": 14,
    "reduced_teacher": 10,
    "reduced_labeling": 2,
    "estimate": 4,
    "pretrained_student": 34,
    "reduced_student": 18,
    "calibration": 4,
}
MIN_RELATIVE_OBJECT_SIZE = 1 / 30  # of a frame's longer side; smaller objects defeat DETR
MAX_PRETRAINED_FRAME_SIZE = 896
MIN_REAL_ONLY_FRAMES = 100  # with fewer and no color images, the reduced detector is too weak
MAX_PSEUDO_LABELED_FRAMES = 5000
MAX_CALIBRATION_FRAMES = 200
MIN_PREDICTED_FRAMES = 8
MIN_REDUCED_STEPS = 300
REDUCED_VIEWS = ((1, False), (10 / 7, True))  # the enlarged view resolves the smallest objects


@dataclass(frozen=True)
class AdaptationResult:
    detector: Detector
    pseudo_labeled: FrameSet
    held_out_detections: dict[str, list[Detections]]  # on the first held-out frames, by detector
    stage_records: dict[str, dict]


def adapt_detector(
    data: TrainingData,
    settings: AdaptationSettings,
    context: RuntimeContext,
    seed: int,
    on_progress: ProgressCallback = lambda *_: None,
) -> AdaptationResult:
    """Run every stage in a subdirectory of `context.directory`, skipping finished ones."""
    return _Adaptation(data, settings, context, seed, on_progress).run_stages()


def select_stages(data: TrainingData, settings: AdaptationSettings) -> dict[str, float]:
    """Choose the stages that the data and `settings.model` call for, with their weights."""
    has_boxes = data.labeled.box_count > 0
    has_pool = settings.use_unlabeled and len(data.unlabeled) > 0
    if not has_boxes and not (settings.pretrained_model and has_pool):
        raise CmstError("Training needs a labeled object, or unlabeled frames and a teacher.")
    is_builtin = settings.model in ("auto", "small")
    is_small = settings.model == "small"
    uses_pretrained = settings.pretrained_model is not None
    if has_boxes and is_builtin:
        uses_pretrained &= compute_median_object_size(data.labeled) >= MIN_RELATIVE_OBJECT_SIZE
        uses_pretrained &= has_pool or not is_small
    uses_reduced = bool(data.color) or len(data.labeled) >= MIN_REAL_ONLY_FRAMES
    uses_reduced = (uses_reduced and (is_builtin or has_pool)) or not uses_pretrained
    has_students = has_pool or data.estimate_split is not None
    is_enabled = {
        "pretrained_teacher": uses_pretrained and has_boxes,
        "pretrained_labeling": uses_pretrained and has_pool,
        "reduced_teacher": uses_reduced,
        "reduced_labeling": uses_reduced and has_pool,
        "estimate": data.estimate_split is not None,
        "pretrained_student": has_students and uses_pretrained and not is_small,
        "reduced_student": has_students and is_builtin and (uses_reduced or is_small),
        "calibration": settings.model == "auto" and uses_pretrained and uses_reduced,
    }
    weights = {name: float(STAGE_WEIGHTS[name]) for name in STAGE_WEIGHTS if is_enabled[name]}
    if is_small and uses_pretrained:
        weights["reduced_student"] += STAGE_WEIGHTS["pretrained_student"]
    return weights


class _Adaptation:
    def __init__(
        self,
        data: TrainingData,
        settings: AdaptationSettings,
        context: RuntimeContext,
        seed: int,
        on_progress: ProgressCallback,
    ) -> None:
        self.data = data
        self.settings = settings
        self.device = context.device
        self.seed = seed
        weights = select_stages(data, settings)
        if weights.keys() & {"reduced_teacher", "reduced_student"}:  # fail now if it is unavailable
            create_feature_extractor(REDUCED_SETTINGS.backbone, settings.pretrained_backbone)
        self.stages = StageRunner(context, weights, 60 * settings.minutes, on_progress)
        self.teacher_frames = data.estimate_split[0] if data.estimate_split else data.labeled
        order = np.random.default_rng(seed).permutation(len(data.unlabeled))
        self.pool = [data.unlabeled[index] for index in order[:MAX_PSEUDO_LABELED_FRAMES]]
        self.detectors: dict[str, Detector] = {}  # the latest "pretrained" and "reduced" one
        self.predictions: list[list[Detections]] = []  # of each teacher, on `pool`

    def run_stages(self) -> AdaptationResult:
        self._train_teachers()
        held_out_detections = self._predict_held_out() if "estimate" in self.stages else {}
        pseudo_labeled = self._create_pseudo_labels()
        frames = pseudo_labels.combine_frames(self.data.labeled, pseudo_labeled)
        for role in ("pretrained", "reduced"):
            if f"{role}_student" in self.stages:
                self._run_training_stage(role, "student", frames)
        if "calibration" in self.stages:
            detector: Detector = self._create_ensemble()
        elif self.settings.model == "small":
            detector = self.detectors["reduced"]
        else:
            detector = self._create_predictor(next(iter(self.detectors)))
        detector.preprocessing = self.data.preprocessing
        return AdaptationResult(detector, pseudo_labeled, held_out_detections, self.stages.records)

    def _train_teachers(self) -> None:
        if "pretrained_teacher" in self.stages:
            self._run_training_stage("pretrained", "teacher", self.teacher_frames)
        elif "pretrained_labeling" in self.stages:
            self.detectors["pretrained"] = self._create_pretrained_detector(self.teacher_frames)
        if "pretrained_labeling" in self.stages:
            self._predict_pool("pretrained")
        if "reduced_teacher" in self.stages:
            frames = self.teacher_frames
            if not frames.box_count:
                frames = pseudo_labels.combine_frames(frames, self._create_pseudo_labels())
            self._run_training_stage("reduced", "teacher", frames)
            self._drop_undertrained_teacher()
        if "reduced_labeling" in self.stages:
            self._predict_pool("reduced")

    def _drop_undertrained_teacher(self) -> None:
        """On a short budget, the reduced teacher would only degrade the pretrained one's boxes."""
        step_count = self.stages.records["reduced_teacher"]["result"]["steps"]
        min_count = min(MIN_REDUCED_STEPS, self.settings.max_steps or MIN_REDUCED_STEPS)
        if step_count < min_count and "pretrained" in self.detectors:
            del self.detectors["reduced"]
            self.stages.cancel_stages("reduced_labeling", "calibration")
            if self.settings.model != "small":
                self.stages.cancel_stages("reduced_student")

    def _create_predictor(self, role: str) -> Detector:
        detector = self.detectors[role]
        return EnsembleDetector([detector], views=REDUCED_VIEWS) if role == "reduced" else detector

    def _predict(
        self, stage: str, detectors: Sequence[Detector], frames: Sequence[Frame], min_count: int
    ) -> list[list[Detections]]:
        predict = partial(
            predict_within_budget, detectors=detectors, frames=frames, min_count=min_count
        )
        return read_predictions(self.stages.run_stage(stage, predict))

    def _predict_pool(self, role: str) -> None:
        """The first teacher's speed decides how many frames are pseudo-labeled."""
        min_count = len(self.pool) if self.predictions else MIN_PREDICTED_FRAMES
        detectors = [self._create_predictor(role)]
        self.predictions += self._predict(f"{role}_labeling", detectors, self.pool, min_count)
        self.pool = self.pool[: len(self.predictions[0])]

    def _fit_calibrations(self, predictions: Sequence[Sequence[Detections]]) -> list:
        scores = [detector.confident_score for detector in self.detectors.values()]
        return pseudo_labels.fit_calibrations(predictions, scores, self.teacher_frames)

    def _fuse(self, predictions: Sequence[Sequence[Detections]]) -> list[Detections]:
        return pseudo_labels.fuse_predictions(predictions, self._fit_calibrations(predictions))

    def _create_pseudo_labels(self) -> FrameSet:
        fused = self._fuse(self.predictions) if self.predictions else []
        frames = self.data.labeled.with_frames(
            map(pseudo_labels.create_pseudo_labeled_frame, self.pool, fused)
        )
        if not frames.box_count and not self.data.labeled.box_count:
            raise CmstError(
                f"{self.settings.pretrained_model} detects no {' or '.join(frames.classes)} with "
                f"confidence in {len(frames)} frames, and no frame is labeled. Label a few frames."
            )
        return frames

    def _predict_held_out(self) -> dict[str, list[Detections]]:
        assert self.data.estimate_split is not None
        detectors = list(map(self._create_predictor, self.detectors))
        if name := self.settings.pretrained_model:
            baseline = load_pretrained_detector(name)
            indices = match_class_names(baseline, self.data.labeled.classes)
            if None not in indices:
                baseline.select_classes(self.data.labeled.classes, [i or 0 for i in indices])
                detectors.append(baseline)
        frames = self.data.estimate_split[1].frames
        predictions = self._predict("estimate", detectors, frames, MIN_PREDICTED_FRAMES)
        teacher_count = len(self.detectors)
        outputs = [self._fuse(predictions[:teacher_count]), *predictions[teacher_count:]]
        return dict(zip(("teachers", "pretrained"), outputs, strict=False))

    def _create_ensemble(self) -> EnsembleDetector:
        members = list(map(self._create_predictor, self.detectors))
        frames = self.pool or self.data.labeled.sample(MAX_CALIBRATION_FRAMES, self.seed).frames
        predictions = self._predict(
            "calibration", members, frames[:MAX_CALIBRATION_FRAMES], MIN_PREDICTED_FRAMES
        )
        return EnsembleDetector(members, self._fit_calibrations(predictions))

    def _create_pretrained_detector(self, frames: FrameSet) -> Detector:
        assert self.settings.pretrained_model is not None
        detector = load_pretrained_detector(self.settings.pretrained_model).to(self.device)
        if frames.box_count:
            settings = PRETRAINED_SETTINGS[detector.family]
            detector.frame_size = min(
                choose_frame_size(frames, settings), MAX_PRETRAINED_FRAME_SIZE
            )
        detector.select_classes(frames.classes, choose_class_indices(detector, frames))
        return detector

    def _run_training_stage(self, role: str, generation: str, frames: FrameSet) -> None:
        train = partial(self._train_and_save, role=role, frames=frames)
        directory: Path = self.stages.run_stage(f"{role}_{generation}", train)
        self.detectors[role] = load_detector(directory, self.device)

    def _train_and_save(self, context: StageContext, role: str, frames: FrameSet) -> dict:
        """Continue from the role's latest detector, or from its initial weights."""
        torch.manual_seed(self.seed)
        distinct = frames.with_frames(dict.fromkeys(frames))
        detector = self.detectors.get(role)
        if role == "pretrained":
            detector = detector or self._create_pretrained_detector(distinct)
            settings = PRETRAINED_SETTINGS[detector.family]
            max_steps = 100 + 12 * len(distinct)
        else:
            update = {
                "pretrained": self.settings.pretrained_backbone,
                "learning_rate": REDUCED_SETTINGS.get_learning_rate(len(distinct)),
            }
            settings = REDUCED_SETTINGS.model_copy(update=update)
            frame_size = choose_frame_size(distinct, settings)
            detector = detector or YoloDetector(settings, frames.classes, frame_size)
            max_steps = 1800 + 20 * len(distinct)
        source: BatchSource = _create_real_source(frames, settings, detector.frame_size)
        if role == "reduced" and self.data.color:
            source = self._mix_synthetic_images(source, distinct, settings, detector, context)
        max_steps = min(max_steps, self.settings.max_steps or max_steps)
        step_count = plan_step_count(detector, source, settings, context, max_steps)
        settings = settings.model_copy(update={"steps": step_count})
        train_detector(detector, source, settings, context, seed=self.seed)
        save_detector(detector, context.directory)
        return {"steps": step_count, "frames": len(distinct), "frame_size": detector.frame_size}

    def _mix_synthetic_images(
        self,
        real_source: BatchSource,
        frames: FrameSet,
        settings: DetectorSettings,
        detector: Detector,
        context: StageContext,
    ) -> BatchSource:
        """Fit `mlst_object` on the frames' labels or pseudo-labels, and mix in its images."""
        method = METHODS["mlst_object"]
        assert method.stylizer is not None
        all_frames = frames.with_frames([*frames, *self.data.unlabeled]).without_labels
        fit_data = FitData(color=self.data.color, thermal=all_frames, labelled=frames)
        stylizer = method.stylizer.fit_function(fit_data, ObjectSettings(), self.seed, context)
        sampler = stylizer.create_tile_sampler(self.data.color, frames, settings.photo_size)
        count = method.mix(len(frames))
        synthetic_source = TileBatchSource(sampler, settings, detector.frame_size)
        return MixedBatchSource([(real_source, MIX_BATCH_SIZE - count), (synthetic_source, count)])


def _create_real_source(
    frames: FrameSet, settings: DetectorSettings, frame_size: int
) -> TileBatchSource:
    max_size = round(frame_size * settings.scale_jitter)
    sampler = create_frame_sampler(frames, lambda frame, rng: (load_gray(frame, max_size), frame))
    return TileBatchSource(sampler, settings, frame_size)
