"""Two evaluations of the same problems, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.labels import commonest_answer_hits
from rlpr_lite.evaluation.results import Result, Summary, read_results, refuse_repeated_ids, summarise
from rlpr_lite.evaluation.statistics import (
    CONFIDENCE,
    Estimate,
    Support,
    count_clusters,
    paired_difference,
    support_dynamics,
)
from rlpr_lite.evaluation.ungraded import REMEDY

Source = str | Path | Sequence[Result]

SHARED_SETTINGS = ("temperature", "judge", "grader", "entailment")  # each model may have its own prompt and budget
ENOUGH_CLUSTERS = 30  # with fewer, an interval that spans zero says little about the models


@dataclass(frozen=True)
class Comparison:
    base: Summary  # both summaries cover the problems that are graded on both sides
    trained: Summary
    difference: Estimate  # trained less base
    support: Support
    gained: tuple[Result, ...]  # solved by the trained model only
    lost: tuple[Result, ...]  # solved by the base only
    ungraded: int  # samples, both sides together
    undecided: int  # problems left out of `support`: a failed judgement hides whether they were solved
    clusters: int  # the independent observations among the problems
    confidence: float  # of `difference`
    rival: str | None  # something short of training, if it would do as well
    unequal: str | None = None  # what the base model was not given

    @property
    def outcome(self) -> str:
        if self.difference.low > 0:
            if self.rival:
                return f"no better than {self.rival}"
            return (
                f"better, but the base lacked {self.unequal}; evaluate it with --before" if self.unequal else "better"
            )
        if self.difference.high < 0:
            return "worse"
        return "no detectable change" if self.clusters >= ENOUGH_CLUSTERS else "too few rows to tell"

    @property
    def verdict(self) -> str:
        return self.verdict_with("")

    def verdict_with(self, note: str) -> str:
        """The outcome comes last, unless it is "better"."""
        change, low, high = map(_points, self.difference)
        line = (
            f"accuracy {self.base.accuracy:.0%} → {self.trained.accuracy:.0%} "
            f"({change}, {100 * self.confidence:.4g}% CI {low} to {high}); "
            f"{len(self.gained)} gained, {len(self.lost)} lost"
        )
        if self.ungraded:
            line += f"; {self.ungraded} ungraded"
        return line + note + ("" if self.outcome == "better" else f": {self.outcome}")

    def __repr__(self) -> str:
        return self.verdict

    def as_dict(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "verdict": self.verdict,
            "problems": self.base.problems,
            "clusters": self.clusters,
            "samples": self.base.samples,
            "base": _scores(self.base),
            "trained": _scores(self.trained),
            "difference": self.difference.value,
            "confidence": self.confidence,
            "low": self.difference.low,
            "high": self.difference.high,
            **asdict(self.support),
            **{rate: getattr(self.support, rate) for rate in ("srr", "ndr", "sds", "nscr")},
            "gained": [{"id": result.id, "question": result.question} for result in self.gained],
            "lost": [{"id": result.id, "question": result.question} for result in self.lost],
            "ungraded": self.ungraded,
            "undecided": self.undecided,
        }


def _scores(summary: Summary) -> dict[str, Any]:
    return {name: getattr(summary, name) for name in ("accuracy", "low", "high", "pass_at_k")}


def _points(share: float) -> str:
    # A bound near zero decides the outcome, so it keeps a decimal.
    return f"{100 * share:+.1f}" if 0 < abs(share) < 0.01 else f"{100 * share:+.0f}"


def compare(base: Source, trained: Source, confidence: float = CONFIDENCE) -> Comparison:
    """Compare two eval files, or two lists of results. Problems are paired by id."""
    pairs = _pair(_by_id(base, "The base evaluation"), _by_id(trained, "The trained evaluation"))
    graded = [(old, new) for old, new in pairs if old.graded and new.graded]
    if not graded and all(old.r is not None for old, _ in pairs):
        raise UserError(f"There is no accuracy to compare. {REMEDY}")
    if not graded:
        raise UserError("No problem is graded on both sides. Check the judge, and evaluate again.")
    decided = [pair for pair in graded if all(side.right or not side.ungraded for side in pair)]
    before, after = zip(*graded, strict=True)
    clusters = [result.cluster for result in before]
    old_shares, new_shares = ([result.right / result.graded for result in side] for side in (before, after))
    guesses = commonest_answer_hits([result.answers for result in after])
    # Unless the base already did better than a constant answer, the trained model must.
    may_guess = sum(guesses) > max(sum(old_shares), 1)
    only_guesses = may_guess and paired_difference(guesses, new_shares, clusters, confidence).low <= 0
    return Comparison(
        base=summarise(before),
        trained=summarise(after),
        difference=paired_difference(old_shares, new_shares, clusters, confidence),
        support=support_dynamics((old.right > 0, new.right > 0) for old, new in decided),
        gained=tuple(new for old, new in decided if new.right and not old.right),
        lost=tuple(new for old, new in decided if old.right and not new.right),
        ungraded=sum(old.ungraded + new.ungraded for old, new in pairs),
        undecided=len(pairs) - len(decided),
        clusters=count_clusters(clusters),
        confidence=confidence,
        rival="the commonest answer" if only_guesses else None,
        unequal=_unequal(before[0].settings, after[0].settings),
    )


def _unequal(base: Mapping[str, Any], trained: Mapping[str, Any]) -> str | None:
    if "template" not in base:  # another harness's file
        return None
    if trained.get("instruction") and base.get("instruction") != trained["instruction"]:
        return "the instruction"
    has_examples = "examples" in (trained.get("template"), trained.get("best_before"))
    return "the examples" if has_examples and base["template"] != "examples" and not base.get("best_before") else None


def _by_id(source: Source, name: str) -> dict[str, Result]:
    results = read_results(source, samples=False) if isinstance(source, str | Path) else source
    refuse_repeated_ids(results, name)
    return {result.id: result for result in results}


def _pair(base: dict[str, Result], trained: dict[str, Result]) -> list[tuple[Result, Result]]:
    # The evaluation of a run leaves out its training rows, so the other's are left out here.
    for side, other in ((base, trained), (trained, base)):
        left_out = max((result.settings.get("left_out") or 0 for result in side.values()), default=0)
        if len(extra := other.keys() - side.keys()) <= left_out:
            for name in extra:
                del other[name]
    strays = {
        "base": [name for name in base if name not in trained],
        "trained": [name for name in trained if name not in base],
    }
    if how := [f"{len(ids)} only in {side} (such as id {ids[0]!r})" for side, ids in strays.items() if ids]:
        raise UserError(f"The problems differ: {', '.join(how)}. Evaluate both models on the same data.")
    for name, old in base.items():
        _refuse_unlike(old, trained[name])
    return [_completed(old, trained[name]) for name, old in base.items()]


def _completed(old: Result, new: Result) -> tuple[Result, Result]:
    """Either file may lack what the other has."""
    cluster = new.cluster if old.cluster is None else old.cluster
    known = {"question": new.question or old.question, "answers": new.answers or old.answers}
    return replace(old, cluster=cluster), replace(new, cluster=cluster, **cast(Any, known))


def _refuse_unlike(old: Result, new: Result) -> None:
    as_used = old.settings.get("as_used") and new.settings.get("as_used")  # each side of a verdict has its own
    aspects: list[tuple[str, Any, Any, str]] = []
    if old.question and new.question:
        aspects.append(("question", old.question, new.question, "data"))
    if old.answers and new.answers:
        aspects.append(("reference answer", sorted(old.answers), sorted(new.answers), "data"))
    aspects.append(("number of samples", len(old.correct), len(new.correct), "--samples"))
    aspects += [
        (f"setting {key}", old.settings[key], new.settings[key], key)
        for key in SHARED_SETTINGS
        if key in old.settings and key in new.settings and not (key == "temperature" and as_used)
    ]
    for aspect, before, after, remedy in aspects:
        if before != after:
            raise UserError(
                f"The {aspect} differs at id {old.id!r}: {before!r:.60} in base, {after!r:.60} in trained. "
                f"Evaluate both models with the same {remedy}."
            )
