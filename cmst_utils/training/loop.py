"""The training loop: seeding, precision, checkpoints, logging and progress.

Each step's random state derives from the seed, the phase index and the step index, so a resumed run
needs no stored random state and ends with the same weights as an uninterrupted one.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from cmst_utils.common.devices import uses_bfloat16
from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import write_json
from cmst_utils.common.runtime import HISTORY_FILE, RuntimeContext
from cmst_utils.training.checkpoints import Checkpointer, History
from cmst_utils.training.cuda_graphs import Batch, CudaGraphStep, StepFunction

MIN_LOG_COUNT = 100  # per phase
MAX_LOG_INTERVAL = 200  # steps


@dataclass(frozen=True)
class Phase:
    """Consecutive training steps that share one step function.

    `sample_batch(step_index, rng)` builds a host batch from `rng` alone, possibly in a thread.
    `step(batch)` updates the networks and returns scalar losses; torch's generator is seeded first.
    `lr_schedule` maps progress in [0, 1) to a factor on each optimizer's learning rate.
    A `uniform` step always runs the same operations, so it can be captured as a CUDA graph.
    """

    name: str
    steps: int
    sample_batch: Callable[[int, np.random.Generator], Batch]
    step: StepFunction
    optimizers: Sequence[Optimizer]
    lr_schedule: Callable[[float], float] = lambda progress: 1.0
    uniform: bool = False


def run_optimizer_step(optimizer: Optimizer, loss: Tensor, max_norm: float | None = None) -> None:
    """Backpropagate `loss` to the optimizer's parameters only, and update them."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    with torch.autocast(loss.device.type, enabled=False):
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        if max_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_norm, foreach=loss.device.type != "mps")
        optimizer.step()


def train(
    networks: nn.Module,
    phases: Sequence[Phase],
    context: RuntimeContext,
    seed: int,
    precision: str = "auto",
) -> History:
    """Run `phases` in order, resuming from the checkpoint in the output directory if there is one.

    `networks` is on `context.device`, and its state dict holds everything that the steps change.
    Returns, and saves, the mean of each loss per logging interval.
    """
    optimizers = list(dict.fromkeys(o for phase in phases for o in phase.optimizers))
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        group.setdefault("initial_lr", group["lr"])
    checkpointer = Checkpointer(networks, optimizers, context)
    completed_steps, history = checkpointer.restore_state()
    total_steps = sum(phase.steps for phase in phases)
    offset = 0
    for phase_index, phase in enumerate(phases):
        log_interval = min(max(1, phase.steps // MIN_LOG_COUNT), MAX_LOG_INTERVAL)
        losses: dict[str, list[Tensor]] = defaultdict(list)
        steps = range(max(0, completed_steps - offset), phase.steps)
        run_step = _create_step_function(phase, precision, context)
        batches = _prefetch_batches(phase, steps, [seed, phase_index], context.loader_threads)
        for step, batch in zip(steps, batches, strict=True):
            entropy = np.random.SeedSequence([seed, phase_index, step])
            torch.manual_seed(entropy.generate_state(1)[0])
            _scale_learning_rates(phase.optimizers, phase.lr_schedule(step / phase.steps))
            for name, loss in run_step(batch).items():
                losses[name].append(loss)
            context.report_progress(offset + step + 1, total_steps)
            if (step + 1) % log_interval == 0 or step + 1 == phase.steps:
                history.append(_summarize_losses(phase, step + 1, losses))
                losses.clear()
                checkpointer.save_if_due(offset + step + 1, history)
        offset += phase.steps
    write_json(context.directory / HISTORY_FILE, history, indent=None)
    return history


def _create_step_function(phase: Phase, precision: str, context: RuntimeContext) -> StepFunction:
    """Return a function that runs one step on a host batch."""
    autocast = torch.autocast(
        torch.device(context.device).type,
        torch.bfloat16,
        enabled=uses_bfloat16(precision, context.device),
        cache_enabled=False,  # a step may update weights between its forward passes
    )

    def run_step(batch: Batch) -> Batch:
        with autocast:
            return {name: loss.detach() for name, loss in phase.step(batch).items()}

    if context.device.startswith("cuda") and phase.uniform and context.use_cuda_graphs:
        return CudaGraphStep(run_step, phase.optimizers, context.device)
    return lambda batch: run_step({name: value.to(context.device) for name, value in batch.items()})


def _scale_learning_rates(optimizers: Sequence[Optimizer], factor: float) -> None:
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        if isinstance(group["lr"], Tensor) and group["lr"].is_cuda:
            group["lr"].fill_(group["initial_lr"] * factor)
        else:
            group["lr"] = group["initial_lr"] * factor


def _prefetch_batches(
    phase: Phase, steps: range, seeds: list[int], thread_count: int
) -> Iterator[Batch]:
    def sample_batch(step: int) -> Batch:
        return phase.sample_batch(step, np.random.default_rng([*seeds, step]))

    if not thread_count:
        yield from map(sample_batch, steps)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[Batch]] = deque()
        for step in steps:
            pending.append(executor.submit(sample_batch, step))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _summarize_losses(phase: Phase, step: int, losses: dict[str, list[Tensor]]) -> dict[str, Any]:
    """Average each loss. This is the loop's only host-device synchronization."""
    means = {name: torch.stack(values).float().mean().item() for name, values in losses.items()}
    for name, mean in means.items():
        if not math.isfinite(mean):
            raise CmstError(
                f"The '{name}' loss is not finite at step {step} of phase '{phase.name}'. "
                "Lower this method's learning_rate, or set its precision to float32."
            )
    return {"phase": phase.name, "step": step, **means}
