"""Rows that are not trained on: the validation rows choose the adapter, and others give the verdict."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.split import overlapping, split_off
from rlpr_lite.records import Problem

logger = logging.getLogger("rlpr_lite")

MOST_HELD_OUT, MOST_VALIDATION, LEAST_VALIDATION = 200, 60, 15


@dataclass(frozen=True)
class Rows:
    training: list[Problem]
    validation: list[Problem]
    verdict: list[Problem]


def divide(problems: Sequence[Problem], eval_rows: Sequence[Problem] | None, holdout: int | None, seed: int) -> Rows:
    if holdout is not None and holdout >= len(problems):
        raise UserError(f"--holdout {holdout} leaves none of the {len(problems)} rows to train on. Lower it.")
    wanted = min(len(problems) // 4, MOST_HELD_OUT) if holdout is None else holdout
    validation = min(wanted // 4 if eval_rows is None or holdout is None else wanted, MOST_VALIDATION)
    validation *= validation >= LEAST_VALIDATION  # fewer would choose by luck
    answered = [problem for problem in problems if problem.answers]
    training, held_out = split_off(answered, wanted if eval_rows is None else validation, seed)
    training += [problem for problem in problems if not problem.answers]
    if eval_rows is None:
        held_out, chosen = split_off(held_out, validation, seed)
        return Rows(training, chosen, held_out)
    fresh = [row for row, seen in zip(eval_rows, overlapping(eval_rows, problems), strict=True) if not seen]
    if not fresh:
        raise UserError("Every row of --eval-data repeats a training row. Give other rows, or leave it out.")
    if len(fresh) < len(eval_rows):
        logger.warning(
            "Leaving out %d rows of --eval-data that nearly repeat training rows.",
            len(eval_rows) - len(fresh),
        )
    return Rows(training, held_out, fresh)
