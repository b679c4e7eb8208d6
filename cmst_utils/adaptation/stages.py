"""Running resumable stages within a time budget, with progress and the time left."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from cmst_utils.common.files import read_json_or_default, write_json
from cmst_utils.common.runtime import CHECKPOINT_FILE, RuntimeContext

RECORD_FILE = "stage.json"  # written last

# Arguments: the stage's name, its completed fraction, and the seconds left in all stages.
ProgressCallback = Callable[[str, float, float], None]


@dataclass
class StageContext(RuntimeContext):
    seconds: float = 0  # this stage's part of the budget
    on_progress: Callable[[float], None] = field(default=print, repr=False)

    def report_progress(self, completed: int, total: int) -> None:
        self.on_progress(completed / total)


class StageRunner:
    """Divides the remaining time among the remaining stages, in proportion to their weights."""

    def __init__(
        self,
        context: RuntimeContext,
        weights: Mapping[str, float],
        seconds: float,
        on_progress: ProgressCallback,
    ) -> None:
        self.context = context
        self.remaining_weights = dict(weights)
        self.remaining_seconds = seconds
        self.min_seconds_per_weight = 0.25 * seconds / sum(weights.values())  # after overruns
        self.on_progress = on_progress
        self.records: dict[str, dict[str, Any]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.remaining_weights

    def cancel_stages(self, *names: str) -> None:
        for name in names:
            self.remaining_weights.pop(name, None)

    def run_stage(self, name: str, function: Callable[[StageContext], Any]) -> Path:
        """Call `function` unless the stage is finished, and return the stage's directory."""
        directory = self.context.directory / name
        rate = self.remaining_seconds / sum(self.remaining_weights.values())
        seconds = max(rate, self.min_seconds_per_weight) * self.remaining_weights.pop(name)
        record = read_json_or_default(directory / RECORD_FILE, dict[str, Any]())
        if not record or record["sizes"] != _list_file_sizes(directory):
            if record:  # a file is corrupt
                shutil.rmtree(directory)
            record = self._execute(name, function, directory, seconds)
        self.records[name] = record
        self.remaining_seconds -= record["seconds"]
        return directory

    def _execute(
        self, name: str, function: Callable[[StageContext], Any], directory: Path, seconds: float
    ) -> dict[str, Any]:
        later_seconds = max(0, self.remaining_seconds - seconds)

        def report_fraction(fraction: float) -> None:
            self.on_progress(name, fraction, later_seconds + (1 - fraction) * seconds)

        inherited = {f.name: getattr(self.context, f.name) for f in fields(RuntimeContext)}
        inherited |= {"directory": directory, "seconds": seconds}
        context = StageContext(**inherited, on_progress=report_fraction)
        start_time = time.monotonic()
        directory.mkdir(parents=True, exist_ok=True)
        report_fraction(0)
        result = function(context)
        (directory / CHECKPOINT_FILE).unlink(missing_ok=True)
        record = {
            "seconds": context.resumed_seconds + time.monotonic() - start_time,
            "result": result,
            "sizes": _list_file_sizes(directory),
        }
        write_json(directory / RECORD_FILE, record)
        return record


def _list_file_sizes(directory: Path) -> dict[str, int]:
    paths = directory.glob("[!.]*")
    return {path.name: path.stat().st_size for path in paths if path.name != RECORD_FILE}
