"""The user's data → problems: sources → tables of raw rows → problems. Never imports torch."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rlpr_lite.config import DATA, given, names_in
from rlpr_lite.reader.columns import Pool, check_named
from rlpr_lite.reader.problems import check_rows, to_problems
from rlpr_lite.reader.sources import Source, are_problems, read_tables
from rlpr_lite.reader.table import Request, log
from rlpr_lite.records import Problem

__all__ = ["Source", "read_problems"]

CHARACTERS_SHOWN = 600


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
    need_answers: bool = True,
    need_group: bool = True,
    need_named: bool = True,
    keep_every_row: bool = False,
) -> list[Problem]:
    """Read files, a hub dataset or rows in memory, in order.

    Rows with no question, or no answer while `need_answers`, are skipped with a warning;
    under `keep_every_row` they are an error, so that problems and rows match one to one.
    Unless `need_group`, the data may lack the group's column; unless `need_named`, those that were
    named for context, choices or reasoning, as when one set of options serves two sources.
    """
    arguments = locals()
    if are_problems(source):
        return list(source)
    settings = given({name: arguments[name] for name in names_in(DATA)}, names_in(DATA))
    request = Request(
        **{name: value for name, value in settings.items() if value is not None},
        need_answers=need_answers,
        need_group=need_group,
        need_named=need_named,
        keep_every_row=keep_every_row,
    )
    with _no_collection():
        problems = _read(source, request)
    if not keep_every_row:
        log.info("The first row, as the model will see it:\n%s", _preview(problems[0]))
    return problems


def _read(source: Source, request: Request) -> list[Problem]:
    tables = list(read_tables(source, request))
    for table in tables:
        check_rows(table)
    pools = [Pool(table) for table in tables]
    check_named(pools, request)
    return [problem for pool in pools for problem in to_problems(pool, request).values()]


@contextmanager
def _no_collection() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _preview(problem: Problem) -> str:
    parts = {"system": problem.system, "question": problem.question, "reasoning": problem.reasoning}
    parts["answer"] = " | ".join(problem.answers)
    lines = []
    for part, text in parts.items():
        if text:
            half = CHARACTERS_SHOWN // 2
            text = text if len(text) <= CHARACTERS_SHOWN else f"{text[:half]} […] {text[-half:]}"
            inert = "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
            lines.append(f"  {part:10}" + inert.replace("\n", "\n" + " " * 12))
    return "\n".join(lines)
