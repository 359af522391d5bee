"""`rlpr-lite data`: the rows as they are understood."""

import json
import sys
from typing import Any

from rlpr_lite.cli.options import Data, with_settings
from rlpr_lite.config import DATA, names_in
from rlpr_lite.reader import read_problems


@with_settings(names_in(DATA))
def data(sources: Data, **options: Any) -> None:
    """Print the rows as they are understood, one JSON object a line."""
    problems = read_problems(sources, **options)
    for problem in problems:
        optional = {"system": problem.system, "choices": problem.choices, "group": problem.group}
        optional["reasoning"] = problem.reasoning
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
