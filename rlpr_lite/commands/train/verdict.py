"""Accuracy on the held-out rows: the validation rows choose the adapter, and the others give the verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlpr_lite.commands.common.measure import Grade, OnProgress, measure
from rlpr_lite.evaluation.compare import Comparison
from rlpr_lite.evaluation.labels import commonest_share
from rlpr_lite.evaluation.results import Result, summarise
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Problem
from rlpr_lite.rollout import Sampler
from rlpr_lite.runs.holdout import Rows

VALIDATION_SAMPLES, MOST_VERDICT_SAMPLES = 2, 8
# Samples for evaluation, as shares of the responses sampled in training. One that is trained on costs
# about three times as much as one that is only graded, so these come to about a fifth of a run at most.
VALIDATION_SHARE, VERDICT_SHARE = 0.15, 0.25


@dataclass(frozen=True)
class HeldOut:
    rows: Rows
    policy: Policy
    sampler: Sampler
    grade: Grade
    conditions: Mapping[str, Any]
    on_progress: OnProgress | None

    def is_due(self, responses_since: int) -> bool:
        return 0 < len(self.rows.validation) * VALIDATION_SAMPLES <= VALIDATION_SHARE * responses_since

    def validation_accuracy(self) -> float:
        results = self._results(self.rows.validation, VALIDATION_SAMPLES, "checkpoint")
        return summarise(results).accuracy if any(result.graded for result in results) else 0.0

    def verdict(self, responses: int, samples: int | None) -> tuple[list[Result], list[Result]]:
        """Of the starting model and of the present weights, on rows that have decided nothing."""
        rows = self.rows.verdict
        samples = samples or min(max(int(VERDICT_SHARE * responses / (2 * len(rows))), 1), MOST_VERDICT_SAMPLES)
        with self.policy.as_started():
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
        for result in measure(self.sampler, self.grade, problems, samples, {"model": model, **self.conditions}):
            results.append(result)
            if self.on_progress is not None:
                self.on_progress(f"Evaluating the {model} model", len(results), len(rows))
        return results
