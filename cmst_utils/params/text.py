"""Strict YAML parsing: 010 is not octal, `no` is not a bool, and a duplicate key is an error."""

import re
from pathlib import Path
from typing import Any

import yaml

from cmst_utils.common.errors import CmstError

MAX_FILE_BYTES = 2**20
_TAG_PREFIX = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Resolves a lossless subset of YAML 1.2's scalars. The field types convert other strings."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in keys:
                problem = f"duplicate key '{key.value}'"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            keys.add(key.value)
        return super().construct_mapping(node, deep)


for _type_name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"0|-?[1-9][0-9]{0,17}",
    "float": r"-?[0-9]+\.[0-9]*[1-9]",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG_PREFIX + _type_name, re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text.expandtabs(4), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise CmstError(f"Cannot read {origin} as YAML: {error}") from error


def read_params_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CmstError(f"{path} exceeds the limit of {MAX_FILE_BYTES:,} bytes for a params file.")
    values = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise CmstError(f"{path} must contain `key: value` lines, as the presets do.")
    return values
