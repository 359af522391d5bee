"""Signs in a run's metrics that it is going wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rlpr_lite.config import Limits
from rlpr_lite.recipe import Recipe

WINDOW = 5  # steps averaged at the start, and at the present
IDLE_STEPS = 10


@dataclass(frozen=True)
class Alert:
    name: str
    message: str
    stop: bool = False  # going on would be waste


def alerts(
    history: Sequence[Mapping[str, Any]], accuracies: Mapping[int, float], limits: Limits, recipe: Recipe
) -> Iterator[Alert]:
    def mean(lines: Sequence[Mapping[str, Any]], name: str) -> float:
        return fmean([line[name] for line in lines if line[name] is not None] or [float("nan")])

    if not history[-1]["groups"]:  # fine-tuning has no responses to watch, and its best checkpoint is kept
        return
    first, last = history[:WINDOW], history[-WINDOW:]
    if mean(last, "cut_off") >= 0.8:
        yield Alert(
            "cut off",
            f"{mean(last, 'cut_off'):.0%} of responses are cut off at {limits.max_new_tokens} tokens. "
            "If the model needs more to reach an answer, raise --max-new-tokens.",
        )
    still_teaching = any(line.get("replayed") for line in last) and mean(last, "r") < 0.98
    if (
        len(history) >= IDLE_STEPS
        and not still_teaching
        and not any(line["spread"] > 1e-6 for line in history[-IDLE_STEPS:])
    ):
        zero = all(line["reward"] == 0 for line in history[-IDLE_STEPS:])
        cause = "every reward has been 0" if zero else "the responses to a question have all scored the same"
        if not zero and mean(last, "r") < recipe.min_r:
            zero, cause = True, "no response has come near its reference"
        remedy = "Try a larger model or more --max-new-tokens" if limits.close else "Try --close"
        remedy = remedy if zero else "The questions may be too easy by now, or --temperature too low"
        yield Alert("idle", f"For {IDLE_STEPS} steps {cause}, so there is nothing to learn from. {remedy}.", stop=True)
    if len(history) < 2 * WINDOW:
        return
    if mean(last, "length") < min(mean(first, "length") / 4, 20):
        yield Alert(
            "short",
            f"Reasoning has collapsed from {mean(first, 'length'):.0f} tokens to {mean(last, 'length'):.0f}: "
            "the model now answers at once. If these questions need reasoning, start again with a lower --lr. "
            "If not, --recipe sft is faster.",
        )
    if mean(last, "entropy") < mean(first, "entropy") / 10:
        yield Alert(
            "entropy",
            f"Entropy has fallen from {mean(first, 'entropy'):.2f} to {mean(last, 'entropy'):.2f}: the model has "
            "nearly stopped trying other responses. If accuracy is still low, raise --temperature or lower --lr.",
        )
    start, *later = list(accuracies.values()) or [0.0]
    if len(later) >= 2 and max(later) <= start and mean(last, "reward") > mean(first, "reward"):
        yield Alert(
            "hollow",
            f"Reward has risen, but in {len(later)} evaluations held-out accuracy has not passed the {start:.0%} at "
            "which it began. The model is learning the answers' form, not how to find them. Try a larger model.",
            stop=len(later) >= 4 and limits.steps is None and limits.minutes is None,  # the evidence is thin
        )
