"""How well each reward tells right responses from wrong ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rlpr_lite import rewards
from rlpr_lite.evaluation.statistics import roc_auc, spearman
from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Problem, Rollout

Labelled = tuple[Rollout, float | None, bool]  # with its mean token entropy, and whether it is correct


@dataclass(frozen=True)
class RewardQuality:
    """Each figure is taken within a question, as advantages are, and then averaged."""

    questions: int  # those with both right and wrong responses
    auc: dict[str, float | None]  # by kind of reward
    length_correlation: float | None  # Spearman's, of r
    entropy_correlation: float | None


def reward_quality(recipe: Recipe, rows: Sequence[Labelled]) -> RewardQuality:
    by_problem: dict[Problem, list[Labelled]] = defaultdict(list)
    for row in rows:
        by_problem[row[0].problem].append(row)
    areas: dict[str, list[float | None]] = defaultdict(list)
    by_length, by_entropy = [], []
    for group in by_problem.values():
        rollouts, entropies, labels = zip(*group, strict=True)
        for name, values in _kinds(recipe, rollouts).items():
            areas[name].append(roc_auc(values, labels))
        r = [rollout.r for rollout in rollouts]
        by_length.append(spearman(r, [len(rollout.completion.tokens) for rollout in rollouts]))
        by_entropy.append(spearman(r, [entropy or 0.0 for entropy in entropies]))
    mixed = sum(area is not None for area in areas["r"])
    return RewardQuality(mixed, {name: _mean(areas[name]) for name in areas}, _mean(by_length), _mean(by_entropy))


def _kinds(recipe: Recipe, group: Sequence[Rollout]) -> dict[str, Sequence[float]]:
    # A response with no marked answer is its own answer, for the rewards that need one.
    answered = [replace(rollout, answer=rollout.answer or rollout.text) for rollout in group]
    products = [replace(rollout, pooling="product") for rollout in group]
    return {
        "r": [rollout.r for rollout in group],
        "probability": [rewards.probability(recipe, rollout) for rollout in group],
        "product": [rollout.r for rollout in products],
        "likelihood": [rewards.probability(recipe, rollout) for rollout in products],
        "rule": rewards.rule(answered),
        "majority": rewards.majority(answered),
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
