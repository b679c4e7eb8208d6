"""InfraGAN (Özkanoğlu and Ozer, 2022; Stump et al., Eq. 8)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import l1_loss
from torch.optim import Optimizer

from cmst_utils.common.errors import CmstError
from cmst_utils.common.similarity import compute_ssim
from cmst_utils.params.translators import InfraGanSettings, PairedSettings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural.batches import load_paired_batch, sample_crops
from cmst_utils.stylizers.neural.losses import adversarial
from cmst_utils.stylizers.neural.networks.unet import UNet
from cmst_utils.stylizers.neural.networks.unet_discriminator import UNetDiscriminator
from cmst_utils.stylizers.neural.paired import PairedTranslator, create_unet
from cmst_utils.stylizers.neural.trainer import DISCRIMINATOR_KEY, Losses, StylizerTrainer
from cmst_utils.training import Batch, Phase, run_optimizer_step


def compute_ssim_loss(images: Tensor, targets: Tensor) -> Tensor:
    """Return one minus the mean SSIM of two (B, 1, H, W) in [-1, 1]."""
    return 1 - compute_ssim((images + 1) / 2, (targets + 1) / 2).mean()


class UNetTranslator(PairedTranslator[PairedSettings]):
    """Inference wrapper for the InfraGAN generator."""

    settings_type = PairedSettings

    @staticmethod
    def create_network(settings: PairedSettings) -> UNet:
        return create_unet(settings.input_channel_count, settings)


class InfraGan(StylizerTrainer[InfraGanSettings]):
    """Trains a U-Net on registered pairs, against a discriminator with image and pixel heads."""

    def __init__(self, data: FitData, settings: InfraGanSettings) -> None:
        super().__init__(data, settings)
        self.pairs = data.thermal.pairs
        if not self.pairs:
            raise CmstError(
                "infragan needs thermal frames with registered color frames, got 0. "
                "Set fit_on.infragan to a paired dataset, or remove infragan from methods."
            )
        self.to_thermal = UNetTranslator.create_network(settings)
        self.critic = UNetDiscriminator(
            settings.input_channel_count + 1,
            settings.critic_width,
            settings.critic_levels,
            settings.attention_index,
        )
        self.loss_weights = {
            "adversarial": 1.0,
            "l1": settings.l1_weight,
            "ssim": settings.ssim_weight,
        }

    def create_phases(self) -> list[Phase]:
        steps = self.settings.get_step_count(len(self.pairs))
        g_optimizer = self.create_optimizer(self.to_thermal)
        d_optimizer = self.create_optimizer(self.critic, lr=self.settings.critic_learning_rate)
        return [self.create_phase("translation", steps, self.run_step, g_optimizer, d_optimizer)]

    def sample_batch(self, step_index: int, rng: np.random.Generator) -> Batch:
        crops = sample_crops([self.pairs], self.settings, rng)
        return load_paired_batch(crops, self.settings.input_channel_count)

    def run_step(self, batch: Batch, g_optimizer: Optimizer, d_optimizer: Optimizer) -> Losses:
        fake = self.to_thermal(batch["visible"])
        real_pair = torch.cat([batch["visible"], batch["thermal"]], 1)
        fake_pair = torch.cat([batch["visible"], fake], 1)
        head_losses = [
            adversarial.compute_discriminator_loss("standard", *scores.chunk(2))
            for scores in self.critic(torch.cat([real_pair, fake_pair.detach()]))
        ]
        discriminator_loss = torch.stack(head_losses).sum()
        run_optimizer_step(d_optimizer, discriminator_loss)

        heads = self.critic(fake_pair)
        head_losses = [adversarial.compute_generator_loss("standard", head) for head in heads]
        losses = {
            "adversarial": torch.stack(head_losses).sum(),
            "l1": l1_loss(fake, batch["thermal"]),
            "ssim": compute_ssim_loss(fake, batch["thermal"]),
        }
        return self.minimize_losses(g_optimizer, losses) | {DISCRIMINATOR_KEY: discriminator_loss}

    def create_stylizer(self, seed: int) -> UNetTranslator:
        return UNetTranslator(self.settings, self.to_thermal)
