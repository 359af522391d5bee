"""Advantages, filter and loss: pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import torch
from torch import Tensor

from rlpr_lite.records import Group, Rollout, Score

EPSILON = 1e-6
CLIP_LOW, CLIP_HIGH = 0.8, 1.27
MAX_IMPORTANCE = 2.0
SPREAD_DECAY = 0.99


def advantages(rewards: Sequence[float]) -> list[float]:
    mean, spread = fmean(rewards), stdev(rewards)
    return [0.0 if spread < EPSILON else (reward - mean) / (spread + EPSILON) for reward in rewards]


def scored_group(rollouts: Sequence[Rollout], weighted: Sequence[tuple[float, Sequence[float | None]]]) -> Group:
    """Each reward is normalised within the group, and then they are summed by weight."""
    totals, summed = [0.0] * len(rollouts), [0.0] * len(rollouts)
    for weight, rewards in weighted:
        known = {index: float(reward) for index, reward in enumerate(rewards) if reward is not None}
        usual = fmean(known.values()) if known else 0.0
        totals = [total + weight * known.get(index, usual) for index, total in enumerate(totals)]
        if len(known) > 1:
            for index, advantage in zip(known, advantages(list(known.values())), strict=True):
                summed[index] += weight * advantage
    return Group(tuple(rollouts), tuple(map(Score, totals, summed)), stdev(totals))


@dataclass(frozen=True)
class UsualSpread:
    """An exponential moving average, divided by its weight so far, so that it is sound from its first step."""

    total: float = 0.0
    weight: float = 0.0

    @property
    def value(self) -> float:
        return self.total / self.weight if self.weight else 0.0

    def after(self, groups: Sequence[Group]) -> "UsualSpread":
        spread = fmean(group.spread for group in groups)
        return UsualSpread(SPREAD_DECAY * self.total + spread, SPREAD_DECAY * self.weight + 1)


def informative(groups: Sequence[Group], threshold: float) -> list[Group]:
    return [group for group in groups if group.spread >= max(threshold, EPSILON)]


def clipped_loss(log_probs: Tensor, sampled_log_probs: Tensor, advantage: Tensor, on_policy: bool) -> Tensor:
    """A loss for each token.

    Until the weights move, ρ is 1, and any gap to the sampler is rounding: a truncated importance
    weight corrects for it. After that, ρ is taken against the sampler itself, which covers both.
    """
    old = log_probs.detach() if on_policy else sampled_log_probs
    importance = (old - sampled_log_probs).exp().clamp_max(MAX_IMPORTANCE)
    ratio = (log_probs - old).exp()
    return importance * torch.maximum(-advantage * ratio, -advantage * ratio.clamp(CLIP_LOW, CLIP_HIGH))
