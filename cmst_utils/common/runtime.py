"""The execution environment of a job function, and the names of a job's files."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from cmst_utils.common.files import write_json

RECORD_FILE = "job.json"  # written last
ERROR_FILE = "error.txt"
PROGRESS_FILE = "progress.json"
CHECKPOINT_FILE = "checkpoint.pt"
HISTORY_FILE = "history.json"
MIN_REPORT_SECONDS = 1.0
CHECKPOINT_SECONDS = 60.0


@dataclass
class RuntimeContext:
    """The output directory, device and execution options. The job key excludes them."""

    directory: Path
    device: str = "cpu"
    loader_threads: int = 0  # threads that prefetch batches; 0 loads them synchronously
    use_cuda_graphs: bool = False  # on an NVIDIA GPU, run training steps as CUDA graphs
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    resumed_seconds: float = 0.0  # spent before the checkpoint that this attempt resumed from
    resumed_cpu_seconds: float = 0.0
    _first_report: tuple[float, float] | None = field(default=None, repr=False)  # time, fraction
    _last_report_time: float = field(default=0.0, repr=False)

    def report_progress(self, completed: int, total: int) -> None:
        """Write the completed fraction and the estimated remaining time to PROGRESS_FILE."""
        now = time.monotonic()
        fraction = completed / total
        if self._first_report is None or fraction < self._first_report[1]:
            self._first_report = (now, fraction)
        start_time, start_fraction = self._first_report
        if fraction > start_fraction and now - self._last_report_time >= MIN_REPORT_SECONDS:
            self._last_report_time = now
            seconds_left = (now - start_time) / (fraction - start_fraction) * (1 - fraction)
            progress = {"fraction": fraction, "seconds_left": seconds_left}
            write_json(self.directory / PROGRESS_FILE, progress)
