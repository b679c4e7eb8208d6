"""CycleGAN (Zhu et al., 2017; Stump et al., Eq. 5)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss
from torch.optim import Optimizer

from cmst_utils.params.translators import CycleGanSettings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural.losses.adversarial import compute_generator_loss
from cmst_utils.stylizers.neural.networks.layers import initialize_weights
from cmst_utils.stylizers.neural.trainer import Losses
from cmst_utils.stylizers.neural.translator import ResnetTranslator
from cmst_utils.stylizers.neural.unpaired import UnpairedGan, update_discriminators
from cmst_utils.training import Batch


class ImagePool(nn.Module):
    """A checkpointed replay buffer of generated images (Shrivastava et al., 2017)."""

    images: Tensor
    seen: Tensor  # the number of images received

    def __init__(self, capacity: int, channels: int, image_size: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(capacity, channels, image_size, image_size))
        self.register_buffer("seen", torch.zeros(1, dtype=torch.long))

    def forward(self, fakes: Tensor) -> Tensor:
        """Store (B, C, H, W). Once full, swap each for a stored image with probability 0.5."""
        capacity = len(self.images)
        outputs = []
        for fake in fakes.detach().split(1):
            random_index = torch.randint_like(self.seen, 2 * capacity)
            is_full = self.seen >= capacity
            is_swapped = is_full & (random_index < capacity)
            index = torch.where(is_full, random_index % capacity, self.seen)
            stored = self.images.index_select(0, index)
            outputs.append(torch.where(is_swapped, stored, fake))
            self.images.index_copy_(0, index, torch.where(is_full & ~is_swapped, stored, fake))
            self.seen += 1
        return torch.cat(outputs)


class CycleGan[SettingsT: CycleGanSettings](UnpairedGan[SettingsT]):
    """Trains two generators with a cycle-consistency loss."""

    def __init__(self, data: FitData, settings: SettingsT) -> None:
        super().__init__(data, settings)
        self.to_visible = ResnetTranslator.create_network(settings)
        self.generator_modules.append(self.to_visible)
        self.thermal_critic = self.create_discriminator()
        self.visible_critic = self.create_discriminator()
        self.thermal_pool = ImagePool(
            settings.pool_size, settings.input_channel_count, settings.crop_size
        )
        self.visible_pool = ImagePool(
            settings.pool_size, settings.input_channel_count, settings.crop_size
        )
        initialize_weights(self, settings.initial_weights)
        self.loss_weights = {
            "adversarial": 1.0,
            "cycle": settings.cycle_weight,
            "identity": settings.identity_weight,
        }

    def compute_losses(self, batch: Batch, fake_thermal: Tensor, fake_visible: Tensor) -> Losses:
        """Return the generator losses, each summed over the two directions."""
        visible = batch["visible"]
        thermal = batch["thermal"]
        scores = [self.thermal_critic(fake_thermal), self.visible_critic(fake_visible)]
        losses = {
            "adversarial": compute_generator_loss("least_squares", scores[0])
            + compute_generator_loss("least_squares", scores[1]),
            "cycle": l1_loss(self.to_visible(fake_thermal), visible)
            + l1_loss(self.to_thermal(fake_visible), thermal),
        }
        if self.settings.identity_weight:
            thermal_identity_loss = l1_loss(self.to_thermal(thermal), thermal)
            losses["identity"] = thermal_identity_loss + l1_loss(self.to_visible(visible), visible)
        return losses

    def run_step(self, batch: Batch, g_optimizer: Optimizer, d_optimizer: Optimizer) -> Losses:
        fake_thermal = self.to_thermal(batch["visible"])
        fake_visible = self.to_visible(batch["thermal"])
        losses = self.compute_losses(batch, fake_thermal, fake_visible)
        self.minimize_losses(g_optimizer, losses)
        return losses | update_discriminators(
            d_optimizer,
            "least_squares",
            (self.thermal_critic, batch["thermal"], self.thermal_pool(fake_thermal)),
            (self.visible_critic, batch["visible"], self.visible_pool(fake_visible)),
        )
