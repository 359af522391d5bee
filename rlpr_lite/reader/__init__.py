"""The user's data → problems: sources → tables of rows → problems. Never imports torch."""

from collections.abc import Sequence
from typing import cast

from rlpr_lite.reader.problems import to_problems
from rlpr_lite.reader.sources import Source, read_tables
from rlpr_lite.reader.table import Request
from rlpr_lite.records import Problem

__all__ = ["Source", "read_problems"]


def read_problems(
    source: Source,
    *,
    question_column: str | None = None,
    answer_column: str | None = None,
    context_column: str | Sequence[str] | None = None,
    choices_column: str | Sequence[str] | None = None,
    reasoning_column: str | None = None,
    ignore_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    choice_answers: str | None = None,
    list_answers: str | None = None,
    header: bool | None = None,
    split: str | None = None,
    subset: str | None = None,
    legacy_reader: bool | None = None,
    need_answers: bool = True,
    need_group: bool = True,
    keep_every_row: bool = False,
) -> list[Problem]:
    """Read files, a hub dataset or rows in memory, in order.

    Rows with no question, or no answer while `need_answers`, are skipped with a warning;
    under `keep_every_row` they are an error, so that problems and rows match one to one.
    """
    if isinstance(source, list | tuple) and source and all(isinstance(item, Problem) for item in source):
        return cast(list[Problem], list(source))
    request = Request(
        question_column, answer_column, split, subset, need_answers, keep_every_row, group_column, need_group
    )
    return [problem for table in read_tables(source, request) for problem in to_problems(table, request)]
