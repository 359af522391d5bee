"""An Excel workbook → the table on one of its sheets."""

import io
import re
import zipfile
from bisect import bisect_left, bisect_right
from functools import cache
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.excel_formats import shown
from rlpr_lite.reader.grid import HEADER_SEARCH_ROWS, Grid, grid_table
from rlpr_lite.reader.names import count_roles
from rlpr_lite.reader.table import BYTES_A_CELL, Request, Table, check_unpacked, log, pick_part

ESCAPES = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")  # UTF-16 code units that XML cannot hold


def excel_table(name: str, content: bytes, request: Request) -> Table:
    try:
        sheets = {sheet.title: _filled_cells(name, sheet) for sheet in workbook(name, content)}
    except UserError:
        raise
    except Exception as error:  # zip, XML and openpyxl each raise their own kinds
        raise UserError(f"{name} cannot be read as Excel ({error}). Save it again as .xlsx.") from error
    roles = {
        title: max(count_roles(cells.values(), request) for cells in list(rows.values())[:HEADER_SEARCH_ROWS])
        for title, rows in sheets.items()
        if rows
    }
    likely = [title for title, count in roles.items() if count] or list(roles)
    title = pick_part(name, likely if likely and not request.subset else list(sheets), request.subset, "--subset")
    if len(sheets) > 1:
        log.info("%s: reading the sheet %r", name, title)
    return grid_table(name, _grid(name, sheets[title]), request, is_sheet=True)


def workbook(name: str, content: bytes) -> Any:
    import openpyxl

    # zipfile gives no more of a member than its declared size.
    check_unpacked(name, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)


def _filled_cells(name: str, sheet: Any) -> dict[int, dict[int, Any]]:
    """By line and column. openpyxl's own rows are padded out to the farthest cell, and know nothing of merging."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import WorkSheetParser

    book, text = sheet.parent, cache(_unescaped)  # a shared string stays shared
    rows: dict[int, dict[int, Any]] = {}
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        for line, cells in parser.parse():
            for cell in cells:
                if (value := cell["value"]) is None or cell["data_type"] == "e":  # an error, such as #DIV/0!
                    continue
                is_text = isinstance(value, str)
                value = text(value) if is_text else shown(value, ReadOnlyCell(sheet, **cell).number_format)
                if value != "":
                    rows.setdefault(line, {})[cell["column"]] = value
    if parser.merged_cells:
        _fill_merged(name, rows, parser.merged_cells.mergeCell)
    return rows


def _unescaped(text: str) -> str:
    def characters(escapes: re.Match[str]) -> str:
        return bytes.fromhex(re.sub("[_x]", "", escapes[0])).decode("utf-16-be", "surrogatepass")

    return (ESCAPES.sub(characters, text).replace("\r\n", "\n").replace("\r", "\n") if "_x" in text else text).strip()


def _fill_merged(name: str, rows: dict[int, dict[int, Any]], merged: Any) -> None:
    """A cell that is merged downwards belongs to each of its rows. One that is merged across is still one cell."""
    lines, filled = sorted(rows), 0
    for area in merged:
        if (value := rows.get(area.min_row, {}).get(area.min_col)) is not None:
            below = lines[bisect_left(lines, area.min_row + 1) : bisect_right(lines, area.max_row)]
            check_unpacked(name, (filled := filled + len(below)) * BYTES_A_CELL)
            for line in below:
                rows[line][area.min_col] = value


def _grid(name: str, rows: dict[int, dict[int, Any]]) -> Grid:
    check_unpacked(name, sum(map(max, rows.values())) * BYTES_A_CELL)
    return [(line, [cells.get(column, "") for column in range(1, max(cells) + 1)]) for line, cells in rows.items()]
