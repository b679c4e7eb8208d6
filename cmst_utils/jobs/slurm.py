"""Workers that submit each job to SLURM with submitit."""

import getpass
import shutil
import subprocess
import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from threading import Lock, Thread

import submitit
from cachetools import TTLCache, cached
from submitit.core.utils import FailedJobError, pickle_load

from cmst_utils.common.errors import CmstError
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.worker import JobPayload, WorkerResources, execute_job
from cmst_utils.params.cluster import SlurmSettings

DEFAULT_WORKER_COUNT = 32  # jobs in the queue at once
DEFAULT_CPUS_PER_GPU = 8
POLL_INTERVAL_SECONDS = 3
FILE_TIMEOUT_SECONDS = 30  # a network file system may delay a job's last files
MAX_TIMEOUTS = 100


class _SlurmTask(submitit.helpers.Checkpointable):
    """Requeued on preemption or timeout. Training resumes from the job's checkpoint."""

    def __call__(self, payload: JobPayload, resources: WorkerResources) -> CmstError | None:
        try:
            execute_job(payload, resources)
        except CmstError as error:
            return error  # submitit would store only the traceback as text
        return None


@cached(TTLCache(1, POLL_INTERVAL_SECONDS), lock=Lock())
def _list_queued_ids() -> set[str] | None:
    """Return this user's job IDs, or None if squeue fails. Unlike sacct, it needs no accounting."""
    command = ["squeue", "--all", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if process.returncode else set(process.stdout.split())


@dataclass(eq=False)
class SlurmWorker:
    """One slot in the SLURM queue."""

    settings: SlurmSettings
    resources: WorkerResources
    submitted: submitit.Job | None = None

    def start(self, job: Job) -> Future[None]:
        future = Future[None]()
        try:
            executor = self._create_executor(job)
            self.submitted = executor.submit(_SlurmTask(), JobPayload.from_job(job), self.resources)
        except FailedJobError as error:
            hint = "Check the slurm settings; without GPUs, set device to cpu."
            future.set_exception(CmstError(f"SLURM rejected the job: {str(error).strip()}. {hint}"))
        else:
            Thread(target=_wait_for_job, args=(job, self.submitted, future), daemon=True).start()
        return future

    def stop(self) -> None:
        if self.submitted is not None:
            self.submitted.cancel(check=False)

    def _create_executor(self, job: Job) -> submitit.SlurmExecutor:
        executor = submitit.SlurmExecutor(job.directory / ".slurm", MAX_TIMEOUTS)
        options = {"requeue": True, **self.settings.options}
        if self.resources.device != "cpu":
            options.setdefault("gres", "gpu:1")
        executor.update_parameters(
            job_name=job.key,
            partition=self.settings.partition,
            account=self.settings.account,
            time=self.settings.minutes,
            mem=f"{self.settings.memory_gb}G",
            cpus_per_task=self.resources.threads + self.resources.loader_threads,
            additional_parameters=options,
            setup=[f"export OMP_NUM_THREADS={self.resources.threads} MPLBACKEND=agg"],
            stderr_to_stdout=True,
        )
        return executor


def _wait_for_job(job: Job, submitted: submitit.Job, future: Future[None]) -> None:
    """Wait for the job to leave the queue, and resolve `future`."""
    time.sleep(POLL_INTERVAL_SECONDS)  # until the cached IDs are newer than the submission
    while not job.is_finished and ((ids := _list_queued_ids()) is None or submitted.job_id in ids):
        time.sleep(0.5)
    result_path = submitted.paths.result_pickle
    deadline = time.monotonic() + FILE_TIMEOUT_SECONDS
    while not (job.is_finished or result_path.exists()) and time.monotonic() < deadline:
        time.sleep(0.5)
    if job.is_finished:
        future.set_result(None)
        return
    error = pickle_load(result_path)[1] if result_path.exists() else None
    cause = "was canceled, ran out of memory or lost its node"
    if isinstance(error, str):
        cause = f"failed with {error.strip().splitlines()[-1]}"
    message = f"SLURM job {submitted.job_id} {cause}. Its log is {submitted.paths.stdout}."
    future.set_exception(error if isinstance(error, CmstError) else CmstError(message))


def create_slurm_workers(
    resources: WorkerResources, settings: SlurmSettings, device: str, count: int | None
) -> list[SlurmWorker]:
    if not shutil.which("sbatch"):
        raise CmstError("slurm is set, but sbatch is not on PATH. Unset slurm to run jobs locally.")
    cpu_count = settings.cpus or (resources.threads if device == "cpu" else DEFAULT_CPUS_PER_GPU)
    device = "cpu" if device == "cpu" else "cuda:0"  # SLURM exposes only the allocated GPU
    loader_threads = max(0, cpu_count - resources.threads)
    resources = replace(resources, device=device, loader_threads=loader_threads)
    return [SlurmWorker(settings, resources) for _ in range(count or DEFAULT_WORKER_COUNT)]
