"""JSON and JSONL alike, since each is often saved under the other's extension."""

import json
import re
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.nested import document_table
from rlpr_lite.reader.table import TOO_DEEP, Request, Row, Table, TypedNumber, listing

NEXT_VALUE = re.compile(r"[^\s\ufeff]")  # files joined with `cat` have a BOM between them


def json_table(name: str, text: str, request: Request) -> Table:
    values = json_values(name, text)
    if len(values) == 1 or (values and all(isinstance(value, list) for value in values.values())):
        whole = next(iter(values.values())) if len(values) == 1 else list(values.values())
        return document_table(name, whole, request) or Table(name, values)
    return Table(name, values)


def json_values(name: str, text: str) -> dict[str, Any]:
    decoder = json.JSONDecoder(parse_float=TypedNumber, parse_constant=TypedNumber, object_pairs_hook=_object)
    values: dict[str, Any] = {}
    line, start, end = 1, 0, 0
    while found := NEXT_VALUE.search(text, end):
        line += text.count("\n", start, start := found.start())
        place = f"line {line}"
        if place in values:
            raise UserError(f"{name}, {place}: text follows the JSON value. Write one object a line.")
        try:
            values[place], end = decoder.raw_decode(text, start)
        except RecursionError:
            raise UserError(f"{name}, {place}: {TOO_DEEP}") from None
        except ValueError as error:
            raise UserError(f"{name}: the JSON that starts on {place} is not valid ({error}). Mend it.") from error
    return values


def _object(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError(f"a key is repeated among {listing(key for key, _ in pairs)}")
    return row
