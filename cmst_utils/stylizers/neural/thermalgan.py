"""Two-stage ThermalGAN (Kniaz et al., 2018; Stump et al., Eq. 7)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss
from torch.optim import Optimizer

from cmst_utils.common.errors import CmstError
from cmst_utils.params.translators import ThermalGanSettings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural import batches
from cmst_utils.stylizers.neural.losses import adversarial
from cmst_utils.stylizers.neural.networks.layers import initialize_weights, select_batch_norm
from cmst_utils.stylizers.neural.networks.patch_discriminator import PatchDiscriminator
from cmst_utils.stylizers.neural.paired import PairedTranslator, create_unet
from cmst_utils.stylizers.neural.segments import compute_segment_means, find_segments
from cmst_utils.stylizers.neural.trainer import DISCRIMINATOR_KEY, Losses, StylizerTrainer
from cmst_utils.training import Batch, Phase, run_optimizer_step


class TwoStageGenerator(nn.Module):
    """Maps (B, C, H, W) to (B, 1, H, W) near [-1, 1], as segment means plus a residual."""

    def __init__(self, settings: ThermalGanSettings) -> None:
        super().__init__()
        self.to_means = create_unet(settings.input_channel_count, settings)
        self.to_residual = create_unet(settings.input_channel_count + 1, settings)
        self.residual_range = settings.residual_range

    def forward(self, images: Tensor) -> Tensor:
        means = self.to_means(images)
        return means + self.residual_range * self.to_residual(torch.cat([images, means], 1))


class TwoStageTranslator(PairedTranslator[ThermalGanSettings]):
    """Inference wrapper for the ThermalGAN generator."""

    settings_type = ThermalGanSettings
    create_network = staticmethod(TwoStageGenerator)


class ThermalGan(StylizerTrainer[ThermalGanSettings]):
    """Trains two pix2pix models in sequence. The second is conditioned on ground-truth means."""

    def __init__(self, data: FitData, settings: ThermalGanSettings) -> None:
        super().__init__(data, settings)
        self.pairs = data.labelled.pairs
        if not (self.pairs.box_count or any(frame.mask for frame in self.pairs)):
            raise CmstError(
                "thermalgan needs labeled thermal frames with a registered color frame and a mask "
                "or boxes, got 0. Increase real_frames, set fit_on.thermalgan to such a dataset, "
                "or remove thermalgan from methods."
            )
        self.to_thermal = TwoStageGenerator(settings)
        self.means_critic = self.create_discriminator(settings.input_channel_count + 1)
        self.residual_critic = self.create_discriminator(settings.input_channel_count + 2)
        self.loss_weights = {"adversarial": 1.0, "l1": settings.l1_weight}

    def create_discriminator(self, channels: int) -> PatchDiscriminator:
        norm = select_batch_norm(self.settings.batch_size)
        discriminator = PatchDiscriminator(channels, self.settings.critic_width, norm)
        return initialize_weights(discriminator, "normal")

    def create_phases(self) -> list[Phase]:
        return [
            self.create_stage_phase("means", self.to_thermal.to_means, self.means_critic),
            self.create_stage_phase("residual", self.to_thermal.to_residual, self.residual_critic),
        ]

    def sample_batch(self, step_index: int, rng: np.random.Generator) -> Batch:
        crops = batches.sample_crops([self.pairs], self.settings, rng)
        means = []
        for frame, crop in crops:
            thermal = batches.load_resized_gray(frame, self.settings)
            segments = find_segments(frame, self.settings.load_size)
            means.append(crop.crop_image(compute_segment_means(thermal, segments)))
        batch = batches.load_paired_batch(crops, self.settings.input_channel_count)
        return {**batch, "means": batches.to_signed_tensor(means, 1)}

    def get_input_and_target(self, stage: str, batch: Batch) -> tuple[Tensor, Tensor]:
        if stage == "means":
            return batch["visible"], batch["means"]
        residual = (batch["thermal"] - batch["means"]) / self.settings.residual_range
        return torch.cat([batch["visible"], batch["means"]], 1), residual.clamp(-1, 1)

    def create_stage_phase(
        self, stage: str, generator: nn.Module, discriminator: nn.Module
    ) -> Phase:
        """Return the pix2pix phase that trains `stage` (Isola et al., 2017, Eq. 4)."""

        def run_step(batch: Batch, g_optimizer: Optimizer, d_optimizer: Optimizer) -> Losses:
            inputs, target = self.get_input_and_target(stage, batch)
            fake = generator(inputs)
            fake_pair = torch.cat([inputs, fake], 1)
            real_scores = discriminator(torch.cat([inputs, target], 1))
            fake_scores = discriminator(fake_pair.detach())
            loss = adversarial.compute_discriminator_loss("standard", real_scores, fake_scores)
            run_optimizer_step(d_optimizer, loss)
            gan_loss = adversarial.compute_generator_loss("standard", discriminator(fake_pair))
            losses = {"adversarial": gan_loss, "l1": l1_loss(fake, target)}
            return self.minimize_losses(g_optimizer, losses) | {DISCRIMINATOR_KEY: loss}

        steps = self.settings.get_step_count(len(self.pairs))
        g_optimizer = self.create_optimizer(generator)
        d_optimizer = self.create_optimizer(discriminator, lr=self.settings.critic_learning_rate)
        return self.create_phase(stage, steps, run_step, g_optimizer, d_optimizer)

    def create_stylizer(self, seed: int) -> TwoStageTranslator:
        return TwoStageTranslator(self.settings, self.to_thermal)
