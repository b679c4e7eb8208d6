"""The base trainer and common losses of the unpaired GANs."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss
from torch.optim import Optimizer

from cmst_utils.common.errors import CmstError
from cmst_utils.params.translators import PatchContrastSettings, UnpairedSettings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural import batches
from cmst_utils.stylizers.neural.losses.adversarial import LossType, compute_discriminator_loss
from cmst_utils.stylizers.neural.losses.contrastive import compute_patch_nce_loss
from cmst_utils.stylizers.neural.networks.layers import InstanceNorm
from cmst_utils.stylizers.neural.networks.patch_discriminator import PatchDiscriminator
from cmst_utils.stylizers.neural.networks.patch_heads import PatchHeads, sample_locations
from cmst_utils.stylizers.neural.networks.resnet_generator import ResnetGenerator
from cmst_utils.stylizers.neural.trainer import DISCRIMINATOR_KEY, Losses, StylizerTrainer
from cmst_utils.stylizers.neural.translator import ResnetTranslator
from cmst_utils.training import Batch, Phase, run_optimizer_step

WARM_UP_TARGET_STD = 0.4  # typical of a color image in [-1, 1]


class UnpairedGan[SettingsT: UnpairedSettings](StylizerTrainer[SettingsT]):
    """Trains the generator `to_thermal` on independent samples of the two domains."""

    uniform = True  # see `Phase.uniform`

    def __init__(self, data: FitData, settings: SettingsT) -> None:
        super().__init__(data, settings)
        self.require_thermal_frames()
        domains = {"color": data.color, "visible": data.visible}
        selected = [frames for name, frames in domains.items() if settings.source in (name, "both")]
        self.sources = [frames for frames in selected if frames]
        if not self.sources:
            raise CmstError(
                f"With source: {settings.source}, this method has no color images to train on. "
                "'visible' needs a thermal dataset with color frames, 'color' needs color.path, "
                "and 'both' needs either."
            )
        self.to_thermal = ResnetTranslator.create_network(settings)
        self.generator_modules: list[nn.Module] = [self.to_thermal]  # updated by one optimizer

    def create_discriminator(self, instance_norm: bool = True) -> PatchDiscriminator:
        settings = self.settings
        norm = InstanceNorm if instance_norm else None
        return PatchDiscriminator(
            settings.input_channel_count, settings.critic_width, norm, settings.antialias
        )

    @abstractmethod
    def run_step(self, batch: Batch, g_optimizer: Optimizer, d_optimizer: Optimizer) -> Losses:
        """Update the generators (g) and discriminators (d) on `visible` and `thermal` images."""

    def create_phases(self) -> list[Phase]:
        settings = self.settings
        steps = settings.get_step_count(max(sum(map(len, self.sources)), len(self.data.thermal)))
        discriminators = [m for m in self.children() if isinstance(m, PatchDiscriminator)]
        g_optimizer = self.create_optimizer(*self.generator_modules)
        d_optimizer = self.create_optimizer(*discriminators, lr=settings.critic_learning_rate)
        phase = self.create_phase("translation", steps, self.run_step, g_optimizer, d_optimizer)
        translation = replace(phase, uniform=self.uniform)
        if not settings.warm_up_steps:
            return [translation]
        optimizer = self.create_optimizer(self.to_thermal, lr=settings.warm_up_learning_rate)
        warm_up = self.create_phase("warm-up", settings.warm_up_steps, self.run_warm_up, optimizer)
        return [warm_up, translation]

    def compute_warm_up_target(self, batch: Batch) -> Tensor:
        """Standardize the color images, because instance norm discards their mean and std."""
        return match_moments(batch["visible"], 0, WARM_UP_TARGET_STD)

    def run_warm_up(self, batch: Batch, optimizer: Optimizer) -> Losses:
        """Train the generators to reconstruct their input, which a short GAN phase does not."""
        loss = l1_loss(self.to_thermal(batch["visible"]), self.compute_warm_up_target(batch))
        run_optimizer_step(optimizer, loss)
        for module in self.generator_modules[1:]:
            if isinstance(module, ResnetGenerator):
                module.load_state_dict(self.to_thermal.state_dict())
        return {"copy": loss}

    def sample_batch(self, step_index: int, rng: np.random.Generator) -> Batch:
        visible = batches.sample_crops(self.sources, self.settings, rng)
        thermal = batches.sample_crops([self.data.thermal], self.settings, rng)
        return self.load_batch(visible, thermal, rng)

    def load_batch(
        self, visible: batches.FrameCrops, thermal: batches.FrameCrops, rng: np.random.Generator
    ) -> Batch:
        return {
            "visible": batches.load_color_batch(visible, self.settings.input_channel_count),
            "thermal": batches.load_gray_batch(thermal, self.settings.input_channel_count),
        }

    def create_stylizer(self, seed: int) -> ResnetTranslator:
        return ResnetTranslator(self.settings, self.to_thermal)


def match_moments(images: Tensor, mean: Tensor | float, std: Tensor | float) -> Tensor:
    """Rescale each image of (B, C, H, W) to `mean` and `std`, and clamp it to [-1, 1]."""
    image_std, image_mean = torch.std_mean(images, (1, 2, 3), keepdim=True)
    return (mean + std * (images - image_mean) / (image_std + 0.01)).clamp(-1, 1)


def update_discriminators(
    optimizer: Optimizer, loss_type: LossType, *inputs: tuple[nn.Module, Tensor, Tensor]
) -> Losses:
    """Run one optimizer step on the summed loss of each (discriminator, real, fake)."""
    losses = []
    for discriminator, real, fake in inputs:
        scores = discriminator(torch.cat([real, fake.detach()]))  # one pass: no batch norm
        losses.append(compute_discriminator_loss(loss_type, *scores.chunk(2)))
    total_loss = torch.stack(losses).sum()
    run_optimizer_step(optimizer, total_loss)
    return {DISCRIMINATOR_KEY: total_loss}


def compute_contrastive_loss(
    output_features: Sequence[Tensor],
    output_heads: PatchHeads,
    input_features: Sequence[Tensor],
    input_heads: PatchHeads,
    settings: PatchContrastSettings,
) -> Tensor:
    """Return PatchNCE between an output's and its input's features, at random locations."""
    locations = sample_locations(input_features, settings.patches)
    with torch.no_grad():
        keys = input_heads(input_features, locations)
    queries = output_heads(output_features, locations)
    return compute_patch_nce_loss(queries, keys, settings.temperature)
