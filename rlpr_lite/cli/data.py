"""`rlpr-lite data`: the rows as they are understood."""

import json
import sys
from typing import Annotated

import typer

from rlpr_lite.reader import read_problems


def data(
    sources: Annotated[
        list[str], typer.Argument(metavar="DATA...", help="Files, a pattern, a saved dataset or a hub name.")
    ],
    question_column: Annotated[str | None, typer.Option(help="The column of questions.")] = None,
    answer_column: Annotated[str | None, typer.Option(help="The column of reference answers.")] = None,
    split: Annotated[str | None, typer.Option(help="The dataset's split, if not train.")] = None,
    subset: Annotated[str | None, typer.Option(help="The hub dataset's config, or the Excel sheet.")] = None,
) -> None:
    """Print the rows as they are understood, one JSON object a line."""
    problems = read_problems(
        sources, question_column=question_column, answer_column=answer_column, split=split, subset=subset
    )
    for problem in problems:
        optional = {"system": problem.system, "choices": problem.choices}
        row = {"question": problem.question, "answers": problem.answers}
        row |= {key: value for key, value in optional.items() if value}
        sys.stdout.write(_printable_json(row) + "\n")


def _printable_json(row: object) -> str:
    """Readable in any script, with whatever a terminal could act on, or not encode, left as an escape."""
    is_utf8 = (sys.stdout.encoding or "").lower() == "utf-8"
    line = json.dumps(row, ensure_ascii=not is_utf8)
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
