"""Accuracy on the held-out rows: the validation rows choose the adapter, and the others give the verdict."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from rlpr_lite.commands.common.measure import Grade, OnProgress, accuracy_on, measure
from rlpr_lite.commands.common.prepare import Prepared
from rlpr_lite.config import METHOD_NAMES
from rlpr_lite.evaluation.compare import ENOUGH_CLUSTERS, Comparison, compare
from rlpr_lite.evaluation.results import Result
from rlpr_lite.evaluation.statistics import confidence_at
from rlpr_lite.evaluation.ungraded import compare_ungraded
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Problem
from rlpr_lite.runs.holdout import Rows

# Responses for evaluation, as shares of those sampled in training. One that is trained on costs about three times
# as much as one that is only graded, so with the prompts' trial these come to about a fifth of a run.
VALIDATION_SHARE, VERDICT_SHARE = 0.15, 0.5
FEWEST_VERDICT_ROWS = 60


@dataclass(frozen=True)
class Verdict:
    line: str
    record: dict[str, Any]  # for verdict.json
    remarks: list[str]
    comparison: Comparison | None = None
    results: tuple[tuple[str, list[Result]], ...] = ()  # by the name of their eval file


@dataclass(frozen=True)
class HeldOut:
    rows: Rows
    policy: Policy
    method: str
    trained: Prepared  # with the training prompt
    before: Prepared  # with the starting model's best prompt
    grade: Grade
    can_grade: bool
    on_progress: OnProgress | None

    @property
    def validation_rows(self) -> int:
        return len(self.rows.validation) * self.can_grade

    def is_due(self, responses_since: int) -> bool:
        return 0 < self.validation_rows <= VALIDATION_SHARE * responses_since

    def validation_accuracy(self) -> float:
        return accuracy_on(self.rows.validation, self.trained, self.policy, self.grade)

    def verdict(self, responses: int, look: int) -> Verdict:
        """Of the present weights against the starting model, each decoded as it would be used.

        `look` counts the verdicts that the run has had: each is another chance to be lucky.
        """
        rows, prompt = self._sized(responses), self.before.template.style.name
        if not rows:
            return Verdict("no held-out rows, so whether the model improved is unknown", {}, [])
        before, after = self._results(rows, "base", self.before), self._results(rows, "trained", self.trained)
        results = [("base", before), ("trained", after)]
        confidence, start = confidence_at(look), "starting" if self.trained.source.adapter else "untrained"
        if not self.can_grade:
            record = compare_ungraded(before, after, confidence)
            return Verdict(record["verdict"], record, [], None, tuple(results))
        comparison = compare(before, after, confidence)
        if comparison.outcome == "better" and self.before.template.style != self.trained.template.style:
            # A few rows chose the best prompt. If they chose badly, that is no gain from training.
            own = compare(self._results(rows, "base", self.trained), after, confidence)
            if own.difference.low <= 0:
                comparison = replace(comparison, rival=f"the {start} model with our prompt ({own.base.accuracy:.0%})")
        record = comparison.as_dict() | {
            "prompt_before": prompt,
            "temperature": self.trained.template.style.temperature,
        }
        remarks = list(_remarks(comparison, prompt))
        if (samples := self.trained.settings.samples or 1) > 1:
            sides = ("base", self.before), ("trained", self.trained)
            results += [(f"{side}-sampled", self._results(rows, side, asked, samples)) for side, asked in sides]
            sampled = compare(results[2][1], results[3][1], confidence)
            record["sampled"] = sampled.as_dict()
            remarks.append(f"With {samples} samples at temperature {self.trained.settings.temperature}: {sampled}.")
        line = "held-out " + comparison.verdict_with(
            f", {METHOD_NAMES[self.method]} against the {start} model's best prompt ({prompt})"
        )
        return Verdict(line, record, remarks, comparison, tuple(results))

    def _sized(self, responses: int) -> list[Problem]:
        """All the rows that the user asked for, or else as many whole clusters as the run's length has earned."""
        rows, settings = self.rows.verdict, self.trained.settings
        if settings.holdout is not None or settings.eval_data is not None:
            return rows
        wanted = max(VERDICT_SHARE * responses / 2, FEWEST_VERDICT_ROWS)
        taken: list[Problem] = []
        clusters: dict[int | None, list[Problem]] = {}
        for row in rows:
            clusters.setdefault(row.cluster, []).append(row)
        for count, members in enumerate(clusters.values()):
            if len(taken) >= wanted and count >= ENOUGH_CLUSTERS:
                break
            taken += members
        return taken

    def _results(self, rows: Sequence[Problem], side: str, asked: Prepared, samples: int = 1) -> list[Result]:
        problems = {str(number): problem for number, problem in enumerate(rows, 1)}
        sampler, label = asked.sampler(self.policy, samples == 1), {"model": side} | asked.conditions(samples == 1)
        label["best_before"] = self.before.template.style.name
        results = []
        with self.policy.as_started() if side == "base" else nullcontext():
            for result in measure(sampler, self.grade, problems, samples, label, score=not self.can_grade):
                results.append(result)
                if self.on_progress is not None:
                    self.on_progress(f"Evaluating the {side} model", len(results), len(rows))
        return results


def _remarks(comparison: Comparison, prompt: str) -> Iterator[str]:
    if comparison.outcome == "worse":
        yield (
            f"The model does better as it was, with the {prompt} prompt, so that is what adapter/ gives. "
            "The trained one is last-adapter/."
        )
    elif comparison.outcome == "too few rows to tell":
        rows, groups = comparison.base.problems, comparison.clusters
        yield f"The {rows} rows are {groups} independent groups. For more, raise --holdout or add --eval-data."
    elif comparison.outcome != "better":
        yield "Training has not been shown to help. Try a larger model, or more --minutes if accuracy was rising."
