"""CyCADA's pixel-level stage (Hoffman et al., 2018; Stump et al., Eq. 6)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from cmst_utils.common.errors import CmstError
from cmst_utils.data.sampling import ObjectIndex
from cmst_utils.params.translators import CycadaSettings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural import batches
from cmst_utils.stylizers.neural.batches import CropTransform, FrameCrops
from cmst_utils.stylizers.neural.classifier_crops import sample_box_batch
from cmst_utils.stylizers.neural.cyclegan import CycleGan
from cmst_utils.stylizers.neural.losses.semantic import compute_semantic_loss, compute_task_loss
from cmst_utils.stylizers.neural.networks.crop_classifier import CropClassifier, crop_and_resize
from cmst_utils.stylizers.neural.trainer import Losses
from cmst_utils.training import Batch, Phase, run_optimizer_step


class Cycada(CycleGan[CycadaSettings]):
    """CycleGAN with a semantic-consistency loss from a frozen classifier of color crops."""

    def __init__(self, data: FitData, settings: CycadaSettings) -> None:
        super().__init__(data, settings)
        if not data.color.box_count:
            raise CmstError(
                "CyCADA trains a classifier on objects in the color images, which have no boxes. "
                "Set color.path to a labeled dataset, or use cyclegan."
            )
        self.color_objects = ObjectIndex(data.color)
        self.classifier = self.create_classifier()
        self.loss_weights["semantic"] = settings.semantic_weight

    def create_classifier(self) -> CropClassifier:
        class_count = 1 + len(self.data.color.classes)
        return CropClassifier(
            self.settings.input_channel_count, self.settings.classifier_width, class_count
        )

    def create_phases(self) -> list[Phase]:
        steps = self.settings.classifier_steps
        optimizer = self.create_optimizer(
            self.classifier, lr=self.settings.classifier_learning_rate
        )
        phase = self.create_phase("classifier", steps, self.run_classifier_step, optimizer)
        return [replace(phase, sample_batch=self.sample_classifier_batch), *super().create_phases()]

    def sample_by_class(
        self, index: ObjectIndex, count: int, rng: np.random.Generator
    ) -> FrameCrops:
        """Sample crops of `count` frames, with the same probability for each object class."""
        frames = (index.sample_object(rng)[0] for _ in range(count))
        return [(frame, CropTransform.sample(self.settings, rng)) for frame in frames]

    def sample_classifier_batch(self, step_index: int, rng: np.random.Generator) -> Batch:
        crops = self.sample_by_class(self.color_objects, self.settings.classifier_batch_size, rng)
        targets = sample_box_batch("visible", crops, self.settings.windows, rng)
        return {
            "visible": batches.load_color_batch(crops, self.settings.input_channel_count),
            **targets,
        }

    def run_classifier_step(self, batch: Batch, optimizer: Optimizer) -> Losses:
        logits = self.classifier.train()(crop_and_resize(batch["visible"], batch["visible_boxes"]))
        loss = compute_task_loss(logits, batch["visible_labels"])
        run_optimizer_step(optimizer, loss)
        return {"classification": loss}

    def load_batch(
        self, visible: FrameCrops, thermal: FrameCrops, rng: np.random.Generator
    ) -> Batch:
        batch = super().load_batch(visible, thermal, rng)
        batch |= sample_box_batch("visible", visible, self.settings.windows, rng)
        return batch | sample_box_batch("thermal", thermal, self.settings.windows, rng)

    def compute_losses(self, batch: Batch, fake_thermal: Tensor, fake_visible: Tensor) -> Losses:
        self.classifier.eval()
        semantic_losses = []
        for domain, fake in (("visible", fake_thermal), ("thermal", fake_visible)):
            boxes = batch[f"{domain}_boxes"]
            with torch.no_grad():
                source_logits = self.classifier(crop_and_resize(batch[domain], boxes))
            logits = self.classifier(crop_and_resize(fake, boxes))
            semantic_losses.append(compute_semantic_loss(logits, source_logits))
        losses = super().compute_losses(batch, fake_thermal, fake_visible)
        return {**losses, "semantic": torch.stack(semantic_losses).sum()}


class SupervisedCycada(Cycada):
    """Adds the task loss of a classifier of both translated and real thermal objects."""

    def __init__(self, data: FitData, settings: CycadaSettings) -> None:
        super().__init__(data, settings)
        if not data.labelled.box_count:
            raise CmstError(
                "cycada_supervised needs boxes on the thermal training frames, got 0. "
                "Increase real_frames, or use cycada."
            )
        self.thermal_objects = ObjectIndex(data.labelled)
        self.task_classifier = self.create_classifier()
        self.generator_modules.append(self.task_classifier)
        self.loss_weights["task"] = settings.task_weight

    def load_batch(
        self, visible: FrameCrops, thermal: FrameCrops, rng: np.random.Generator
    ) -> Batch:
        labeled = self.sample_by_class(self.thermal_objects, self.settings.batch_size, rng)
        batch = super().load_batch(visible, thermal, rng)
        batch["labeled"] = batches.load_gray_batch(labeled, self.settings.input_channel_count)
        return batch | sample_box_batch("labeled", labeled, self.settings.windows, rng)

    def compute_losses(self, batch: Batch, fake_thermal: Tensor, fake_visible: Tensor) -> Losses:
        images = torch.cat([fake_thermal, batch["labeled"]])
        boxes = torch.cat([batch["visible_boxes"], batch["labeled_boxes"]])
        labels = torch.cat([batch["visible_labels"], batch["labeled_labels"]])
        task_loss = compute_task_loss(self.task_classifier(crop_and_resize(images, boxes)), labels)
        return {**super().compute_losses(batch, fake_thermal, fake_visible), "task": task_loss}
