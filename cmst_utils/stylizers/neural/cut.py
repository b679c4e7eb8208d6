"""Contrastive unpaired translation, CUT and FastCUT (Park et al., 2020)."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from cmst_utils.params.translators import CutSettings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural import unpaired
from cmst_utils.stylizers.neural.losses.adversarial import compute_generator_loss
from cmst_utils.stylizers.neural.networks.layers import initialize_weights
from cmst_utils.stylizers.neural.networks.patch_heads import PatchHeads
from cmst_utils.stylizers.neural.trainer import Losses
from cmst_utils.training import Batch


class Cut(unpaired.UnpairedGan[CutSettings]):
    """Trains one generator, with a contrastive loss on the features of its encoder."""

    def __init__(self, data: FitData, settings: CutSettings) -> None:
        super().__init__(data, settings)
        self.uniform = not settings.flip_equivariance
        self.thermal_critic = self.create_discriminator()
        self.heads = PatchHeads(self.to_thermal.feature_channels, settings.head_width)
        self.generator_modules.append(self.heads)
        initialize_weights(self, settings.initial_weights)
        self.loss_weights = {
            "adversarial": 1.0,
            "visible_contrastive": settings.visible_contrastive_weight,
            "thermal_contrastive": settings.thermal_contrastive_weight,
        }

    def compute_warm_up_target(self, batch: Batch) -> Tensor:
        """Return grayscale with the thermal mean and std, to which CUT converges very slowly."""
        std, mean = torch.std_mean(batch["thermal"], (1, 2, 3), keepdim=True)
        gray = batch["visible"].mean(1, keepdim=True)
        return unpaired.match_moments(gray, mean, std).expand_as(batch["visible"])

    def run_step(self, batch: Batch, g_optimizer: Optimizer, d_optimizer: Optimizer) -> Losses:
        flip = self.settings.flip_equivariance and bool(torch.rand(()) < 0.5)
        fake, contrastive_loss = self.translate_with_loss(batch["visible"], flip)
        discriminator_losses = unpaired.update_discriminators(
            d_optimizer, "least_squares", (self.thermal_critic, batch["thermal"], fake)
        )
        losses = {
            "adversarial": compute_generator_loss("least_squares", self.thermal_critic(fake)),
            "visible_contrastive": contrastive_loss,
        }
        if self.settings.thermal_contrastive_weight:
            _, losses["thermal_contrastive"] = self.translate_with_loss(batch["thermal"], flip)
        return self.minimize_losses(g_optimizer, losses) | discriminator_losses

    def translate_with_loss(self, images: Tensor, flip: bool) -> tuple[Tensor, Tensor]:
        """Return the generator output and its contrastive loss against the unflipped `images`."""
        input_features = self.to_thermal.extract_features(images.flip(3) if flip else images)
        output = self.to_thermal.decoder(input_features[-1])
        output_features = self.to_thermal.extract_features(output)
        if flip:
            output_features = [features.flip(3) for features in output_features]
            with torch.no_grad():
                input_features = self.to_thermal.extract_features(images)
        return output, unpaired.compute_contrastive_loss(
            output_features, self.heads, input_features, self.heads, self.settings
        )
