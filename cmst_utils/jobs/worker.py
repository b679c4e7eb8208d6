"""Running one job inside a worker process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from cmst_utils.common import runtime
from cmst_utils.common.files import write_json
from cmst_utils.jobs.artifacts import describe_artifacts, find_invalid_artifacts, is_complete_file
from cmst_utils.jobs.job import JOB_FORMAT, Job, is_finished, read_record


@dataclass(frozen=True)
class JobPayload:
    """A job as it is sent to a worker, with each dependency replaced by its directory."""

    function: Callable[..., Any]
    arguments: dict[str, Any] = field(repr=False)
    directory: Path
    record: dict[str, Any]

    @classmethod
    def from_job(cls, job: Job) -> "JobPayload":
        arguments = {
            name: value.directory if isinstance(value, Job) else value
            for name, value in job.arguments.items()
        }
        record = {"format": JOB_FORMAT, "label": job.label, "inputs": job.inputs}
        return cls(job.function, arguments, job.directory, record)


@dataclass(frozen=True)
class WorkerResources:
    """The device, thread counts and runtime options that a worker provides to each job."""

    device: str = "cpu"
    threads: int = 1
    loader_threads: int = 0
    use_cuda_graphs: bool = False
    checkpoint_seconds: float = runtime.CHECKPOINT_SECONDS


def _remove_invalid_files(job_directory: Path) -> None:
    """Remove the record and corrupt files, since a job that resumes skips files that exist."""
    if record := read_record(job_directory):
        paths = [job_directory / name for name in find_invalid_artifacts(job_directory, record)]
    else:
        paths = [path for path in job_directory.rglob("*.png") if not is_complete_file(path)]
    for path in filter(Path.is_file, [*paths, job_directory / runtime.RECORD_FILE]):
        path.unlink()


def execute_job(payload: JobPayload, resources: WorkerResources) -> None:
    """Run the job unless it is finished, and record its result."""
    import cv2
    import torch

    from cmst_utils.common.devices import get_device_name

    cv2.setNumThreads(resources.threads)
    torch.set_num_threads(resources.threads)
    if resources.device.startswith("cuda:"):
        torch.cuda.set_device(resources.device)
    context = runtime.RuntimeContext(
        payload.directory,
        resources.device,
        resources.loader_threads,
        resources.use_cuda_graphs,
        resources.checkpoint_seconds,
    )
    payload.directory.mkdir(parents=True, exist_ok=True)
    with FileLock(payload.directory / ".lock"):
        if is_finished(payload.directory):
            return
        _remove_invalid_files(payload.directory)
        start_time = time.monotonic()
        cpu_start_time = time.process_time()
        result = payload.function(context, **payload.arguments)
        record = payload.record | {
            "seconds": context.resumed_seconds + time.monotonic() - start_time,
            "cpu_seconds": context.resumed_cpu_seconds + time.process_time() - cpu_start_time,
            "device": resources.device,
            "hardware": get_device_name(resources.device),
            "threads": resources.threads,
            "result": result,
            "files": describe_artifacts(payload.directory),
        }
        write_json(payload.directory / runtime.RECORD_FILE, record)
        for name in (runtime.PROGRESS_FILE, runtime.CHECKPOINT_FILE):
            (payload.directory / name).unlink(missing_ok=True)
