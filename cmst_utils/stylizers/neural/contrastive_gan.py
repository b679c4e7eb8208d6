"""Suárez and Sappa's cycled GAN, with relativistic, contrastive and identity losses."""

import torch
from torch.nn.functional import l1_loss
from torch.optim import Optimizer

from cmst_utils.params.translators import ContrastiveGanSettings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural import unpaired
from cmst_utils.stylizers.neural.losses.adversarial import compute_generator_loss
from cmst_utils.stylizers.neural.networks.layers import apply_spectral_norm, initialize_weights
from cmst_utils.stylizers.neural.networks.patch_heads import PatchHeads
from cmst_utils.stylizers.neural.trainer import Losses
from cmst_utils.stylizers.neural.translator import ResnetTranslator
from cmst_utils.training import Batch


class ContrastiveGan(unpaired.UnpairedGan[ContrastiveGanSettings]):
    """Trains a generator, projection heads on its features, and a discriminator per domain."""

    def __init__(self, data: FitData, settings: ContrastiveGanSettings) -> None:
        super().__init__(data, settings)
        self.to_visible = ResnetTranslator.create_network(settings)
        self.thermal_critic = self.create_discriminator(instance_norm=not settings.spectral_norm)
        self.visible_critic = self.create_discriminator(instance_norm=not settings.spectral_norm)
        feature_channels = self.to_thermal.feature_channels[1:]  # excludes the padded input
        self.visible_heads = PatchHeads(feature_channels, settings.head_width)
        self.thermal_heads = PatchHeads(feature_channels, settings.head_width)
        self.generator_modules += [self.to_visible, self.visible_heads, self.thermal_heads]
        initialize_weights(self, settings.initial_weights)
        if settings.spectral_norm:
            apply_spectral_norm(self.thermal_critic, self.visible_critic)
        self.loss_weights = {  # Eq. 5
            "adversarial": 1.0,
            "visible_contrastive": settings.visible_contrastive_weight,
            "thermal_contrastive": settings.thermal_contrastive_weight,
            "identity": settings.identity_weight,
            "visible_cycle": settings.visible_cycle_weight,
            "thermal_cycle": settings.thermal_cycle_weight,
        }

    def run_step(self, batch: Batch, g_optimizer: Optimizer, d_optimizer: Optimizer) -> Losses:
        settings = self.settings
        visible = batch["visible"]
        thermal = batch["thermal"]
        visible_features = self.to_thermal.extract_features(visible)[1:]
        fake_thermal = self.to_thermal.decoder(visible_features[-1])
        thermal_features = self.to_visible.extract_features(thermal)[1:]
        fake_visible = self.to_visible.decoder(thermal_features[-1])
        inputs = [
            (self.thermal_critic, thermal, fake_thermal),
            (self.visible_critic, visible, fake_visible),
        ]
        discriminator_losses = unpaired.update_discriminators(
            d_optimizer, settings.adversarial, *inputs
        )

        adversarial_losses = []
        for discriminator, real, fake in inputs:
            with torch.no_grad():
                real_scores = discriminator(real)
            loss = compute_generator_loss(settings.adversarial, discriminator(fake), real_scores)
            adversarial_losses.append(loss)
        losses = {"adversarial": torch.stack(adversarial_losses).sum()}
        if settings.visible_contrastive_weight:
            fake_features = self.to_visible.extract_features(fake_thermal)[1:]
            losses["visible_contrastive"] = unpaired.compute_contrastive_loss(
                fake_features, self.thermal_heads, visible_features, self.visible_heads, settings
            )
        if settings.thermal_contrastive_weight:
            fake_features = self.to_thermal.extract_features(fake_visible)[1:]
            losses["thermal_contrastive"] = unpaired.compute_contrastive_loss(
                fake_features, self.visible_heads, thermal_features, self.thermal_heads, settings
            )
        if settings.identity_weight:
            from_source = settings.identity == "source"  # Eq. 4
            same_visible = fake_thermal if from_source else self.to_visible(visible)
            same_thermal = fake_visible if from_source else self.to_thermal(thermal)
            losses["identity"] = l1_loss(same_visible, visible) + l1_loss(same_thermal, thermal)
        if settings.visible_cycle_weight:
            losses["visible_cycle"] = l1_loss(self.to_visible(fake_thermal), visible)
        if settings.thermal_cycle_weight:
            losses["thermal_cycle"] = l1_loss(self.to_thermal(fake_visible), thermal)
        return self.minimize_losses(g_optimizer, losses) | discriminator_losses
