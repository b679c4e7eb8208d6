"""Reading label files within size limits, and parsing the values in them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex
from cmst_utils.data.records import Corners, convert_xywh_to_xyxy

MAX_JSON_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 64 * 2**20
HEAD_LENGTH = 2**16
INVALID_CORNERS: Corners = (math.nan,) * 4  # dropped and counted like any invalid box

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?)(?![a-z])")
_SPLIT_BY_PREFIX = {"tra": "train", "val": "val", "tes": "test"}


def _check_file_size(path: Path, max_bytes: int) -> Path:
    if (size := path.stat().st_size) > max_bytes:
        raise CmstError(f"{path} has {size:,} bytes, over the limit of {max_bytes:,}. Split it.")
    return path


def create_read_error(
    path: Path, file_format: str, cause: object, advice: str = "Repair or replace the file"
) -> CmstError:
    return CmstError(f"Cannot read {path} as {file_format}: {cause}. {advice}.")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        return _check_file_size(path, max_bytes).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise create_read_error(path, "UTF-8 text", error, "Save it as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    """Return the non-blank lines, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_label_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    try:
        return json.loads(read_text(path, MAX_JSON_BYTES), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise create_read_error(path, "JSON", error) from error


def read_bytes(path: Path) -> bytes:
    try:
        return _check_file_size(path, MAX_TEXT_BYTES).read_bytes()
    except OSError as error:
        raise CmstError(f"Cannot read {path}: {error.strerror}. Check the file.") from error


def read_xml(path: Path) -> ElementTree.Element:
    """Parse XML and strip namespaces from its tags. A blank file is an empty annotation."""
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip() or "<annotation/>")
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        raise create_read_error(path, "XML", error) from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def read_head(path: Path, errors: str = "strict") -> str:
    """Return the first HEAD_LENGTH characters of a file, to identify its format."""
    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            return file.read(HEAD_LENGTH)
    except (OSError, UnicodeError) as error:
        raise create_read_error(path, "UTF-8 text", error, "Save it as UTF-8") from error


def parse_number(value: Any) -> float:
    """Parse a number with a decimal point or comma. Return NaN if `value` is invalid."""
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def split_fields(line: str) -> list[str]:
    """Split a row at whitespace or semicolons, or at commas if they are its only separator."""
    parts = [part.strip(',"') for part in line.replace(";", " ").split()]
    return parts if len(parts) > 2 else line.replace(",", " ").replace('"', " ").split()


def parse_row(line: str) -> list[float]:
    return list(map(parse_number, split_fields(line)))


def parse_xywh(values: Sequence[Any]) -> Corners:
    return convert_xywh_to_xyxy(*map(parse_number, values)) if len(values) == 4 else INVALID_CORNERS


def enclose_rotated_box(corners: Corners, degrees: float) -> Corners:
    """Return the axis-aligned box around a box rotated about its center. NaN is no rotation."""
    if not degrees or not math.isfinite(degrees):
        return corners
    left, top, right, bottom = corners
    cosine = abs(math.cos(math.radians(degrees)))
    sine = abs(math.sin(math.radians(degrees)))
    width = (right - left) * cosine + (bottom - top) * sine
    height = (right - left) * sine + (bottom - top) * cosine
    return convert_xywh_to_xyxy(
        (left + right - width) / 2, (top + bottom - height) / 2, width, height
    )


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    size = parse_number(width), parse_number(height)
    return size if all(0 < length < math.inf for length in size) else None


def find_split_name(names: Iterable[str]) -> str | None:
    """Return "train", "val" or "test" for the last split word in `names`."""
    words = _SPLIT_WORD.findall("/".join(names).lower())
    return _SPLIT_BY_PREFIX[words[-1][:3]] if words else None


def get_directory_split(file_index: FileIndex, file: Path) -> str | None:
    return find_split_name(file_index.get_parts(file)[:-1])
