"""Recording which files a command wrote to a directory, so that it replaces no others."""

import json
import threading
from contextlib import suppress
from pathlib import Path

from cmst_utils.common.files import atomic_path, compute_digest, compute_file_digest

LOG_FILE = ".cmst-outputs.jsonl"


class OutputLog:
    """An append-only log with one line for each write: name, source digest and output digest.

    A line is appended before its file is replaced, so an interrupted command leaves no output
    unrecorded. Lines that do not parse are ignored.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / LOG_FILE
        self._lock = threading.Lock()
        self._entries: set[tuple[str, ...]] = set()
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else []:
            with suppress(ValueError, TypeError):
                name, source_digest, output_digest = json.loads(line)
                self._entries.add((name, source_digest, output_digest))

    def has_name(self, name: str) -> bool:
        return any(entry[0] == name for entry in self._entries)

    def is_replaceable(self, name: str, source_digest: str = "") -> bool:
        """Whether the file is absent, empty, or exactly what `write` stored from this source."""
        path = self.directory / name
        if not path.exists():
            return True
        if not path.is_file():
            return False
        return (
            not path.stat().st_size
            or (name, source_digest, compute_file_digest(path)) in self._entries
        )

    def write(self, name: str, content: bytes, source_digest: str = "") -> None:
        """Record and atomically write a file. This is thread-safe."""
        entry = (name, source_digest, compute_digest(content))
        with atomic_path(self.directory / name) as partial:
            partial.write_bytes(content)
            if entry not in self._entries:
                with self._lock, self.path.open("a", encoding="utf-8") as log:
                    log.write(f"\n{json.dumps(entry)}")  # also ends a truncated line
                    self._entries.add(entry)
