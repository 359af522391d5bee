"""One file → a table, by the file's extension."""

import gzip
import io
import json
import re
import zlib
from pathlib import Path
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.columns import count_roles
from rlpr_lite.reader.sheets import csv_rows, excel_rows
from rlpr_lite.reader.table import (
    MAX_FILE_BYTES,
    TOO_DEEP,
    Request,
    Row,
    Table,
    TypedNumber,
    listing,
    log,
    numbered,
    pick_part,
)

NEXT_VALUE = re.compile(r"[^\s\ufeff]")  # files joined with `cat` have a BOM between them


def read_file(path: Path, request: Request) -> Table:
    zipped = path.suffix.lower() == ".gz"
    suffix = (Path(path.stem) if zipped else path).suffix.lower()
    if suffix not in READERS:
        raise UserError(f"{path}: unknown kind of file. Save it as one of {', '.join(READERS)}.")
    if (request.split and suffix != ".json") or (request.subset and suffix != ".xlsx"):
        log.warning("%s: --split and --subset select nothing in this kind of file", path)
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {error}. Check that it is whole and readable.") from error
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} holds over {MAX_FILE_BYTES:,} bytes. Split it into several files.")
    return Table(str(path), READERS[suffix](str(path), content, request))


def _text(name: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f'{name}, line {line}: not UTF-8. Save it as UTF-8 (Excel: "CSV UTF-8").') from error


def _csv_rows(name: str, content: bytes, request: Request) -> dict[str, Row]:
    return csv_rows(name, _text(name, content), request)


def _json_rows(name: str, content: bytes, request: Request) -> dict[str, Any]:
    """JSON and JSONL alike, since each is often saved under the other's extension."""
    values = _json_values(name, _text(name, content))
    if len(values) != 1:
        return values
    (whole,) = values.values()
    if isinstance(whole, dict):  # one row, or {"data": [rows]}
        parts = [key for key, part in whole.items() if _holds_rows(part)]
        if parts and not count_roles(whole.keys() - parts, request):
            part = pick_part(name, parts, request.split, "--split")
            log.info("%s: reading the rows under %r", name, part)
            whole = whole[part]
    return numbered(whole) if isinstance(whole, list) else values


def _holds_rows(value: Any) -> bool:
    first = value[0] if value and isinstance(value, list) else None
    return isinstance(first, dict) and not first.keys() & {"role", "from"}  # those are a conversation's


def _json_values(name: str, text: str) -> dict[str, Any]:
    decoder = json.JSONDecoder(parse_float=TypedNumber, parse_constant=TypedNumber, object_pairs_hook=_object)
    values: dict[str, Any] = {}
    line, start, end = 1, 0, 0
    while found := NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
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


def _parquet_rows(name: str, content: bytes, request: Request) -> dict[str, Row]:
    import pyarrow.parquet

    try:
        return arrow_rows(pyarrow.parquet.ParquetFile(io.BytesIO(content)).read())
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{name} cannot be read as Parquet ({error}). Copy or export it again.") from error


def arrow_rows(table: Any) -> dict[str, Row]:
    for index, column in enumerate(table.schema):
        if column.type == "float32":  # widened directly, 0.1 would become 0.10000000149011612
            table = table.set_column(index, column.name, table[index].cast("string").cast("float64"))
    return numbered(table.to_pylist())


READERS = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".csv": _csv_rows,
    ".tsv": _csv_rows,
    ".xlsx": excel_rows,
    ".parquet": _parquet_rows,
}
