"""AGT, the nested text format of the DSIAC ATR database's ground truth."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from cmst_utils.data.readers.parsing import create_read_error, parse_number

MAX_DEPTH = 16
_TOKEN = re.compile(r'"[^"\n]*"?|#[^\n]*|[{}]|[^\s{}"]+')
_FRAME_NUMBER = re.compile(r"frame\D{0,12}(\d{1,9})|^\s*(\d{1,9})\s*$", re.IGNORECASE)
_KEY = re.compile(r"[A-Za-z]\w*")


@dataclass
class Block:
    name: str
    values: dict[str, list[str]] = field(default_factory=dict)
    children: list["Block"] = field(default_factory=list)

    def find_descendants(self, name: str) -> Iterator["Block"]:
        for child in self.children:
            yield from [child] if child.name == name else child.find_descendants(name)

    def get_value(self, key: str, index: int = 0) -> str:
        return "".join(self.values.get(key, [])[index : index + 1])


class Target(NamedTuple):
    player_id: str
    target_type: str
    distance: float  # meters; NaN if missing
    x: float  # center, in pixels
    y: float


def normalize_player_id(text: str) -> str:
    """Strip quotes and leading zeros, so that 054 equals 54."""
    return text.strip('" ').lstrip("0")


def parse_blocks(text: str, path: Path) -> Block:
    """Parse `Name { Key value ... Name { ... } }` into an unnamed root block."""
    stack = [Block("")]
    key = ""
    tokens = (match[0] for match in _TOKEN.finditer(text) if not match[0].startswith("#"))
    for token, next_token in pairwise(chain(tokens, [""])):
        if token == "{":
            if len(stack) > MAX_DEPTH:
                raise create_read_error(path, "AGT", f"it is more than {MAX_DEPTH} blocks deep")
            stack[-1].children.append(Block(key))
            stack.append(stack[-1].children[-1])
            key = ""
        elif token == "}":
            if len(stack) == 1:
                raise create_read_error(path, "AGT", "it has an unmatched closing brace")
            stack.pop()
            key = ""
        elif next_token == "{" or _KEY.fullmatch(token):
            key = token
        else:
            stack[-1].values.setdefault(key, []).append(token.strip('"'))
    if len(stack) > 1:
        raise create_read_error(path, "AGT", f"it ends inside the block '{stack[-1].name}'")
    return stack[0]


def _find_frame_number(update: Block) -> int | None:
    for block in (update, *update.children):
        for text in block.values.get("Keyword", []) + block.values.get("Comment", []):
            if match := _FRAME_NUMBER.search(text):
                return int(match[1] or match[2])
    return None


def parse_targets(text: str, path: Path) -> dict[int, list[Target]]:
    """Return the targets by frame number. A missing number is the previous one plus 1."""
    targets_by_frame: dict[int, list[Target]] = {}
    frame_number = 0
    for update in parse_blocks(text, path).find_descendants("TgtUpd"):
        explicit_number = _find_frame_number(update)
        frame_number = frame_number + 1 if explicit_number is None else explicit_number
        targets_by_frame.setdefault(frame_number, []).extend(
            Target(
                normalize_player_id(target.get_value("PlyId")),
                target.get_value("TgtType").strip().upper(),
                parse_number(target.get_value("Range")),
                parse_number(target.get_value("PixLoc", 0)),
                parse_number(target.get_value("PixLoc", 1)),
            )
            for target in update.find_descendants("Tgt")
        )
    return targets_by_frame
