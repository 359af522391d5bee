"""split.jsonl: which rows a run, and those that it went on from, trained on and held out."""

import hashlib
import json
import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from rlpr_lite.config import DATA, columns, names_in
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.results import read_results
from rlpr_lite.reader import Source, read_problems, v2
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


def eval_rows_of(settings: Mapping[str, Any], reader: str | None = None) -> list[Problem] | None:
    if (source := settings.get("eval_data")) is None:
        return None
    options = columns({**settings, "split": None})
    return v2.read(source, options) if reader else read_problems(source, need_group=False, need_named=False, **options)


def read_for(run: RunFolder | None, data: Source, options: dict[str, Any], need_answers: bool = True) -> list[Problem]:
    """Rows for a model that may be a run. The run's settings that suit these rows are added to `options`."""
    saved = ((run and run.config()) or {"settings": {}})["settings"]
    unset = (name for name in names_in(DATA) if options.get(name) is None and name not in ("split", "subset"))
    own = {name: saved[name] for name in unset if saved.get(name) is not None}
    group = own.pop("group_column", None)
    read = partial(read_problems, data, need_answers=need_answers, need_group=not group)

    def questions_with(settings: dict[str, Any]) -> set[str]:
        with _quiet(), suppress(UserError):
            return {problem.question for problem in read(**columns(options | settings))}
        return set()

    if run and own:
        # A column's name means the same in any file. How one file is laid out says nothing of another.
        named = {name: value for name, value in own.items() if name.endswith("_column")}
        if own != named and questions_with(own) & _questions_of(run):
            options |= own
        elif named and questions_with(named):
            options |= named
    # One set of settings serves --eval-data too, which may be what has a named column.
    problems = read(
        need_named=not options.get("eval_data"), **columns(options | {"group_column": group} if group else options)
    )
    if group and any(problem.group for problem in problems):
        options["group_column"] = group
    return problems


@contextmanager
def _quiet() -> Iterator[None]:
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _questions_of(run: RunFolder) -> set[str]:
    return {line["question"] for line in run.lines(SPLIT_FILE)}


def history(run: RunFolder, data: Source, problems: Sequence[Problem]) -> Rows:
    """All that the run's adapter has been trained on, or measured on. `data` gave `problems`, and may be the run's."""
    config = run.config() or {}
    former: list[Problem] = []
    if config["data"].get("reader"):
        with _quiet(), suppress(UserError):  # these are other rows
            former = v2.read(data, config["settings"], need_answers="majority" not in config["settings"]["reward"])
    if config["format_version"] > 2:
        own, earlier = (vars(saved_rows(run, earlier)) for earlier in (False, True))
        return _as_read_today(Rows(*(own[part] + earlier[part] for part in PARTS)), former, problems)
    settings = config["settings"]
    for candidates in filter(None, (former, problems)):
        with suppress(UserError):
            rows = divide_as_formerly(candidates, eval_rows_of(settings, "v2"), settings["holdout"], settings["seed"])
            if checksum(*vars(rows).values()) == config["data"]["sha256"]:
                return _as_read_today(rows, former, problems)
    logger.warning("%s kept no list of its rows, and these are not its data. Only a few can be recognised.", run.path)
    return _logged_rows(run)


def _as_read_today(rows: Rows, former: Sequence[Problem], problems: Sequence[Problem]) -> Rows:
    """A row that now has its context, say, is still the row that the run saw."""
    today = defaultdict(list)
    for old, new in zip(former, problems, strict=True) if len(former) == len(problems) else ():
        if old != new and old.question.rpartition("\n\n")[2] in new.question:
            today[old].append(new)
    if not today:
        return rows
    return Rows(
        *([new for old in dict.fromkeys(part) for new in today.get(old, [old])] for part in vars(rows).values())
    )


def _logged_rows(run: RunFolder) -> Rows:
    sampled = [Problem(line["question"], tuple(line["answers"])) for line in run.lines("samples.jsonl")]
    measured = read_results(run.evaluation("base")) if run.evaluation("base").exists() else []
    return Rows(sampled, [], [Problem(result.question or "", result.answers) for result in measured])
