"""Loading and validating params from a preset or file, with overrides."""

import reprlib
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cmst_utils.common.bundled import PRESETS_DIRECTORY
from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.params.base import Settings
from cmst_utils.params.study import PROFILES, Params
from cmst_utils.params.text import parse_yaml, read_params_file

PARAMS_FILE = "params.yaml"  # these two identify a run directory
PROVENANCE_FILE = "provenance.json"
PARAMS_BACKUP_FILE = ".params.yaml"  # read if PARAMS_FILE is truncated
MAX_REPORTED_ERRORS = 8  # listed in one message


def merge_overrides(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into `base` recursively. Overriding `epochs` unsets `steps`."""
    merged = dict(base)
    if "epochs" in overrides:
        merged.pop("steps", None)
    for key, value in overrides.items():
        is_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_overrides(merged[key], value) if is_nested else value
    return merged


def parse_assignment(text: str) -> dict[str, Any]:
    """Parse `key.sub=value` to nested mappings. The value is YAML."""
    key, separator, value = text.partition("=")
    if not separator:
        raise CmstError(f"--set must be key=value, such as seeds=[0,1], got '{text}'.")
    parsed = parse_yaml(value, f"the value of --set {key}")
    return reduce(lambda inner, part: {part: inner}, reversed(key.strip().split(".")), parsed)


def _read_source(source: str | Path) -> dict[str, Any]:
    presets = {path.stem: path for path in sorted(PRESETS_DIRECTORY.glob("*.yaml"))}
    path = presets.get(str(source), Path(source).expanduser())
    if not path.is_file():
        raise CmstError(
            f"'{source}' is neither a params file nor a preset: there is no {path.absolute()}. "
            f"{format_suggestion(str(source), presets)}"
        )
    is_run_file = path.name == PARAMS_FILE and any(
        path.with_name(name).exists() for name in (PROVENANCE_FILE, PARAMS_BACKUP_FILE)
    )
    return _read_run_params(path) if is_run_file else read_params_file(path)


def _read_run_params(path: Path) -> dict[str, Any]:
    """Read a run's saved params, whose `out_dir` is the directory that now contains them."""
    backup_path = path.with_name(PARAMS_BACKUP_FILE)
    content = path.read_bytes().rstrip(b"\0")
    use_backup = backup_path.is_file() and backup_path.read_bytes().startswith(content)
    values = read_params_file(backup_path if use_backup else path)
    if not values:
        raise CmstError(
            f"{path} is empty. To restore it, run with the original params file or preset, or "
            "with the run's report.yaml."
        )
    return values | {"out_dir": path.parent}


def _format_errors(error: ValidationError) -> str:
    messages: dict[str, str] = {}
    for item in error.errors():
        key_path = [part for part in item["loc"] if isinstance(part, str) and "[" not in part]
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "model_type":
            message = "this is a group, which takes `key: value` lines"
        if not isinstance(item["input"], dict):
            message += f" (got {reprlib.repr(item['input'])})"
        messages.setdefault(".".join(key_path), message)
    lines = [f"{key}: {text}" if key else text for key, text in messages.items()]
    return "\n".join(lines[:MAX_REPORTED_ERRORS])


def validate_settings[T: Settings](schema: type[T], values: Mapping[str, Any], origin: str) -> T:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise CmstError(f"Correct {origin}:\n{_format_errors(error)}") from None


def load_params(
    source: str | Path | None = None, overrides: Sequence[Mapping[str, Any]] = ()
) -> Params:
    """Validate the merged params: the profile, then the preset or file, then `overrides`.

    A top-level key set to null is unset.
    """
    merged = reduce(merge_overrides, overrides, _read_source(source) if source else {})
    values = {k: v for k, v in merged.items() if v is not None or k not in Params.model_fields}
    origin = f"the params of {source}" if source else "the params"
    # These keys determine the defaults, so they are validated first.
    initial_values = {k: v for k, v in values.items() if k in ("profile", "thermal", "name")}
    initial = validate_settings(Params, initial_values, origin)
    path = next(iter(initial.thermal.paths), None)
    profile = values.get("profile", "cpu" if path else "demo")
    name = initial.name if "name" in values or not path else path.name
    run_name = name if path or "name" in values else profile
    defaults = {"profile": profile, "name": name, "out_dir": Path("runs") / run_name}
    return validate_settings(
        Params, merge_overrides({**PROFILES[profile], **defaults}, values), origin
    )


def apply_overrides(params: Params, overrides: Mapping[str, Any]) -> Params:
    return validate_settings(Params, merge_overrides(params.model_dump(), overrides), "the params")
