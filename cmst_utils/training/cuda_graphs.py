"""Capturing a training step as a CUDA graph, which launches its thousands of kernels at once."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

WARMUP_STEPS = 2  # eager steps per batch shape, in which cuDNN and the optimizers allocate state

Batch = dict[str, Tensor]
StepFunction = Callable[[Batch], dict[str, Tensor]]


class CudaGraphStep:
    """Runs `step` on host batches, with one graph for each batch shape.

    `step` must always run the same operations and never synchronize with the host. Learning rates
    become device tensors, which must be updated in place.
    """

    def __init__(self, step: StepFunction, optimizers: Sequence[Optimizer], device: str) -> None:
        self.step = step
        self.device = device
        self.groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        for group in self.groups:
            group["lr"] = torch.zeros((), device=device)
        self.stream = torch.cuda.Stream(device)
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.call_counts = Counter[Any]()
        self.graphs: dict[Any, tuple[torch.cuda.CUDAGraph, Batch, dict[str, Tensor]]] = {}

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        shapes = tuple(tensor.shape for tensor in batch.values())
        self.call_counts[shapes] += 1
        if self.call_counts[shapes] <= WARMUP_STEPS:
            return self._run_eagerly(batch)
        if shapes not in self.graphs:
            self.graphs[shapes] = self._capture_graph(batch)
        graph, inputs, losses = self.graphs[shapes]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor.pin_memory(), non_blocking=True)
        graph.replay()
        return {name: loss.clone() for name, loss in losses.items()}

    def _copy_to_device(self, batch: Batch) -> Batch:
        return {name: tensor.to(self.device) for name, tensor in batch.items()}

    def _run_eagerly(self, batch: Batch) -> dict[str, Tensor]:
        torch.cuda.synchronize(self.device)
        with torch.cuda.stream(self.stream):
            losses = self.step(self._copy_to_device(batch))
        torch.cuda.synchronize(self.device)
        return losses

    def _capture_graph(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, dict[str, Tensor]]:
        graph = torch.cuda.CUDAGraph()
        inputs = self._copy_to_device(batch)
        for group in self.groups:
            group["capturable"] = True
        with torch.cuda.graph(graph, self.memory_pool, self.stream):
            losses = self.step(inputs)
        for group in self.groups:
            group["capturable"] = False  # otherwise the next eager step warns
        return graph, inputs, losses
