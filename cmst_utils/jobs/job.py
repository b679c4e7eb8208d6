"""A job: a function call whose result is stored under a key made from its inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import check_format_version, compute_digest, read_json_or_default
from cmst_utils.common.runtime import RECORD_FILE
from cmst_utils.jobs.artifacts import find_invalid_artifacts
from cmst_utils.jobs.keys import serialize_job_arguments

JOB_FORMAT = 1


def read_record(job_directory: Path) -> dict[str, Any]:
    """Return a job's record, or an empty dict if it is missing or corrupt."""
    path = job_directory / RECORD_FILE
    if record := read_json_or_default(path, dict[str, Any]()):
        check_format_version(record.get("format"), JOB_FORMAT, path)
    return record


def is_finished(job_directory: Path) -> bool:
    """Whether a job has a valid record, and its files match the record."""
    record = read_record(job_directory)
    return bool(record) and not find_invalid_artifacts(job_directory, record)


@dataclass(frozen=True, eq=False)
class Job:
    """`function(context, **arguments)`, which writes into `context.directory` and returns JSON.

    An argument that is itself a job runs first, and is passed as that job's directory.
    """

    kind: str  # the prefix of the directory name
    label: str  # for display; not part of the key
    function: Callable[..., Any] = field(repr=False)
    arguments: Mapping[str, Any] = field(repr=False)
    jobs_directory: Path = field(repr=False)
    version: int = 1  # increment it when the function's result changes
    cost: float = 1  # estimate relative to a training job, for scheduling and progress

    @cached_property
    def inputs(self) -> dict[str, Any]:
        arguments = serialize_job_arguments(self.arguments)
        return {"kind": self.kind, "version": self.version, **arguments}

    @cached_property
    def key(self) -> str:
        return f"{self.kind}-{compute_digest(self.inputs)}"

    @property
    def fingerprint(self) -> str:
        return self.key

    @property
    def directory(self) -> Path:
        return self.jobs_directory / self.key

    @property
    def dependencies(self) -> list["Job"]:
        return [value for value in self.arguments.values() if isinstance(value, Job)]

    @property
    def is_finished(self) -> bool:
        return is_finished(self.directory)

    @property
    def record(self) -> dict[str, Any]:
        """The finished job's inputs, result, device and seconds."""
        if not (record := read_record(self.directory)):
            raise CmstError(f"{self.directory / RECORD_FILE} is missing or corrupt. Run again.")
        return record

    @property
    def result(self) -> Any:
        return self.record["result"]
