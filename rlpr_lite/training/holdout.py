"""Rows that are not trained on: some choose the adapter, and others give the verdict."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rlpr_lite.config import Settings
from rlpr_lite.errors import UserError
from rlpr_lite.evaluating import OnProgress, describe, evaluate
from rlpr_lite.evaluation.advice import commonest_share
from rlpr_lite.evaluation.compare import Comparison
from rlpr_lite.evaluation.results import Result, summarise
from rlpr_lite.evaluation.split import overlapping, split_off
from rlpr_lite.grading import Grader
from rlpr_lite.records import Problem
from rlpr_lite.rollout import Sampler

logger = logging.getLogger("rlpr_lite")

MOST_HELD_OUT, MOST_CHOOSING, LEAST_CHOOSING = 200, 60, 15
CHOOSING_SAMPLES, MOST_VERDICT_SAMPLES = 2, 8
# Samples for evaluation, as shares of the responses sampled in training. One that is trained on costs
# about three times as much as one that is only graded, so these come to about a fifth of a run at most.
CHOOSING_SHARE, VERDICT_SHARE = 0.15, 0.25


@dataclass(frozen=True)
class Rows:
    training: list[Problem]
    choosing: list[Problem]
    verdict: list[Problem]


def divide(problems: Sequence[Problem], eval_rows: Sequence[Problem] | None, settings: Settings) -> Rows:
    if settings.holdout is not None and settings.holdout >= len(problems):
        raise UserError(f"--holdout {settings.holdout} leaves none of the {len(problems)} rows to train on. Lower it.")
    wanted = min(len(problems) // 4, MOST_HELD_OUT) if settings.holdout is None else settings.holdout
    choosing = min(wanted // 4 if eval_rows is None or settings.holdout is None else wanted, MOST_CHOOSING)
    choosing *= choosing >= LEAST_CHOOSING  # fewer would choose by luck
    answered = [problem for problem in problems if problem.answers]
    training, held_out = split_off(answered, wanted if eval_rows is None else choosing, settings.seed)
    training += [problem for problem in problems if not problem.answers]
    if eval_rows is None:
        held_out, chosen = split_off(held_out, choosing, settings.seed)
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


class Examiner:
    def __init__(self, sampler: Sampler, grader: Grader, rows: Rows, on_progress: OnProgress | None) -> None:
        self._sampler, self._grader, self.rows, self._on_progress = sampler, grader, rows, on_progress

    def is_due(self, prompts_since: int) -> bool:
        earned = CHOOSING_SHARE * prompts_since * self._sampler.settings.group_size
        return 0 < len(self.rows.choosing) * CHOOSING_SAMPLES <= earned

    def accuracy(self) -> float:
        """Of the present weights, on the rows that choose the adapter."""
        results = self._results(self.rows.choosing, CHOOSING_SAMPLES, "checkpoint")
        return summarise(results).accuracy if any(result.graded for result in results) else 0.0

    def verdict(self, prompts: int) -> tuple[list[Result], list[Result]]:
        """Of the starting model and of the present weights, on rows that have decided nothing."""
        settings, rows = self._sampler.settings, self.rows.verdict
        earned = int(VERDICT_SHARE * prompts * settings.group_size / (2 * len(rows)))
        samples = settings.samples or min(max(earned, 1), MOST_VERDICT_SAMPLES)
        with self._sampler.policy.as_started():
            before = self._results(rows, samples, "base")
        return before, self._results(rows, samples, "trained")

    def remarks(self, comparison: Comparison) -> Iterator[str]:
        """What the verdict's line leaves unsaid."""
        if comparison.outcome == "no detectable change":
            yield "Training has not been shown to help. Try a larger model, or more --minutes if accuracy was rising."
        guessing = commonest_share(self.rows.verdict)
        if comparison.outcome == "better" and comparison.trained.low <= guessing:
            yield (
                f"Always giving the commonest answer would score {guessing:.0%}, so the model may only have learnt "
                "what answers look like."
            )

    def _results(self, rows: Sequence[Problem], samples: int, model: str) -> list[Result]:
        problems: Mapping[str, Problem] = {str(number): problem for number, problem in enumerate(rows, 1)}
        results = []
        for result in evaluate(self._sampler, self._grader, problems, samples, describe(model, self._sampler.settings)):
            results.append(result)
            if self._on_progress is not None:
                self._on_progress(f"Evaluating the {model} model", len(results), len(rows))
        return results
