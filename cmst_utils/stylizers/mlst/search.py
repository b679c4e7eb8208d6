"""The policy search (Algorithm 3), against a WGAN-GP critic."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Adam

from cmst_utils.common.errors import CmstError
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.params.mlst import MlstSettings
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.mlst.crops import CropSampler, sample_search_batch
from cmst_utils.stylizers.mlst.policy import Policy
from cmst_utils.stylizers.mlst.relaxed import RelaxedPolicy
from cmst_utils.stylizers.neural.losses.wasserstein import (
    compute_critic_gap,
    compute_gradient_penalty,
)
from cmst_utils.stylizers.neural.networks.critic import ResnetCritic
from cmst_utils.training import Batch, Phase, run_optimizer_step, train

BETAS = (0.0, 0.999)
CHAIN_COUNT = 4  # per crop in the sampled search; each is a baseline for the others
CLIPPING_RAMP = 2 / 255
CLIPPING_EMA_RATE = 0.05
MAX_EXCESS_CLIPPING = 0.1  # the excess fraction of clipped pixels at which their cost saturates
WARMUP_FRACTION = 0.1  # of the sampled search's steps, in which only the critic is trained
GROWTH_FRACTION = 0.5  # of its steps, in which stages are added


class PolicySearch(nn.Module):
    """The policy, the critic and their training steps."""

    excess_clipping: Tensor  # running fractions of black and white pixels, stylized minus real

    def __init__(self, settings: MlstSettings, class_count: int, device: str) -> None:
        super().__init__()
        self.settings = settings
        self.is_sampled = settings.search == "sampled"
        self.policy = RelaxedPolicy(settings).to(device)
        self.critic = ResnetCritic(settings.critic_width, class_count + 1).to(device)
        self.register_buffer("excess_clipping", torch.zeros(2, device=device))
        self.optimizers = [
            Adam(self.policy.parameters(), settings.learning_rate, BETAS, fused=True),
            Adam(self.critic.parameters(), settings.critic_learning_rate, BETAS, fused=True),
        ]

    def step(self, batch: Batch, stages: int) -> dict[str, Tensor]:
        """Update the critic, and then the policy's first `stages` stages."""
        losses = self.update_critic(batch, stages)
        source = batch["source"][: len(batch["source"]) // CHAIN_COUNT if self.is_sampled else None]
        loss, _ = self._compute_loss(source, stages, self._compute_style_cost)
        if "labels" in batch:
            cost = partial(self._compute_task_loss, labels=batch["labels"])
            task_loss, losses["task"] = self._compute_loss(batch["source_objects"], stages, cost)
            loss = loss + self.settings.task_weight * task_loss
        run_optimizer_step(self.optimizers[0], loss)
        self.policy.clamp_parameters(is_exploring=stages < self.settings.stages)
        return losses

    def update_critic(self, batch: Batch, stages: int) -> dict[str, Tensor]:
        real = batch["real"]
        with torch.no_grad():
            fake, _ = self._stylize(batch["source"], stages)
            excess = measure_clipping(fake).mean(0) - measure_clipping(real).mean(0)
            self.excess_clipping.lerp_(excess, CLIPPING_EMA_RATE)
        gap = compute_critic_gap(*self.critic(torch.cat([real, fake])).chunk(2))
        mix_weights = torch.rand_like(real[:, 0, 0, 0])
        penalty = compute_gradient_penalty(self.critic, real, fake, mix_weights)
        loss = self.settings.penalty_weight * penalty - gap
        if "labels" in batch:  # the classifier is trained on real objects only
            task_loss = self._compute_task_loss(batch["real_objects"], batch["labels"]).mean()
            loss = loss + self.settings.task_weight * task_loss
        run_optimizer_step(self.optimizers[1], loss)
        return {"distance": gap, "penalty": penalty}

    def _compute_style_cost(self, images: Tensor) -> Tensor:
        """Return the negated critic score, (B,), plus a cost for more clipping than real frames.

        A black image is close to a dark frame in any metric, but its boxes contain no signal.
        """
        weights = (self.excess_clipping / MAX_EXCESS_CLIPPING).clamp(0, 1)
        scale = self.settings.clipping_weight * images.shape[-1]  # scores grow with the crop size
        return scale * (measure_clipping(images) * weights).sum(1) - self.critic(images)

    def _stylize(self, images: Tensor, stages: int) -> tuple[Tensor, Tensor | None]:
        noise = torch.rand(len(images), stages, 3, device=images.device)
        if self.is_sampled:
            return self.policy.apply_chains(images, noise)
        return self.policy.apply_mixture(images, noise), None

    def _compute_loss(
        self, images: Tensor, stages: int, cost: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return a loss with the gradient of the stylized images' expected cost, and that cost."""
        chains = CHAIN_COUNT if self.is_sampled else 1
        stylized, log_probs = self._stylize(images.repeat(chains, 1, 1, 1), stages)
        costs = cost(stylized).view(chains, -1)
        if log_probs is None:
            return costs.mean(), costs.mean()
        return compute_score_function_loss(costs, log_probs.view(chains, -1)), costs.mean()

    def _compute_task_loss(self, images: Tensor, labels: Tensor) -> Tensor:
        logits = self.critic.classify(self.critic.extract_features(images))
        return cross_entropy(logits, labels.repeat(len(images) // len(labels)), reduction="none")


def measure_clipping(images: Tensor) -> Tensor:
    """Map (B, 1, H, W) in [0, 1] to soft fractions of black and white pixels per image, (B, 2)."""
    return (1 - torch.cat([images, 1 - images], 1) / CLIPPING_RAMP).relu().mean((2, 3))


def compute_score_function_loss(costs: Tensor, log_probs: Tensor) -> Tensor:
    """Return a loss whose gradient is an unbiased estimate of the expected cost's.

    Both arguments are (chains, B). Magnitudes get pathwise gradients through `costs`. Discrete
    choices get score-function gradients, with the crop's other chains as the baseline.
    """
    excess = (costs - costs.mean(0)).detach() * len(costs) / (len(costs) - 1)
    return (costs + excess * log_probs).mean()


def search_policy(
    source: CropSampler, target: CropSampler, seed: int, context: RuntimeContext
) -> Policy:
    """Train a policy that maps `source` to `target`, with a task loss if they are labeled."""
    settings = source.settings
    class_count = len(target.labeled_frames.classes)
    labels = sorted(set(source.objects.labels) & set(target.objects.labels))
    if class_count and not labels:
        raise CmstError(
            "The supervised MLST search needs a class with boxes in both domains. "
            "Raise real_frames, or use the method mlst."
        )
    labels += [class_count] if labels else []  # background, so that one class is still a task
    torch.manual_seed(seed)
    search = PolicySearch(settings, class_count, context.device)

    def sample_batch(step: int, rng: np.random.Generator) -> Batch:
        return sample_search_batch(source, target, labels, settings.batch_size, rng)

    steps = settings.get_step_count(max(len(source.frames), len(target.frames)))
    train(search, _create_phases(search, steps, sample_batch), context, seed, settings.precision)
    return search.policy.export()


def _create_phases(
    search: PolicySearch, steps: int, sample_batch: Callable[[int, np.random.Generator], Batch]
) -> list[Phase]:
    """The relaxed search trains all stages at once. The sampled one adds them one by one, because
    stages that start together converge to the same operation, and two inversions cancel."""
    count = search.settings.stages
    create_phase = partial(
        Phase, sample_batch=sample_batch, optimizers=search.optimizers, uniform=True
    )
    if not search.is_sampled:
        return [create_phase("relaxed", steps, step=partial(search.step, stages=count))]
    warmup_step = partial(search.update_critic, stages=1)
    phases = [create_phase("critic", int(WARMUP_FRACTION * steps), step=warmup_step)]
    for stages in range(1, count):
        length = int(GROWTH_FRACTION * steps * (count - stages) / sum(range(count)))
        step = partial(search.step, stages=stages)
        phases.append(create_phase(f"stage {stages}", length, step=step))
    length = steps - sum(phase.steps for phase in phases)
    step = partial(search.step, stages=count)
    return [*phases, create_phase(f"stage {count}", length, step=step, lr_schedule=_decay_lr)]


def _decay_lr(progress: float) -> float:
    """Decay linearly to zero over the last third, which damps adversarial oscillation."""
    return min(1.0, 3 * (1 - progress))


def fit_unsupervised(
    data: FitData, settings: MlstSettings, seed: int, context: RuntimeContext
) -> Policy:
    source = CropSampler(data.color, FrameSet(), True, settings)
    target = CropSampler(data.thermal, FrameSet(), False, settings)
    return search_policy(source, target, seed, context)


def fit_supervised(
    data: FitData, settings: MlstSettings, seed: int, context: RuntimeContext
) -> Policy:
    source = CropSampler(data.color, data.color, True, settings)
    target = CropSampler(data.thermal, data.labelled, False, settings)
    return search_policy(source, target, seed, context)


def fit_augmentation(
    data: FitData, settings: MlstSettings, seed: int, context: RuntimeContext
) -> Policy:
    """Figure 6, bottom: the policy acts on thermal frames."""
    sampler = CropSampler(data.thermal, data.labelled, False, settings)
    return search_policy(sampler, sampler, seed, context)
