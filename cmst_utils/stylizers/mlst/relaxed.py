"""The differentiable form of a policy, which the search trains."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from cmst_utils.params.mlst import MlstSettings
from cmst_utils.stylizers.mlst.operations import MAX_MAGNITUDES, OPERATIONS, compute_blur_sigma
from cmst_utils.stylizers.mlst.policy import Policy

MIN_PROBABILITY = 1e-4
MIN_EXPLORATION_PROBABILITY = 0.3
MIN_EXPLORATION_ODDS = 0.05  # of a stage's least likely operation to its most likely
THRESHOLD_WIDTH = 0.03  # of the sigmoid that approximates solarize's step in the backward pass


def sample_relaxed_gate(probability: Tensor, noise: Tensor, temperature: float) -> Tensor:
    """Eq. 3: a gate in [0, 1] that is above one half with probability `probability`."""
    return torch.sigmoid((probability.logit() + noise.logit(1e-6)) / temperature)


def blur_images(images: Tensor, sigma: Tensor) -> Tensor:
    """Blur (B, 1, H, W) with a 3x3 Gaussian of a per-image sigma, (B, 1, 1, 1)."""
    tail = torch.exp(-0.5 / sigma.square())
    weight = tail / (1 + 2 * tail)  # the weight of each neighbor
    x = pad(images, (1, 1, 1, 1), mode="reflect")
    x = (1 - 2 * weight) * x[..., 1:-1] + weight * (x[..., :-2] + x[..., 2:])
    return (1 - 2 * weight) * x[..., 1:-1, :] + weight * (x[..., :-2, :] + x[..., 2:, :])


class RelaxedPolicy(nn.Module):
    """Each stage and operation has a weight w, a probability p and a magnitude μ scaled to [0, 1].

    Both `apply_*` methods map images (B, 1, H, W) in [0, 1] to the same, given uniform `noise`
    (B, K, 3) for each stage's choice, gate and strength. Only the first K stages are applied.
    """

    def __init__(self, settings: MlstSettings) -> None:
        super().__init__()
        self.settings = settings
        shape = (settings.stages, len(OPERATIONS))
        self.weights = nn.Parameter(torch.zeros(shape))
        self.chances = nn.Parameter(torch.full(shape, 0.5))  # p; the name is a checkpoint key
        self.magnitudes = nn.Parameter(torch.full(shape, 0.5))

    @property
    def log_chosen(self) -> Tensor:
        return (self.weights / self.settings.choice_temperature).log_softmax(1)

    def apply_mixture(self, images: Tensor, noise: Tensor) -> Tensor:
        """Eq. 2: every stage blends all its operations, each weighted by a relaxed gate."""
        for stage, chosen in enumerate(self.log_chosen.exp()[: noise.shape[1]]):
            _, gate, strength = noise[:, stage].unbind(1)
            temperature = self.settings.gate_temperature
            gates = sample_relaxed_gate(self.chances[stage], 1 - gate[:, None], temperature)
            images = self._blend_operations(images, stage, chosen * gates, strength)
        return images

    def apply_chains(self, images: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Algorithm 1. Also returns the log-probability, (B,), of each image's chain."""
        log_prob = images.new_zeros(len(images))
        for stage, log_chosen in enumerate(self.log_chosen[: noise.shape[1]]):
            choice, gate, strength = noise[:, stage].unbind(1)
            index = (choice[:, None] >= log_chosen.exp().cumsum(0)[:-1]).sum(1)
            one_hot = index[:, None] == torch.arange(len(OPERATIONS), device=index.device)
            probability = (self.chances[stage] * one_hot).sum(1)
            log_choice = (log_chosen * one_hot).sum(1)
            applied = gate < probability
            log_prob = log_prob + log_choice + probability.where(applied, 1 - probability).log()
            images = self._blend_operations(images, stage, one_hot * applied[:, None], strength)
        return images, log_prob

    def _blend_operations(
        self, images: Tensor, stage: int, fractions: Tensor, strength: Tensor
    ) -> Tensor:
        """Interpolate toward each operation's output by `fractions`, (B, operations)."""
        strength = strength.view(-1, 1, 1, 1)
        blended = images
        for index, operation in enumerate(OPERATIONS):
            magnitude = self.magnitudes[stage, index] * operation.max_magnitude
            if operation.transform is None:
                output = blur_images(images, compute_blur_sigma(magnitude, strength))
            else:
                output = operation.transform(images, magnitude, strength).clip(0, 1)
            if operation.name == "solarize":
                output = output + self._compute_straight_through(images.detach(), magnitude)
            blended = blended + fractions[:, index].view(-1, 1, 1, 1) * (output - images)
        return blended

    def _compute_straight_through(self, images: Tensor, threshold: Tensor) -> Tensor:
        """Return zeros that carry the surrogate gradient of solarize's `threshold`."""
        surrogate = threshold  # Eq. 4
        if self.settings.solarize_gradient == "threshold":
            surrogate = torch.sigmoid((images - threshold) / THRESHOLD_WIDTH) * (1 - 2 * images)
        return surrogate - surrogate.detach()

    @torch.no_grad()
    def clamp_parameters(self, is_exploring: bool) -> None:
        """Clamp probabilities and magnitudes to ranges in which their gradients are nonzero.

        While `is_exploring`, also bound each operation's probability from below.
        """
        self.chances.clamp_(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        self.magnitudes.clamp_(0, 1)
        if is_exploring:
            self.chances.clamp_(min=MIN_EXPLORATION_PROBABILITY)
            max_gap = -math.log(MIN_EXPLORATION_ODDS) * self.settings.choice_temperature
            self.weights.clamp_(min=self.weights.amax(1, keepdim=True) - max_gap)

    @torch.no_grad()
    def export(self) -> Policy:
        stacked = torch.stack([self.log_chosen.exp(), self.chances, self.magnitudes])
        values = stacked.cpu().numpy().astype(float)
        values[2] *= MAX_MAGNITUDES
        return Policy(values)
