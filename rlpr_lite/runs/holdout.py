"""Rows that are not trained on: the validation rows choose the adapter, and others give the verdict."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation import split_v2
from rlpr_lite.evaluation.split import clusters, overlapping, split_off
from rlpr_lite.records import Problem

logger = logging.getLogger("rlpr_lite")

MOST_HELD_OUT, MOST_VALIDATION, LEAST_VALIDATION = 200, 60, 15
FEW_WORKED = 0.1  # share of rows
PARTS = ("training", "validation", "verdict")

SplitOff = Callable[[Sequence[Problem], int, int], tuple[list[Problem], list[Problem]]]


@dataclass(frozen=True)
class Rows:
    training: list[Problem] = field(default_factory=list)
    validation: list[Problem] = field(default_factory=list)
    verdict: list[Problem] = field(default_factory=list)


def clustered(problems: Sequence[Problem]) -> list[Problem]:
    return [replace(problem, cluster=label) for problem, label in zip(problems, clusters(problems), strict=True)]


def divide(
    problems: Sequence[Problem],
    eval_rows: Sequence[Problem] | None,
    holdout: int | None,
    seed: int,
    earlier: Rows | None = None,
) -> Rows:
    """`earlier` has the rows of a run that this one trains on from. They stay on their sides."""
    wanted, validation = _sizes(len(problems), holdout, eval_rows is not None)
    free, kept = _sides(clustered(problems), earlier or Rows())
    worked = {row.cluster for row in free if row.reasoning}
    # Training needs a few worked solutions more than a test does.
    if sum(row.cluster in worked for row in free) <= FEW_WORKED * len(free):
        kept.training.extend(row for row in free if row.cluster in worked)
        free = [row for row in free if row.cluster not in worked]
    if not free and not kept.training:
        raise UserError("The run that you train on from held out every one of these rows. Give other rows too.")

    def by_cluster(rows: Sequence[Problem], count: int, seed: int) -> tuple[list[Problem], list[Problem]]:
        return split_off(rows, max(count, 0), seed, [row.cluster or 0 for row in rows])

    still = wanted - len(kept.validation + kept.verdict), validation - len(kept.validation)
    rows = _divided(free, eval_rows is not None, *still, seed, by_cluster)
    validating = kept.validation + rows.validation if validation else []
    if eval_rows is None:
        if wanted and not kept.verdict + rows.verdict:
            answered = [row for row in free if row.answers]
            cause = "all seem copies of each other" if answered else "all have been trained on, or have no answer"
            logger.warning("No row can be held out: %s. For a verdict, add --eval-data.", cause)
        return Rows(kept.training + rows.training, validating, kept.verdict + rows.verdict if wanted else [])
    known = [*problems, *(earlier.training + earlier.validation if earlier else ())]
    return Rows(kept.training + rows.training, validating, clustered(_fresh(eval_rows, overlapping(eval_rows, known))))


def divide_as_formerly(
    problems: Sequence[Problem], eval_rows: Sequence[Problem] | None, holdout: int | None, seed: int
) -> Rows:
    """Run folders of formats 1 and 2 have no list of their rows."""
    sizes = _sizes(len(problems), holdout, eval_rows is not None)
    rows = _divided(clustered(problems), eval_rows is not None, *sizes, seed, split_v2.split_off)
    if eval_rows is None:
        return rows
    return replace(rows, verdict=clustered(_fresh(eval_rows, split_v2.overlapping(eval_rows, problems))))


def _sizes(count: int, holdout: int | None, has_eval_rows: bool) -> tuple[int, int]:
    """Of the held-out rows, and of the validation rows among them."""
    if holdout is not None and holdout >= count:
        raise UserError(f"--holdout {holdout} leaves none of the {count} rows to train on. Lower it.")
    wanted = min(count // 4, MOST_HELD_OUT) if holdout is None else holdout
    validation = min(wanted if has_eval_rows and holdout is not None else wanted // 4, MOST_VALIDATION)
    return wanted, validation if validation >= LEAST_VALIDATION else 0  # fewer would choose by luck


def _divided(
    problems: Sequence[Problem], has_eval_rows: bool, wanted: int, validation: int, seed: int, split: SplitOff
) -> Rows:
    answered = [problem for problem in problems if problem.answers]
    training, held_out = split(answered, validation if has_eval_rows else wanted, seed)
    training += [problem for problem in problems if not problem.answers]
    if has_eval_rows:
        return Rows(training, held_out)
    verdict, validating = split(held_out, validation, seed)
    return Rows(training, validating, verdict)


def _sides(problems: Sequence[Problem], earlier: Rows) -> tuple[list[Problem], Rows]:
    """The rows that an earlier run leaves free, and those whose cluster it has put on a side."""
    exact = {row: part for part in reversed(PARTS) for row in getattr(earlier, part)}
    own = [exact.get(problem) for problem in problems]
    for part in PARTS:
        if None in own and (rows := getattr(earlier, part)):
            repeats = zip(own, overlapping(problems, rows), strict=True)
            own = [side or (part if is_repeat else None) for side, is_repeat in repeats]
    sides = defaultdict(set)
    for problem, side in zip(problems, own, strict=True):
        sides[problem.cluster].add(side)
    free, kept = [], Rows()
    for problem, side in zip(problems, own, strict=True):
        first = next((part for part in PARTS if part in sides[problem.cluster]), None)
        if first is None:
            free.append(problem)
        elif first != "training" or side in (None, "training"):  # a held-out row that joins a trained one is left out
            getattr(kept, first).append(problem)
    return free, kept


def _fresh(eval_rows: Sequence[Problem], repeats: Sequence[bool]) -> list[Problem]:
    fresh = [row for row, is_repeat in zip(eval_rows, repeats, strict=True) if not is_repeat]
    if not fresh:
        raise UserError("Every row of --eval-data repeats a training row. Give other rows, or leave it out.")
    if len(fresh) < len(eval_rows):
        logger.warning("Leaving out %d rows of --eval-data that nearly repeat training rows.", sum(repeats))
    return fresh
