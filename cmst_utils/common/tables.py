"""Writing a table as CSV, Markdown, LaTeX and HTML. User-supplied text is escaped in each."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from cmst_utils.common.files import write_text

_FORMULA_START = r"(?=[=+\-@\t\r'])"  # starts a spreadsheet formula, or is the escape character
_MARKDOWN_SYNTAX = r"([\\`*_|<>\[\]&$~])"
_TEXT_COLUMNS = ("dataset", "method", "note", "study", "device", "hardware", "detector")


def _format_value(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) >= 0.001 or value == 0 else f"{value:.1e}"
    return " ".join(str(value).split())


def _map_cells(table: pd.DataFrame, func: Callable[[Any], Any] = _format_value) -> pd.DataFrame:
    return table.astype(object).map(func).rename(columns=func)


def _escape_formula(value: Any) -> Any:
    return re.sub(f"^{_FORMULA_START}", "'", value) if isinstance(value, str) else value


def to_csv(table: pd.DataFrame) -> str:
    return _map_cells(table, _escape_formula).to_csv(index=False, lineterminator="\n")


def to_markdown(table: pd.DataFrame) -> str:
    cells = _map_cells(table, lambda value: re.sub(_MARKDOWN_SYNTAX, r"\\\1", _format_value(value)))
    rows = [list(cells.columns), ["---"] * cells.shape[1], *cells.to_numpy().tolist()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame) -> str:
    style = _map_cells(table).style.format(escape="latex").format_index(escape="latex", axis=1)
    text = style.hide(axis="index").to_latex(hrules=True)
    for symbol, command in {"±": r"$\pm$", "–": "--", "\n[": "\n{}[", "\n*": "\n{}*"}.items():
        text = text.replace(symbol, command)
    return text


def to_html(table: pd.DataFrame) -> str:
    return _map_cells(table).to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")


def write_table(table: pd.DataFrame, get_path: Callable[[str], Path]) -> None:
    """Write CSV, Markdown and LaTeX to `get_path(suffix)`. The CSV has full precision."""
    write_text(get_path(".csv"), to_csv(table))
    write_text(get_path(".md"), to_markdown(table))
    write_text(get_path(".tex"), to_latex(table))


def read_table(path: Path) -> pd.DataFrame:
    """Read a CSV that `write_table` wrote."""
    table = pd.read_csv(
        path, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=[""]
    )
    for column in table.columns.intersection(_TEXT_COLUMNS):
        table[column] = table[column].fillna("").str.removeprefix("'")
    return table
