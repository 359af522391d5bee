"""The user's files → problems."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlpr_lite.records import Problem

Source = str | Path | Sequence[Any]


def read_problems(
    source: Source,
    *,
    question_column: str | None = None,
    answer_column: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    need_answers: bool = True,
    keep_every_row: bool = False,
) -> list[Problem]:
    if isinstance(source, str | Path):
        source = [json.loads(line) for line in Path(source).read_bytes().splitlines() if line.strip()]
    problems = []
    for row in source:
        if isinstance(row, Problem):
            problems.append(row)
        elif isinstance(row, str | Path):
            problems += read_problems(row, question_column=question_column, answer_column=answer_column)
        else:
            extra = dict(row)
            names = {name.lower(): name for name in extra}
            question = extra.pop(question_column or names["question"])
            answer = extra.pop(answer_column or names.get("answer"), [])
            is_set = isinstance(answer, list) and all(isinstance(item, str) for item in answer)
            answers = answer if is_set else [str(answer).split("####")[-1].strip()]
            problems.append(Problem(question, tuple(answers), extra=extra))
    return problems
