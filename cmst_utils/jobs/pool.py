"""Running jobs concurrently, in dependency order."""

import shutil
import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import loky

from cmst_utils.common.devices import list_devices
from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import write_text
from cmst_utils.common.runtime import ERROR_FILE
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.local import create_local_workers
from cmst_utils.jobs.progress import ProgressReporter
from cmst_utils.jobs.worker import WorkerResources
from cmst_utils.params.study import Params

MIN_FREE_BYTES = 2**24
SMALL_JOBS_PER_GPU = 4  # a single job leaves the GPU idle while it loads batches


class Worker(Protocol):
    """Runs one job at a time."""

    resources: WorkerResources

    def start(self, job: Job) -> Future[None]: ...

    def stop(self) -> None: ...


@dataclass(frozen=True)
class Pool:
    workers: Sequence[Worker]

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(worker.resources.device for worker in self.workers))

    def run(self, jobs: Iterable[Job | None]) -> None:
        """Run the unfinished jobs and dependencies. A failure blocks only its dependents."""
        pending = _list_unfinished_jobs(jobs)
        if not pending:
            return
        unfinished_keys = {job.key for job in pending}
        progress = ProgressReporter(list(pending))
        running: dict[Future[None], tuple[Job, Worker]] = {}
        failures = []
        try:
            while True:
                busy = [worker for _, worker in running.values()]
                idle = [worker for worker in self.workers if worker not in busy]
                ready = (
                    job
                    for job in list(pending)
                    if unfinished_keys.isdisjoint(dependency.key for dependency in job.dependencies)
                )
                for worker, job in zip(idle, ready, strict=False):
                    pending.remove(job)
                    running[worker.start(job)] = job, worker
                if not running:
                    break
                progress.update([job for job, _ in running.values()], pending)
                for future in wait(running, timeout=2, return_when=FIRST_COMPLETED).done:
                    job, worker = running.pop(future)
                    if error := future.exception():
                        failures.append(f"- {job.label}: {_format_job_error(job, error)}")
                        worker.stop()
                    else:
                        unfinished_keys.remove(job.key)
        finally:
            for _, worker in running.values():
                worker.stop()
            progress.close()
        if failures:
            raise CmstError("\n".join(["Some jobs failed. Finished jobs are saved.", *failures]))


def create_pool(params: Params) -> Pool:
    resources = WorkerResources(
        threads=params.threads,
        use_cuda_graphs=params.cuda_graphs,
        checkpoint_seconds=params.checkpoint_seconds,
    )
    if params.slurm:
        from cmst_utils.jobs.slurm import create_slurm_workers

        return Pool(create_slurm_workers(resources, params.slurm, params.device, params.workers))
    devices = list_devices(params.device)
    has_small_jobs = params.profile != "paper" and params.detector.model == "small"
    max_per_gpu = SMALL_JOBS_PER_GPU if has_small_jobs and devices != ["mps"] else 1
    return Pool(create_local_workers(resources, devices, params.workers, max_per_gpu))


def _list_unfinished_jobs(jobs: Iterable[Job | None]) -> list[Job]:
    """List each unfinished job or dependency once. The longest critical path comes first."""
    jobs_by_key: dict[str, Job] = {}
    path_costs: dict[str, float] = {}

    def visit_job(job: Job, downstream_cost: float) -> None:
        jobs_by_key[job.key] = job
        path_costs[job.key] = max(path_costs.get(job.key, 0), downstream_cost + job.cost)
        for dependency in job.dependencies:  # even of a finished job: notebooks read their files
            visit_job(dependency, path_costs[job.key])

    for job in filter(None, jobs):
        visit_job(job, 0)
    unfinished = (job for job in jobs_by_key.values() if not job.is_finished)
    return sorted(unfinished, key=lambda job: -path_costs[job.key])


def _format_job_error(job: Job, error: BaseException) -> str:
    if isinstance(error, CmstError):
        return str(error)
    if isinstance(error, loky.BrokenProcessPool):
        return "its process died. If it ran out of memory, reduce workers. Then run again."
    with suppress(OSError):
        if shutil.disk_usage(job.jobs_directory).free >= MIN_FREE_BYTES:
            write_text(job.directory / ERROR_FILE, "".join(traceback.format_exception(error)))
            return f"{error!r}. The traceback is in {job.directory / ERROR_FILE}."
    return f"{error!r}. The disk is full or cannot be written to. Free some space, and run again."
