"""The base class of the neural methods' trainers."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from cmst_utils.common.devices import move_to_device
from cmst_utils.common.errors import CmstError
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.params.translators import NetworkSettings
from cmst_utils.stylizers.base import FitData, Stylizer
from cmst_utils.training import Batch, Phase, run_optimizer_step, train

type Losses = dict[str, Tensor]  # the keys are stored in the training history
DISCRIMINATOR_KEY = "critic"  # the discriminator loss's key in `Losses`


class StylizerTrainer[SettingsT: NetworkSettings](nn.Module, ABC):
    """All networks of one method. The names of child modules are stored as checkpoint keys."""

    loss_weights: dict[str, float]

    def __init__(self, data: FitData, settings: SettingsT) -> None:
        super().__init__()
        self.data = data
        self.settings = settings

    @abstractmethod
    def create_phases(self) -> list[Phase]:
        """Create the optimizers and phases. Called after the networks are moved to the device."""

    @abstractmethod
    def sample_batch(self, step_index: int, rng: np.random.Generator) -> Batch:
        """Return a host batch for a phase from `create_phase`."""

    @abstractmethod
    def create_stylizer(self, seed: int) -> Stylizer:
        """Wrap the trained networks that inference needs."""

    @classmethod
    def fit(
        cls, data: FitData, settings: SettingsT, seed: int, context: RuntimeContext
    ) -> Stylizer:
        torch.manual_seed(seed)
        trainer = cls(data, settings)
        move_to_device(trainer, context.device)
        train(trainer, trainer.create_phases(), context, seed, settings.precision)
        return trainer.create_stylizer(seed).to("cpu")

    def require_thermal_frames(self) -> None:
        if not self.data.thermal:
            raise CmstError(
                "This method needs thermal training frames, got 0. "
                "Check thermal.path and this method's entry under fit_on."
            )

    def create_optimizer(self, *networks: nn.Module, lr: float | None = None) -> Optimizer:
        parameters = [parameter for network in networks for parameter in network.parameters()]
        fused = parameters[0].device.type in ("cpu", "cuda")
        betas = (self.settings.beta1, 0.999)
        return Adam(parameters, lr or self.settings.learning_rate, betas, fused=fused)

    def create_phase(
        self, name: str, steps: int, step: Callable[..., Losses], *optimizers: Optimizer
    ) -> Phase:
        """Return a uniform phase that calls `step(batch, *optimizers)`."""

        def run_step(batch: Batch) -> Losses:
            return step(batch, *optimizers)

        schedule = self.compute_lr_factor
        return Phase(name, steps, self.sample_batch, run_step, optimizers, schedule, uniform=True)

    def compute_lr_factor(self, progress: float) -> float:
        """Return 1, decaying linearly to 0 over the final `decay_share` of a phase."""
        remaining = 1 - progress
        return remaining / max(remaining, self.settings.decay_share)

    def minimize_losses(self, optimizer: Optimizer, losses: Losses) -> Losses:
        """Run one optimizer step on the weighted sum of `losses`, and return them unweighted."""
        weighted = [self.loss_weights[name] * loss for name, loss in losses.items()]
        run_optimizer_step(optimizer, torch.stack(weighted).sum())
        return losses
