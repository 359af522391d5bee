"""One cell's value → text."""

import datetime
import json
import re
from typing import Any

from rlpr_lite.reader.table import Row, RowError, Shown, TypedNumber, listing

SURROGATE = re.compile(r"[\ud800-\udfff]")


def cell(row: Row, column: str | None) -> Any:
    """The value in `column`, where `a.b` is the field b of the object in a."""
    if column is None:
        return None
    if column in row or "." not in column:
        return row.get(column)
    outer, inner = column.split(".", 1)
    return cell(row[outer], inner) if isinstance(row.get(outer), dict) else None


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list | tuple | dict):
        return not value
    return value is None or (isinstance(value, float) and value != value)


def as_text(value: Any) -> str:
    """The value as the user typed it, or "" where it is missing."""
    if isinstance(value, str):
        if not value.isascii() and SURROGATE.search(value):
            raise RowError("the text holds half of a Unicode character, such as a cut emoji. Remove it.")
        return value.strip()
    if value is None:
        return ""
    if hasattr(value, "tolist"):  # numpy
        return as_text(value.tolist())
    if value != value:  # NaN is how pandas writes a missing value
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        items = (json.dumps(item, ensure_ascii=False) if isinstance(item, str) else item for item in value)
        return f"[{', '.join(as_text(item) or 'null' for item in items)}]"
    if isinstance(value, dict):
        raise RowError(f"expected text, found an object with {listing(value)}. Write the value as text.")
    if isinstance(value, bytes):
        raise RowError("expected text, found bytes. Store the column as text.")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")  # Excel has no date without a time
    return str(value)


def as_passage(value: Any, between: str = "\n\n") -> str:
    """All of a value: a list's items in turn, and an object's fields under their names."""
    if isinstance(value, dict):
        fields = ((name, as_passage(item, "\n")) for name, item in value.items())
        return "\n".join(f"{name}: {text}" for name, text in fields if text)
    if isinstance(value, list):
        texts = (as_passage(item, "\n") if _holds_object(item) else as_text(item) for item in value)
        return between.join(filter(None, texts))
    return as_text(value)


def _holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_object, value)))


def as_list(value: Any) -> Any:
    """A list, where `value` is one in disguise: a numpy array, or JSON in a spreadsheet's cell."""
    if isinstance(value, str) and re.match(r"""\[\s*["'{]""", value):
        try:
            return json.loads(value, parse_float=TypedNumber)
        except (ValueError, RecursionError):
            raise RowError(f'{listing([value])} is not a JSON list. Write it as JSON, with " quotes.') from None
    return value.tolist() if hasattr(value, "tolist") else value


def ordinary(value: Any) -> Any:
    if isinstance(value, str):
        return value.value if isinstance(value, Shown) else value
    if isinstance(value, dict):
        return {key: ordinary(item) for key, item in value.items()}
    if isinstance(value, list):
        return [ordinary(item) for item in value]
    return float(value) if isinstance(value, TypedNumber) else value
