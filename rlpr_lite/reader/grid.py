"""A grid of cells, with a header somewhere near the top or with none → a table."""

from itertools import zip_longest
from statistics import multimode
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.names import count_roles
from rlpr_lite.reader.table import BYTES_A_CELL, Request, Table, check_unpacked, listing, log

HEADER_SEARCH_ROWS = 20

Grid = list[tuple[int, list[Any]]]  # line number, cells


def grid_table(name: str, grid: Grid, request: Request, unit: str = "line", is_sheet: bool = False) -> Table:
    """In a sheet, unlike a text file, a cell beyond the header cannot come of a stray separator."""
    grid = [(line, cells) for line, cells in grid if cells.count("") < len(cells)]
    if not grid:
        return Table(name, {})
    start = _header_index(grid, request)
    if not request.header and count_roles(grid[start][1], Request()) < 2:
        width = max(len(cells) for _, cells in grid)
        check_unpacked(name, len(grid) * width * BYTES_A_CELL)
        filled = [index for index in range(width) if _count_filled(grid, index)]
        rows = {f"{unit} {line}": {str(at + 1): _at(cells, at) for at in filled} for line, cells in grid}
        return Table(name, rows)
    (header_line, header), body = grid[start], grid[start + 1 :]
    if start:
        log.info("%s: the header is on %s %d; the text above it is not read", name, unit, header_line)
    width = max(len(cells) for _, cells in grid[start:]) if is_sheet else len(header)
    check_unpacked(name, len(body) * width * BYTES_A_CELL)
    columns = [str(_at(header, index)) or f"column {index + 1}" for index in range(width)]
    if len(set(columns)) < len(columns):
        raise UserError(f"{name}, {unit} {header_line}: a name is repeated among {listing(columns)}. Rename one.")
    notes = [columns[index] for index in _side_notes(name, header, body, width)]
    rows = {}
    for line, cells in body:
        if cells == header:
            log.warning("%s: skipped %s %d, which repeats the header", name, unit, line)
            continue
        if len(cells) > width and any(cell != "" for cell in cells[width:]):
            raise UserError(
                f"{name}, {unit} {line}: {len(cells)} cells, but the header on {unit} {header_line} has "
                f"{width}. Name every column, and put quotes around cells that hold the separator."
            )
        row = dict(zip_longest(columns, cells[:width], fillvalue=""))
        for note in notes:
            del row[note]
        if not notes or any(cell != "" for cell in row.values()):
            rows[f"{unit} {line}"] = row
    return Table(name, rows, f"on {unit} {header_line}" + ", under a title" * bool(start))


def _at(cells: list[Any], index: int) -> Any:
    return cells[index] if index < len(cells) else ""


def _count_filled(grid: Grid, index: int) -> int:
    return sum(_at(cells, index) != "" for _, cells in grid)


def _header_index(grid: Grid, request: Request) -> int:
    """The first line with the most known names; with none, the first that is as full as the rows are."""
    top = [cells for _, cells in grid[:HEADER_SEARCH_ROWS]]
    widths = [len(cells) - cells.count("") for cells in top]
    usual = max(multimode(widths))
    # A lone cell above a wider table is a title, even if it says "Questions".
    least = min(2, usual)
    roles = [count_roles(cells, request) if width >= least else 0 for cells, width in zip(top, widths, strict=True)]
    if request.header and any(roles):
        return roles.index(max(roles))
    return next(at for at, width in enumerate(widths) if width >= usual)


def _side_notes(name: str, header: list[Any], body: Grid, width: int) -> list[int]:
    """The nameless columns to the right of the table that most rows leave empty."""
    first = max(index for index, cell in enumerate(header) if cell != "") + 1
    filled = {index: _count_filled(body, index) for index in range(first, width)}
    notes = [index for index, count in filled.items() if 2 * count <= len(body)]
    if written := [index + 1 for index in notes if filled[index]]:
        log.info("%s: the notes beside the table, in column %s, are not read", name, ", ".join(map(str, written[:9])))
    return notes
