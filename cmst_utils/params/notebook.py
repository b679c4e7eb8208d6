"""Collecting params from a notebook's settings cell and from the cell that papermill injects."""

import ast
from collections.abc import Mapping
from typing import Any

from cmst_utils.common.errors import CmstError
from cmst_utils.params.load import load_params
from cmst_utils.params.study import Params

SETTINGS_HEADING = "# Settings"
PAPERMILL_HEADING = "# Parameters"
SOURCE_KEY = "params_file"


def _find_assigned_names(namespace: Mapping[str, Any], heading: str) -> list[str]:
    source = next((cell for cell in reversed(namespace["In"]) if cell.startswith(heading)), "")
    assignments = [node for node in ast.parse(source).body if isinstance(node, ast.Assign)]
    return [ast.unparse(target) for node in assignments for target in node.targets]


def _reject_numbers_as_text(key: str, value: Any, validated: Any) -> None:
    """papermill parses 02003 as a number, from which the original text cannot be recovered."""
    if isinstance(validated, dict) and isinstance(value, Mapping):
        for name in value.keys() & validated.keys():
            _reject_numbers_as_text(f"{key}.{name}", value[name], validated[name])
    elif isinstance(validated, list | tuple):
        items = value if isinstance(value, list | tuple) else [value]
        for item, validated_item in zip(items, validated, strict=False):
            _reject_numbers_as_text(key, item, validated_item)
    elif isinstance(validated, str) and isinstance(value, int | float):
        raise CmstError(
            f"{key} must be a string, but papermill passed the number {value}, which may differ "
            "from the text that was typed. Quote it in the YAML file, or use -r instead of -p."
        )


def load_notebook_params(namespace: Mapping[str, Any]) -> Params:
    """Validate every name that those two cells assign, given the notebook's `globals()`.

    papermill only warns of an unknown name, so names come from the cells' source,
    which IPython keeps in `In`. Only a cell's latest execution is used.
    """
    injected_names = _find_assigned_names(namespace, PAPERMILL_HEADING)
    names = [*_find_assigned_names(namespace, SETTINGS_HEADING), *injected_names]
    values = {name: namespace.get(name) for name in names}
    valid_keys = {*Params.model_fields, SOURCE_KEY}
    overrides = {k: v for k, v in values.items() if v is not None or k not in valid_keys}
    params = load_params(overrides.pop(SOURCE_KEY, None), [overrides])
    for name, validated in params.model_dump(include=set(injected_names)).items():
        _reject_numbers_as_text(name, values[name], validated)
    return params
