"""split.jsonl: which rows a run, and those that it went on from, trained on and held out."""

import hashlib
import json
import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rlpr_lite.config import columns
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.results import read_results
from rlpr_lite.reader import Source, read_problems
from rlpr_lite.records import Problem
from rlpr_lite.runs.folder import RunFolder
from rlpr_lite.runs.holdout import PARTS, Rows, divide_as_formerly

logger = logging.getLogger("rlpr_lite")

SPLIT_FILE = "split.jsonl"
_SAVED = ("question", "answers", "system", "choices", "group", "cluster")


def checksum(*parts: Sequence[Problem]) -> str:
    content = [[(each.system, each.question, each.answers) for each in part] for part in parts]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def as_lines(rows: Rows, earlier: Rows) -> Iterator[dict[str, Any]]:
    for part in PARTS:
        own = getattr(rows, part)
        known = set(own)
        for is_earlier, problems in ((False, own), (True, [row for row in getattr(earlier, part) if row not in known])):
            for problem in problems:
                yield {"part": part, "earlier": is_earlier} | {name: getattr(problem, name) for name in _SAVED}


def saved_rows(run: RunFolder, earlier: bool) -> Rows:
    """The run's own, or those that only the runs before it had."""
    rows = Rows()
    for line in run.lines(SPLIT_FILE):
        if line["earlier"] == earlier:
            values: dict[str, Any] = {name: line[name] for name in _SAVED} | {
                name: tuple(line[name]) for name in ("answers", "choices")
            }
            getattr(rows, line["part"]).append(Problem(**values))
    return rows


def restored(run: RunFolder, problems: Sequence[Problem]) -> Rows:
    """The run's split of its data, with the columns that it does not save."""
    pool: dict[Problem, deque[Problem]] = defaultdict(deque)
    for problem in problems:
        pool[problem].append(problem)
    saved = saved_rows(run, earlier=False)
    if not saved.training or any(row not in pool for part in vars(saved).values() for row in part):
        raise UserError(f"{run.path / SPLIT_FILE} is missing or has other rows. Restore it, or choose another --out.")
    parts = ([replace(pool[row].popleft(), cluster=row.cluster) for row in part] for part in vars(saved).values())
    return Rows(*parts)


def eval_rows_of(settings: Mapping[str, Any]) -> list[Problem] | None:
    source = settings.get("eval_data")
    return None if source is None else read_problems(source, need_group=False, **columns({**settings, "split": None}))


def read_for(run: RunFolder | None, data: Source, options: dict[str, Any], need_answers: bool = True) -> list[Problem]:
    """Rows for a model that may be a run, whose --group-column is added to `options` if they have that column."""
    own = ((run and run.config()) or {"settings": {}})["settings"].get("group_column")
    if own is None or options.get("group_column"):
        return read_problems(data, need_answers=need_answers, **columns(options))
    problems = read_problems(
        data, need_answers=need_answers, need_group=False, **columns(options | {"group_column": own})
    )
    options |= {"group_column": own} if any(problem.group for problem in problems) else {}
    return problems


def history(run: RunFolder, problems: Sequence[Problem]) -> Rows:
    """All that the run's adapter has been trained on, or measured on. `problems` may be the run's data."""
    config = run.config() or {}
    if config["format_version"] > 2:
        own, earlier = (vars(saved_rows(run, earlier)) for earlier in (False, True))
        return Rows(*(own[part] + earlier[part] for part in PARTS))
    settings = config["settings"]
    with suppress(UserError):  # these are other rows
        rows = divide_as_formerly(problems, eval_rows_of(settings), settings["holdout"], settings["seed"])
        if checksum(*vars(rows).values()) == config["data"]["sha256"]:
            return rows
    logger.warning("%s kept no list of its rows, and these are not its data. Only a few can be recognised.", run.path)
    sampled = [Problem(line["question"], tuple(line["answers"])) for line in run.lines("samples.jsonl")]
    measured = read_results(run.evaluation("base")) if run.evaluation("base").exists() else []
    return Rows(sampled, [], [Problem(result.question or "", result.answers) for result in measured])
