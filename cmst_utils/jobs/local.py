"""Worker processes on the local machine."""

import os
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import cycle, islice

import loky
import psutil

from cmst_utils.jobs.job import Job
from cmst_utils.jobs.worker import JobPayload, WorkerResources, execute_job

WORKER_MEMORY_BYTES = 4 * 2**30  # torch, a network and a full image cache
MAX_LOADER_THREADS = 8
IDLE_TIMEOUT_SECONDS = 60  # an idle worker then exits and frees its device
# loky would treat the image cache as a memory leak, and restart the worker after each job.
ENVIRONMENT = {"MPLBACKEND": "agg", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def _exit_with_parent() -> None:
    """Exit when the parent process dies, so that no orphaned worker continues to train."""
    parent = psutil.Process(os.getppid())

    def watch_parent() -> None:
        while parent.is_running() and os.getppid() == parent.pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


@dataclass(eq=False)
class LocalWorker:
    """A single-process executor, so that a crash fails only one job."""

    resources: WorkerResources
    executor: loky.ProcessPoolExecutor | None = None

    def start(self, job: Job) -> Future[None]:
        if self.executor is None:
            environment = dict.fromkeys(THREAD_VARIABLES, str(self.resources.threads)) | ENVIRONMENT
            self.executor = loky.ProcessPoolExecutor(
                1, timeout=IDLE_TIMEOUT_SECONDS, initializer=_exit_with_parent, env=environment
            )
        return self.executor.submit(execute_job, JobPayload.from_job(job), self.resources)

    def stop(self) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=True)
            self.executor = None


def create_local_workers(
    resources: WorkerResources, devices: list[str], count: int | None, max_per_gpu: int = 1
) -> list[LocalWorker]:
    """`count` defaults to what the cores and memory allow, up to `max_per_gpu` on each GPU."""
    core_count = loky.cpu_count()
    memory_limit = psutil.virtual_memory().total // WORKER_MEMORY_BYTES
    max_count = min(core_count // resources.threads, memory_limit)
    uses_gpu = devices != ["cpu"]
    if uses_gpu:
        max_count = min(max_count, max_per_gpu * len(devices))
    count = count or max(len(devices), max_count)
    loader_threads = min(max(1, core_count // count - 1), MAX_LOADER_THREADS) if uses_gpu else 0
    return [
        LocalWorker(replace(resources, device=device, loader_threads=loader_threads))
        for device in islice(cycle(devices), count)
    ]
