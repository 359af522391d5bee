"""One file → a table, by the file's extension."""

import gzip
import io
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rlpr_lite.errors import UserError
from rlpr_lite.reader.arrow import parquet_table
from rlpr_lite.reader.cards import card_table, is_card_export
from rlpr_lite.reader.delimited import delimited_table
from rlpr_lite.reader.excel import excel_table
from rlpr_lite.reader.json_text import json_table
from rlpr_lite.reader.table import MAX_BYTES, Request, Table, check_unpacked, log


def read_file(path: Path, request: Request) -> Table:
    suffix = kind_of(path)
    if (request.split and suffix != ".json") or (request.subset and suffix != ".xlsx"):
        log.warning("%s: --split and --subset select nothing in this kind of file", path)
    return replace(READERS[suffix](str(path), content_of(path), request), is_file=True)


def kind_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in READERS:
        raise UserError(f"{path}: unknown kind of file. Save it as one of {', '.join(READERS)}.")
    return suffix


def content_of(path: Path) -> bytes:
    zipped = path.suffix.lower() == ".gz"
    try:
        check_unpacked(str(path), _unzipped_size(path) if zipped else path.stat().st_size)
        with gzip.open(path) if zipped else path.open("rb") as file:
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {error}. Check that it is whole and readable.") from error


def _unzipped_size(path: Path) -> int:
    with gzip.open(path) as file:
        return file.seek(MAX_BYTES + 1)  # unzips without keeping anything, and stops at the end


def text_of(name: str, content: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f'{name}, line {line}: not UTF-8. Save it as UTF-8 (Excel: "CSV UTF-8").') from error


def _lines_table(name: str, content: bytes, request: Request) -> Table:
    text = text_of(name, content)
    return card_table(name, text) if is_card_export(text) else delimited_table(name, text, request)


def _json_table(name: str, content: bytes, request: Request) -> Table:
    return json_table(name, text_of(name, content), request)


READERS: dict[str, Callable[[str, bytes, Request], Table]] = {
    ".jsonl": _json_table,
    ".ndjson": _json_table,
    ".json": _json_table,
    ".csv": _lines_table,
    ".tsv": _lines_table,
    ".txt": _lines_table,
    ".xlsx": excel_table,
    ".parquet": parquet_table,
}
