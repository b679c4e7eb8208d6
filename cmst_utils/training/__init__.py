"""The training loop that all learned methods share."""

from cmst_utils.training.loop import Batch, Phase, run_optimizer_step, train

__all__ = ["Batch", "Phase", "run_optimizer_step", "train"]
