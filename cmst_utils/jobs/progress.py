"""Displaying the progress of a set of jobs, with the estimated remaining time."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from tqdm import tqdm

from cmst_utils.common.files import read_json_or_default, write_text
from cmst_utils.common.runtime import PROGRESS_FILE
from cmst_utils.jobs.job import Job

STATUS_FILE = "status.txt"  # in the jobs directory, for the process that executes the notebook
LOG_INTERVAL_SECONDS = 60  # between lines, if stderr is not a terminal


class StatusLine:
    """A single line that each update overwrites, in a notebook or a terminal."""

    def __init__(self) -> None:
        self.last_print_time = time.monotonic()
        self.display_handle = None
        if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
            from IPython.display import Pretty, display

            self.display_handle = display(Pretty(""), display_id=True)

    def set_text(self, text: str) -> None:
        if self.display_handle:
            self.display_handle.update({"text/plain": text}, raw=True)
        elif sys.stderr.isatty():  # the escape codes disable line wrapping
            print(f"\r\033[?7l{text}\033[K\033[?7h", end="", file=sys.stderr, flush=True)
        elif text and time.monotonic() - self.last_print_time >= LOG_INTERVAL_SECONDS:
            self.last_print_time = time.monotonic()
            print(text, file=sys.stderr, flush=True)


class ProgressReporter:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.status_line = StatusLine()
        self.start_time = time.monotonic()
        self.status_file = jobs[0].jobs_directory / STATUS_FILE
        self.initial_cost = sum(job.cost * (1 - _read_progress(job)["fraction"]) for job in jobs)

    def update(self, running: Sequence[Job], pending: Sequence[Job]) -> None:
        reports = {job: _read_progress(job) for job in running}
        remaining_cost = sum(job.cost * (1 - reports[job]["fraction"]) for job in running)
        remaining_cost += sum(job.cost for job in pending)
        completed_cost = self.initial_cost - remaining_cost
        seconds = max(report.get("seconds_left", 0) for report in reports.values())
        if pending and completed_cost > 0.01:
            elapsed = time.monotonic() - self.start_time
            seconds = max(seconds, elapsed * remaining_cost / completed_cost)
        estimate = f"about {tqdm.format_interval(seconds)} left" if seconds else "starting"
        labels = "; ".join(f"{job.label} ({reports[job]['fraction']:.0%})" for job in running)
        ended_count = len(self.jobs) - len(running) - len(pending)
        text = f"{ended_count}/{len(self.jobs)} jobs, {estimate}: {labels}"
        self.status_line.set_text(text)
        with suppress(OSError):  # the jobs report a full disk
            write_text(self.status_file, text)

    def close(self) -> None:
        self.status_file.unlink(missing_ok=True)
        count = sum(job.is_finished for job in self.jobs)
        elapsed = tqdm.format_interval(time.monotonic() - self.start_time)
        self.status_line.set_text(
            f"Ran {count} of {len(self.jobs)} unfinished jobs in {elapsed}.\n"
        )


def _read_progress(job: Job) -> dict[str, float]:
    """The file exists only between the job's first progress report and its end."""
    return read_json_or_default(job.directory / PROGRESS_FILE, {"fraction": 0.0})
