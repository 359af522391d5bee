"""Where no answer can be graded, what can still be said: how likely the model finds the references."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rlpr_lite.evaluation.results import Result
from rlpr_lite.evaluation.statistics import paired_difference

OUTCOME = "cannot be graded"
REMEDY = "The references are sentences, which the rules cannot grade. For an accuracy, add --judge MODEL."


@dataclass(frozen=True)
class Ungraded:
    """Stands in for a Summary."""

    problems: int
    samples: int
    reference_probability: float  # r, for each word
    mean_tokens: float
    cut_off: float
    accuracy: None = None
    outcome: str = OUTCOME

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Ungraded":
        samples = [sample for result in results for sample in result.samples]
        tokens, cut_off = fmean(each.tokens for each in samples), fmean(each.cut_off for each in samples)
        return cls(len(results), len(results[0].samples), fmean(_r(results)), tokens, cut_off)

    def __str__(self) -> str:
        return f"{OUTCOME}; the references' probability is {self.reference_probability:.3f} a word"


def compare_ungraded(before: Sequence[Result], after: Sequence[Result], confidence: float) -> dict[str, Any]:
    old, new = fmean(_r(before)), fmean(_r(after))
    change = paired_difference(_r(before), _r(after), [result.cluster for result in before], confidence)
    interval = f"{100 * confidence:.4g}% CI {change.low:+.3f} to {change.high:+.3f}"
    figures = f"{old:.3f} → {new:.3f} a word ({change.value:+.3f}, {interval})"
    return {
        "outcome": OUTCOME,
        "verdict": f"{OUTCOME}; the held-out references' probability went {figures}",
        "problems": len(before),
        "base": {"accuracy": None, "reference_probability": old},
        "trained": {"accuracy": None, "reference_probability": new},
    }


def _r(results: Sequence[Result]) -> list[float]:
    return [result.r or 0.0 for result in results]
