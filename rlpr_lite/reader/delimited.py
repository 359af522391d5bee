"""CSV and TSV → a table."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile
from statistics import multimode

from rlpr_lite.errors import UserError
from rlpr_lite.reader.grid import HEADER_SEARCH_ROWS, Grid, grid_table
from rlpr_lite.reader.names import count_roles
from rlpr_lite.reader.table import MAX_BYTES, Request, Table, log

DELIMITERS = ",|;\t"  # by how seldom each is found in a cell's text
QUOTING = 'Put quotes around the whole cell, and write "" for a quote inside it'


def delimited_table(name: str, text: str, request: Request) -> Table:
    with long_cells():
        delimiter = _delimiter(text, request)
    return grid_table(name, split_cells(name, text, delimiter), request)


@contextmanager
def long_cells() -> Iterator[None]:
    usual_limit = csv.field_size_limit(MAX_BYTES)  # rows have their own limit; this one is the whole process's
    try:
        yield
    finally:
        csv.field_size_limit(usual_limit)


def _delimiter(text: str, request: Request) -> str:
    """The one that shows a header, or else that splits the most lines alike."""
    top = [line[:10_000] for line in text.lstrip().split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]]

    def merit(delimiter: str) -> tuple[int, int, int, int]:
        lines = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in top]
        roles, width = max((count_roles(cells, request) if len(cells) > 1 else 0, len(cells)) for cells in lines)
        widths = [len(cells) for cells in csv.reader(top, delimiter=delimiter, skipinitialspace=True) if cells]
        usual = max(multimode(widths), default=1)
        alike = widths.count(usual) if usual > 1 else 0
        return roles, width if roles else 0, alike, DELIMITERS.index(delimiter) if alike else 0

    return max(DELIMITERS, key=merit)


def split_cells(name: str, text: str, delimiter: str, mind_bare_quotes: bool = True) -> Grid:
    """By CSV's rules for quotes, unless the file plainly has a row a line and its quotes are only text."""
    try:
        with long_cells():
            grid = list(quoted_grid(name, text, delimiter))
    except UserError:
        if not (mind_bare_quotes and delimiter == "\t" and (bare := _bare_grid(text, delimiter))):
            raise
    else:
        has_long_cell = mind_bare_quotes and len(grid) < text.count("\n", 0, -1) + 1
        if not (has_long_cell and (bare := _bare_grid(text, delimiter))):
            return grid
        starts = {line for line, _ in grid}
        swallowed = next((line for line, _ in bare if line not in starts), None)
        has_lone_quotes = sum(cells.count('"') for _, cells in bare) > 1
        if not swallowed or not (has_lone_quotes or delimiter == "\t"):  # a cell's lines may well hold commas
            return grid
        if not has_lone_quotes:
            raise UserError(
                f"{name}, line {swallowed - 1}: a quote opens a cell that takes in the rows below. {QUOTING}; "
                "if the cell does have several lines, save the file as Excel or JSON."
            )
    log.info("%s: each line is a row, and quotes are read as text", name)
    return bare


def _bare_grid(text: str, delimiter: str) -> Grid | None:
    """With no regard to quotes, if every line below the title then has as many cells."""
    lines = dropwhile(lambda each: delimiter not in each[1], enumerate(text.split("\n"), 1))
    filled = [(number, line) for number, line in lines if line.strip()]
    if not filled or any(line.count(delimiter) != filled[0][1].count(delimiter) for _, line in filled):
        return None
    return [(number, [cell.strip() for cell in line.split(delimiter)]) for number, line in filled]


def quoted_grid(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Unless strict, an unclosed quote swallows the rows below it. But strict refuses `"cell" ,`: trim that.
    quoted_cell = rf'((?:^|[{delimiter}]) *"(?:[^"]++|"")*+")(?: +(?=[{delimiter}]|$))?'
    text = re.sub(quoted_cell, r"\1", text, flags=re.MULTILINE) if '" ' in text else text
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {line}: a quote is unclosed, or text follows it. {QUOTING}.") from error
