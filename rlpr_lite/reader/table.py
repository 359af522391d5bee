"""What every source is read into, and the limits on it."""

import logging
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rlpr_lite.errors import UserError

MAX_BYTES = 2**30
BYTES_A_CELL = 32  # what holding a value costs, even an empty one
MAX_ROW_CHARACTERS = 1_000_000
MAX_ANSWER_CHARACTERS = 20_000
MAX_NESTING = 32
TOO_DEEP = f"values are nested over {MAX_NESTING} deep. Flatten the row."

log = logging.getLogger("rlpr_lite")

Row = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """The options of `read_problems`."""

    question_column: str | None = None
    answer_column: str | None = None
    context_column: Sequence[str] = ()
    choices_column: Sequence[str] = ()
    reasoning_column: str | None = None
    ignore_column: Sequence[str] = ()
    group_column: str | None = None
    choice_answers: str | None = None
    list_answers: str | None = None
    header: bool = True
    split: str | None = None
    subset: str | None = None
    need_answers: bool = True
    need_group: bool = True
    need_named: bool = True
    keep_every_row: bool = False


@dataclass(frozen=True)
class Table:
    """A source's rows, before any column has a part."""

    name: str
    rows: dict[str, Any]  # by place, such as "line 3"
    header_place: str | None = None  # of the line that was taken for a grid's header
    is_file: bool = False


class RowError(Exception):
    """A row's fault and its remedy. Whoever catches it knows the file and the line."""


class SkipRow(Exception):
    """A row that is well formed but of no use. The message ends "a row with …"."""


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


class Shown(str):
    """A spreadsheet's cell as its format shows it."""

    value: Any
    spellings: tuple[str, ...]  # this one first; as an answer, each is right

    def __new__(cls, value: Any, *spellings: str) -> Self:
        shown = super().__new__(cls, spellings[0])
        shown.value, shown.spellings = value, tuple(dict.fromkeys(spellings))
        return shown


def numbered(rows: Iterable[Any]) -> dict[str, Any]:
    return {f"row {number}": row for number, row in enumerate(rows, 1)}


def listing(names: Iterable[object], most: int = 12) -> str:
    """Short, and with control characters escaped: the names come from the data."""
    shown = [repr(str(name)[:40]) for name in names]
    return ", ".join(shown[:most]) + (", …" if len(shown) > most else "")


def column_flags(part: str, *names: str) -> str:
    """Words to paste into a command."""
    return " ".join(f"--{part}-column {shlex.quote(typeable(name))}" for name in names)


def typeable(name: str) -> str:
    """With a space for each character that a terminal would act on."""
    return name if name.isprintable() else "".join(char if char.isprintable() else " " for char in name)


def pick_part(source: str, parts: list[str], wanted: str | None, flag: str) -> str:
    """The split or sheet to read: the one asked for, else the only one, else `train`."""
    part = wanted or (parts[0] if len(parts) == 1 else "train")
    if part not in parts:
        raise UserError(f"{source} holds {listing(parts)}. Choose one of them with {flag}.")
    return part


def check_unpacked(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{name} holds over {MAX_BYTES:,} bytes when unpacked. Split it into several files.")


def row_size(row: Row) -> int:
    size = 0
    level: Iterable[Any] = row.values()
    for _ in range(MAX_NESTING):
        deeper: list[Any] = []
        for value in level:
            if isinstance(value, str):
                size += len(value)
                continue
            size += 1
            if isinstance(value, dict):
                deeper += value.values()
            elif isinstance(value, (list, tuple)):
                deeper += value
        if size > MAX_ROW_CHARACTERS:
            raise RowError(f"the row is over {MAX_ROW_CHARACTERS:,} characters long. Shorten or remove it.")
        if not deeper:
            return size
        level = deeper
    raise RowError(TOO_DEEP)
