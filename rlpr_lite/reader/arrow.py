"""Parquet files and Arrow tables → rows."""

import io
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.table import BYTES_A_CELL, Request, Row, Table, check_unpacked, numbered


def parquet_table(name: str, content: bytes, request: Request) -> Table:
    import pyarrow.parquet

    try:
        _check_size(name, content)
        return Table(name, arrow_rows(pyarrow.parquet.ParquetFile(io.BytesIO(content)).read()))
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{name} cannot be read as Parquet ({error}). Copy or export it again.") from error


def _check_size(name: str, content: bytes) -> None:
    """Parquet stores a repeated value once, so its sizes say little. Measure the text without writing it out."""
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(io.BytesIO(content))
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    chunks = [(file.schema.column(at), group.column(at)) for group in groups for at in range(group.num_columns)]
    check_unpacked(name, sum(chunk.total_uncompressed_size for _, chunk in chunks))
    check_unpacked(name, sum(chunk.num_values * max(BYTES_A_CELL, column.length) for column, chunk in chunks))
    texts = {column.path for column, _ in chunks if column.physical_type == "BYTE_ARRAY"}
    # Text in these encodings cannot be read as a dictionary, so it is unpacked a few rows at a time.
    deltas = {column.path for column, chunk in chunks if any("DELTA" in each for each in chunk.encodings)} & texts
    size = 0
    compact = ParquetFile(io.BytesIO(content), read_dictionary=list(texts - deltas))
    for group in range(len(groups)):
        for batch in compact.iter_batches(64 if deltas else 2**20, row_groups=[group], use_threads=False):
            check_unpacked(name, size := size + sum(map(_text_size, batch.columns)))


def _text_size(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type):
        if types.is_primitive(array.type.value_type):
            return 0
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_text_size, array.flatten()))
    return _text_size(array.values) if types.is_nested(array.type) else array.nbytes


def arrow_rows(table: Any) -> dict[str, Row]:
    for index, column in enumerate(table.schema):
        if column.type == "float32":  # widened directly, 0.1 would become 0.10000000149011612
            table = table.set_column(index, column.name, table[index].cast("string").cast("float64"))
    return numbered(table.to_pylist())
