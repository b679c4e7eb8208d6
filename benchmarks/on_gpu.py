"""Training at the published sizes on an NVIDIA GPU: step time and peak memory."""

import gc
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from timing import BenchmarkConfig, Row, compute_ratios

from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.worker import JobPayload
from cmst_utils.study.grid import create_trial
from cmst_utils.stylizers.registry import METHODS

WARMUP_STEPS = 12
INTERVAL_STEPS = 10
INTERVAL_COUNT = 3
COMPARED_METHODS = ["contrastive_gan", "cyclegan", "cut"]
TIMED_ONLY = ["fastcut", "cycada_supervised", "thermalgan", "infragan", "wct2", "mlst_supervised"]


@dataclass
class StepTimer(RuntimeContext):
    """Times `INTERVAL_COUNT` intervals after the warm-up, and then interrupts training."""

    timestamps: list[float] = field(default_factory=list)

    def report_progress(self, done: int, total: int) -> None:
        if done >= WARMUP_STEPS and (done - WARMUP_STEPS) % INTERVAL_STEPS == 0:
            torch.cuda.synchronize()
            self.timestamps.append(time.perf_counter())
        if len(self.timestamps) > INTERVAL_COUNT:
            raise InterruptedError


def profile_job(job: Job, use_cuda_graphs: bool = True) -> tuple[list[float], float]:
    """Return the milliseconds per step in each interval, and the peak reserved gigabytes."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory() as directory, suppress(InterruptedError):
        timer = StepTimer(
            Path(directory), "cuda:0", loader_threads=4, use_cuda_graphs=use_cuda_graphs
        )
        job.function(timer, **JobPayload.from_job(job).arguments)
    times = torch.tensor(timer.timestamps, dtype=torch.float64).diff() * 1000 / INTERVAL_STEPS
    return times.tolist(), torch.cuda.max_memory_reserved() / 1e9


def measure_gpu_training(config: BenchmarkConfig) -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("The GPU rows are skipped: there is no NVIDIA GPU.")
        return
    device_name = torch.cuda.get_device_name()
    study = config.create_study(  # the first phases are shortened, and no weights are downloaded
        "paper",
        cycada={"classifier_steps": 4},
        wct2={"encoder": "small", "encoder_steps": 4},
        mlst={"steps": 45},
    )

    def create_fit_job(name: str, **settings: Any) -> Job:
        overrides = {name: settings} if settings else None
        return study.get_fit(name, METHODS[name].stylizer, overrides=overrides)

    for name in COMPARED_METHODS:
        baseline_job = create_fit_job(name, precision="float32")
        baseline_times, _ = profile_job(baseline_job, use_cuda_graphs=False)
        times, peak_gb = profile_job(create_fit_job(name))
        comparison = f"{min(baseline_times):.0f} against {min(times):.0f} ms per step"
        detail = f"{comparison}; {peak_gb:.1f} GB; {device_name}"
        speedups = compute_ratios(baseline_times, times)
        yield Row(f"{name} on a GPU", "Published recipe", speedups, detail=detail)
    jobs = {name: create_fit_job(name) for name in TIMED_ONLY}
    for name, job in {**jobs, "yolov3u": create_trial(study, "gray", 800, 1, 0).train}.items():
        times, peak_gb = profile_job(job)
        yield Row(f"A step of {name}", "", times, " ms", f"{peak_gb:.1f} GB; {device_name}")
