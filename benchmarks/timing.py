"""Shared benchmark utilities: the configuration, timers, and a row of the printed table."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmst_utils.common.files import read_json, write_json
from cmst_utils.params.load import load_params
from cmst_utils.study.study import Study


@dataclass(frozen=True)
class BenchmarkConfig:
    """If the dataset paths `thermal` and `color` are None, generated scenes are used."""

    work_directory: Path
    thermal: Path | None
    color: Path | None
    timeout_scale: float = 1  # multiplies the time limits of the slow baselines

    def create_study(self, profile: str = "cpu", **overrides: Any) -> Study:
        data = {"thermal": {"path": self.thermal}, "color": {"path": self.color}}
        run = {"profile": profile, "out_dir": self.work_directory / "run"}
        grid = {"classes": ["person", "car"], "seeds": [0], "methods": "none"}
        return Study(load_params(None, [data, run, grid, overrides]))

    def get_or_measure(self, name: str, measure: Callable[[], Any]) -> Any:
        """Cache the result in `work_directory`, so that an interrupted benchmark can resume."""
        path = self.work_directory / f"{name}.json"
        if not path.exists():
            write_json(path, measure())
        return read_json(path)


@dataclass(frozen=True)
class Row:
    task: str
    baseline: str
    values: Sequence[float]
    unit: str = "x"
    detail: str = ""

    def __str__(self) -> str:
        result = f"{statistics.median(self.values):.2f}{self.unit}" if self.values else "missed"
        if len(self.values) > 1:
            result += f" ({min(self.values):.2f} to {max(self.values):.2f})"
        return f"| {self.task} | {self.baseline} | {result} | {self.detail} |"


def run_cmst(*arguments: object) -> None:
    command = [sys.executable, "-m", "cmst_utils.cli", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def time_call(call: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def time_interleaved(*calls: Callable[[], Any], rounds: int = 5) -> list[list[float]]:
    """Return each call's seconds in each of `rounds` interleaved rounds, after a warm-up round."""
    times = [[time_call(call) for call in calls] for _ in range(rounds + 1)]
    return [list(call_times) for call_times in zip(*times[1:], strict=True)]


def compute_ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    return [first / second for first, second in zip(numerators, denominators, strict=True)]
