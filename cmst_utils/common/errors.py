"""User-facing errors."""

from collections.abc import Iterable
from difflib import get_close_matches


class CmstError(Exception):
    """An error that the user can fix. The message names the cause and the fix."""

    def _render_traceback_(self) -> list[str]:
        """Make Jupyter show the message without a stack trace."""
        return [f"CmstError: {self}"]


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Suggest the closest match to a misspelled `word`, and list all `choices`."""
    names = list(choices)
    matches = get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    hint = f"Did you mean '{matches[0]}'? " if matches else ""
    return f"{hint}Choose from: {', '.join(names)}."


def create_partial_failure_error(failures: list[str], total: int, output: object) -> CmstError:
    """Create the error for a command that failed on some of its `total` images."""
    summary = f"{len(failures)} of {total} images failed; the others are in {output}."
    return CmstError("\n".join([summary, *failures[:10]]))
