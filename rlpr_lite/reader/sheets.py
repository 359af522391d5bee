"""CSV and Excel: grids of cells, with a header somewhere near the top."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.columns import count_roles
from rlpr_lite.reader.table import MAX_FILE_BYTES, Request, Row, TypedNumber, listing, log, pick_part

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20
NUMBER_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")

Grid = list[tuple[int, list[Any]]]  # line number, cells


def csv_rows(name: str, text: str, request: Request) -> dict[str, Row]:
    top = [line[:10_000] for line in text.lstrip().split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]]

    def best_header(delimiter: str) -> tuple[int, int]:
        headers = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in top)
        return max((count_roles(cells, request), len(cells)) for cells in headers)

    usual_limit = csv.field_size_limit(MAX_FILE_BYTES)  # rows have their own limit; this one is the whole process's
    try:
        return _grid_rows(name, list(_csv_grid(name, text, max(DELIMITERS, key=best_header))), request)
    finally:
        csv.field_size_limit(usual_limit)


def _csv_grid(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Unless strict, an unclosed quote swallows the rows below it. But strict refuses `"cell" ,`: trim that.
    quoted_cell = rf'((?:^|[{delimiter}]) *"(?:[^"]++|"")*+")(?: +(?=[{delimiter}]|$))?'
    text = re.sub(quoted_cell, r"\1", text, flags=re.MULTILINE) if '" ' in text else text
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {line}: a quote is unclosed, or text follows it. "
            'Put quotes around the whole cell, and write "" for a quote inside it.'
        ) from error


def excel_rows(name: str, content: bytes, request: Request) -> dict[str, Row]:
    import openpyxl

    grids: dict[str, Grid] = {}
    try:
        for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True):
            sheet.reset_dimensions()  # some programs record too small a size, which would cut rows off
            grids[sheet.title] = [(line, list(map(_shown, cells))) for line, cells in enumerate(sheet.rows, 1)]
    except Exception as error:  # zip, XML and openpyxl each raise their own kinds
        raise UserError(f"{name} cannot be read as Excel ({error}). Save it again as .xlsx.") from error
    with_header = [
        title
        for title, grid in grids.items()
        if any(count_roles(cells, request) for _, cells in grid[:HEADER_SEARCH_ROWS])
    ]
    titles = with_header if with_header and not request.subset else list(grids)
    title = pick_part(name, titles, request.subset, "--subset")
    if len(grids) > 1:
        log.info("%s: reading the sheet %r", name, title)
    return _grid_rows(name, grids[title], request)


def _shown(cell: Any) -> Any:
    """Excel stores 007, 1.50 and 50% as a number and a format. Apply the format unless it rounds."""
    value = cell.value
    if value is None or cell.data_type == "e":  # an error, such as #DIV/0!
        return ""
    if type(value) in (int, float) and (form := NUMBER_FORMAT.fullmatch(cell.number_format)):
        digits, decimals, percent = form.groups("")
        number = float(f"{value * 100:.15g}") if percent else value
        width = len(form[0].removesuffix("%")) + (number < 0)
        text = f"{number:0{width}.{len(decimals)}f}"
        if percent or decimals or len(digits) > 1:
            return TypedNumber((text if float(text) == number else str(number)) + percent, value)
    if isinstance(value, float):
        return TypedNumber(f"{value:.15g}", value)  # Excel's precision: =0.1+0.2 shows 0.3
    return value.strip() if isinstance(value, str) else value


def _grid_rows(name: str, grid: Grid, request: Request) -> dict[str, Row]:
    grid = [(line, cells) for line, cells in grid if any(cell != "" for cell in cells)]
    if not grid:
        return {}
    roles = [count_roles(cells, request) for _, cells in grid[:HEADER_SEARCH_ROWS]]
    start = roles.index(max(roles))
    header_line, header = grid[start]
    if start:
        log.info("%s: the header is on line %d; the text above it is not read", name, header_line)
    columns = [str(cell) or f"column {number}" for number, cell in enumerate(header, 1)]
    if len(set(columns)) < len(columns):
        raise UserError(f"{name}, line {header_line}: a name is repeated among {listing(columns)}. Rename one.")
    rows = {}
    for line, cells in grid[start + 1 :]:
        if cells == header:
            log.warning("%s: skipped line %d, which repeats the header", name, line)
        elif any(cell != "" for cell in cells[len(columns) :]):
            raise UserError(
                f"{name}, line {line}: {len(cells)} cells, but the header on line {header_line} has "
                f"{len(columns)}. Name every column, and put quotes around cells that hold the separator."
            )
        else:
            rows[f"line {line}"] = dict(zip_longest(columns, cells[: len(columns)], fillvalue=""))
    return rows
