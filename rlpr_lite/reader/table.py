"""What every source is read into, and the limits on it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from rlpr_lite.errors import UserError

MAX_FILE_BYTES = 2**30
MAX_ROW_CHARACTERS = 1_000_000
MAX_ANSWER_CHARACTERS = 20_000
MAX_NESTING = 32
TOO_DEEP = f"values are nested over {MAX_NESTING} deep. Flatten the row."

log = logging.getLogger("rlpr_lite")

Row = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """The options of `read_problems`."""

    question_column: str | None
    answer_column: str | None
    split: str | None
    subset: str | None
    need_answers: bool
    keep_every_row: bool
    group_column: str | None = None
    need_group: bool = True  # else a table may lack that column


@dataclass(frozen=True)
class Table:
    name: str
    rows: dict[str, Any]  # by place, such as "line 3"


class RowError(Exception):
    """A row's fault and its remedy. Whoever catches it knows the file and the line."""


class TypedNumber(float):
    """A number that prints as the user wrote it: 1.50, not 1.5."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str, value: float | None = None) -> Self:
        number = super().__new__(cls, text if value is None else value)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def numbered(rows: Iterable[Any]) -> dict[str, Any]:
    return {f"row {number}": row for number, row in enumerate(rows, 1)}


def listing(names: Iterable[object], most: int = 12) -> str:
    """Short, and with control characters escaped: the names come from the data."""
    shown = [repr(str(name)[:40]) for name in names]
    return ", ".join(shown[:most]) + (", …" if len(shown) > most else "")


def pick_part(source: str, parts: list[str], wanted: str | None, flag: str) -> str:
    """The split or sheet to read: the one asked for, else the only one, else `train`."""
    part = wanted or (parts[0] if len(parts) == 1 else "train")
    if part not in parts:
        raise UserError(f"{source} holds {listing(parts)}. Choose one of them with {flag}.")
    return part


def check_size(row: Row) -> None:
    size = 0
    level = list(row.values())
    for _ in range(MAX_NESTING):
        deeper: list[Any] = []
        for value in level:
            size += len(value) if isinstance(value, str) else 1
            if isinstance(value, dict | list | tuple):
                deeper += value.values() if isinstance(value, dict) else value
        if size > MAX_ROW_CHARACTERS:
            raise RowError(f"the row is over {MAX_ROW_CHARACTERS:,} characters long. Shorten or remove it.")
        if not deeper:
            return
        level = deeper
    raise RowError(TOO_DEEP)
