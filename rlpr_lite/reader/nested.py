"""Records that are wrapped, keyed, stored by column or held within other records → one row for each question."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.conversations import is_conversation, is_objects
from rlpr_lite.reader.grid import grid_table
from rlpr_lite.reader.names import CHOICES, answer_names, count_roles, fold, question_names
from rlpr_lite.reader.table import (
    BYTES_A_CELL,
    MAX_NESTING,
    Request,
    Row,
    Table,
    check_unpacked,
    listing,
    log,
    numbered,
    pick_part,
)

ROWS_LOOKED_AT = 20


def document_table(name: str, whole: Any, request: Request) -> Table | None:
    """The rows of a file that is one JSON value, or None if that value is itself a row."""
    if isinstance(whole, list):
        if _is_arrays(whole):
            if all(map(is_conversation, whole)):
                return Table(name, numbered({"messages": row} for row in whole))
            return _array_table(name, whole, request)
        return Table(name, numbered(whole))
    if not isinstance(whole, dict) or not whole:
        return None
    if {"columns", "data"} <= whole.keys() <= {"columns", "data", "index"} and _is_arrays(whole["data"]):
        return document_table(name, [whole["columns"], *whole["data"]], request)  # pandas, orient="split"
    parts = [key for key, part in whole.items() if holds_rows(part) or _is_keyed(part, request)]
    if parts and not count_roles(whole.keys() - parts, request):
        return _wrapped_table(name, whole, pick_part(name, parts, request.split, "--split"))
    if rows := _by_column(name, whole, request):
        return Table(name, numbered(rows))
    if count_roles(whole, request) or "." in (request.question_column or ""):
        return Table(name, _keyed_rows(whole)) if _is_keyed(whole, request) else None
    if all(isinstance(row, dict) for row in whole.values()):
        return Table(name, _keyed_rows(whole))
    return None if request.header else _array_table(name, [list(pair) for pair in whole.items()], request)


def _array_table(name: str, rows: list[list[Any]], request: Request) -> Table:
    grid = [(number, ["" if value is None else value for value in row]) for number, row in enumerate(rows, 1)]
    return grid_table(name, grid, request, unit="row")


def _is_arrays(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list) for row in value)


def holds_rows(value: Any) -> bool:
    return isinstance(value, list) and is_objects(value[:1]) and not is_conversation(value[:1])


def _is_keyed(value: Any, request: Request) -> bool:
    """Whether this is an object of rows by their ids."""
    rows = list(value.values()) if isinstance(value, dict) else []
    return is_objects(rows) and all(count_roles(row, request) == 2 for row in rows[:ROWS_LOOKED_AT])


def _keyed_rows(by_id: dict[str, Row]) -> dict[str, Row]:
    return {f"key {key!r}": {"id": key} | row for key, row in by_id.items()}


def _wrapped_table(name: str, whole: Row, part: str) -> Table:
    log.info("%s: reading the rows under %s", name, listing([part]))
    rows = numbered(whole[part]) if isinstance(whole[part], list) else _keyed_rows(whole[part])
    shared = {key: value for key, value in whole.items() if isinstance(value, str)}
    check_unpacked(name, len(shared) * len(rows) * BYTES_A_CELL)
    if shared:  # such as the passage that all the questions are about
        rows = {place: _within(shared, row) if isinstance(row, dict) else row for place, row in rows.items()}
    return Table(name, rows)


def _within(outer: Row, inner: Row) -> Row:
    return {f"outer_{key}" if key in inner else key: value for key, value in outer.items()} | inner


def _by_column(name: str, whole: Row, request: Request) -> list[Row]:
    """From an object of columns, each a list or, as pandas writes them, an object by row number."""
    columns = {key: _by_number(value) for key, value in whole.items()}
    questions = next((value for key, value in columns.items() if fold(key) in question_names(request)), None)
    if not isinstance(questions, list) or not all(isinstance(value, list) for value in columns.values()):
        return []
    if is_conversation(questions):
        return []
    return _zipped(name, columns)


def _zipped(where: str, columns: Row) -> list[Row]:
    if not all(isinstance(value, list) for value in columns.values()) or len({*map(len, columns.values())}) > 1:
        raise UserError(
            f"{where}: {listing(columns)} are not lists of one length. Give each an item for every question."
        )
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _by_number(column: Any) -> Any:
    if isinstance(column, dict) and all(map(str.isdecimal, column)):
        return [column[key] for key in sorted(column, key=lambda key: (len(key), key))]
    return column


def unnested(table: Table, request: Request) -> Table:
    """Where a record holds several questions, a row for each, with the record's other fields."""
    for _ in range(MAX_NESTING):
        top = [row for row in islice(table.rows.values(), ROWS_LOOKED_AT) if isinstance(row, dict)]
        if not (field := next(filter(None, (_field_of_questions(row, request) for row in top)), None)):
            break
        held = (row for row in table.rows.values() if isinstance(row, dict) and isinstance(row.get(field), list))
        check_unpacked(table.name, sum(len(row) * len(row[field]) for row in held) * BYTES_A_CELL)
        table = replace(table, rows=dict(_inner_rows(table, field, request)))
    return table


def _field_of_questions(row: Row, request: Request, depth: int = 0) -> str | None:
    asking = question_names(request)
    own = [key for key, value in row.items() if fold(key) in asking and not holds_rows(value)]
    is_heading = [*map(fold, own)] == ["instruction"] and count_roles(row, request) < 2  # to the questions below it
    if own and not is_heading:
        is_plural = fold(own[0]) == "questions" and isinstance(row[own[0]], list)
        return own[0] if is_plural and not is_conversation(row[own[0]]) else None
    for key, value in row.items():
        if depth < MAX_NESTING and holds_rows(value):
            first = value[0]
            if asking & {*map(fold, first)} or _field_of_questions(first, request, depth + 1):
                return key
    return None


def _inner_rows(table: Table, field: str, request: Request) -> Iterator[tuple[str, Any]]:
    for place, row in table.rows.items():
        if not isinstance(row, dict) or not isinstance(inner := row.get(field), list):
            yield place, row
            continue
        fields = [field]
        if inner and not is_objects(inner):  # questions in one list, and their answers and options in others
            fields = [key for key in row if key == field or fold(key) in answer_names(request) | CHOICES]
            inner = _zipped(f"{table.name}, {place}", {key: row[key] for key in fields})
        outer = {key: value for key, value in row.items() if key not in fields}
        for number, each in enumerate(inner, 1):
            yield f"{place}.{number}", _within(outer, each)
