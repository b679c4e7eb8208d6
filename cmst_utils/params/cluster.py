"""The SLURM resources that each job requests."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from cmst_utils.params.base import PositiveInt, Settings

# These are written to a batch script, where a line break would start a command.
SingleLine = Annotated[str, StringConstraints(pattern=r"^[^\r\n]+$")]
OptionName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z_-]*$")]


class SlurmSettings(Settings):
    partition: SingleLine | None = None
    account: SingleLine | None = None
    minutes: Annotated[PositiveInt, Field(ge=3)] = 240  # then the job is requeued, and resumes
    cpus: PositiveInt | None = None  # unset: `threads`, or 8 with a GPU
    memory_gb: PositiveInt = 8
    options: dict[OptionName, SingleLine] = Field(default={})  # sbatch flags, such as constraint


def _expand_bool(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


Slurm = Annotated[SlurmSettings | None, BeforeValidator(_expand_bool)]
