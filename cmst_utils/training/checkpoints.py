"""Saving and restoring full-precision weights and optimizer state."""

import pickle
import time
import warnings
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from cmst_utils.common.files import atomic_path
from cmst_utils.common.runtime import CHECKPOINT_FILE, RuntimeContext

History = list[dict[str, Any]]


class Checkpointer:
    def __init__(
        self, networks: nn.Module, optimizers: list[Optimizer], context: RuntimeContext
    ) -> None:
        self.components: list[nn.Module | Optimizer] = [networks, *optimizers]
        self.context = context
        self.path = context.directory / CHECKPOINT_FILE
        self.start_time = self.last_save_time = time.monotonic()
        self.start_cpu_time = time.process_time()

    def restore_state(self) -> tuple[int, History]:
        """Load the checkpoint, if any. Return the number of completed steps and their history."""
        if not self.path.exists():
            return 0, []
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            warnings.warn(f"{self.path} is corrupt; training restarts at step 0.", stacklevel=1)
            return 0, []
        for component, component_state in zip(self.components, state["parts"], strict=True):
            component.load_state_dict(component_state)
        self.context.resumed_seconds = state["seconds"]
        self.context.resumed_cpu_seconds = state["cpu_seconds"]
        return state["done"], state["history"]

    def save_if_due(self, completed_steps: int, history: History) -> None:
        if time.monotonic() - self.last_save_time < self.context.checkpoint_seconds:
            return
        cpu_seconds = time.process_time() - self.start_cpu_time
        state = {
            "done": completed_steps,
            "history": history,
            "parts": [component.state_dict() for component in self.components],
            "seconds": self.context.resumed_seconds + time.monotonic() - self.start_time,
            "cpu_seconds": self.context.resumed_cpu_seconds + cpu_seconds,
        }
        with atomic_path(self.path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(state, file)
        self.last_save_time = time.monotonic()
