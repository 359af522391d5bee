"""Kept groups → gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlpr_lite import grpo
from rlpr_lite.config import Settings
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Group, Span
from rlpr_lite.team import ALONE, Team
from rlpr_lite.training.teaching import Lesson


@dataclass(frozen=True)
class Measures:
    """Means over an update's sampled tokens, if it has any."""

    loss: float
    entropy: float | None
    clipped: float | None  # the share whose ratio is outside the clip range
    gap: float | None  # |trainer's log-probability − sampler's|


def accumulate_gradient(
    policy: Policy,
    groups: Sequence[Group],
    lessons: Sequence[Lesson],
    settings: Settings,
    on_policy: bool,
    scale: Callable[[Tensor], Tensor],
    team: Team = ALONE,
    unreplaced: Sequence[Group] = (),
) -> Measures:
    """The loss is a mean over all sampled tokens of the groups, however the team and the engine cut them up.

    Groups that were dropped and `unreplaced` count as zeros, or a lone group would move the weights most.
    """
    parts = []  # a span, and for each target: sampled or not, its log-probability then, advantage, taught weight
    for group in groups:
        for rollout, score in zip(group.rollouts, group.scores, strict=True):
            if score.advantage or settings.entropy_bonus:
                rows = [(1.0, log_prob, score.advantage, 0.0) for log_prob in rollout.completion.log_probs]
                parts.append((Span(rollout.prompt, rollout.completion.tokens), rows))
    parts += [(span, [(0.0, 0.0, 0.0, weight) for weight in weights]) for span, weights in lessons]
    count = sum(len(rollout.completion.tokens) for group in (*groups, *unreplaced) for rollout in group.rollouts)
    own = team.share(sorted(parts, key=lambda part: part[0].inputs))
    table = torch.tensor([row for _, rows in own for row in rows], device=policy.device)
    sums = torch.zeros(5, device=policy.device)

    def loss(targets: Tensor, log_probs: Tensor, entropies: Tensor) -> Tensor:
        sampled, then, advantage, taught = table[targets].unbind(1)
        clipped = grpo.clipped_loss(log_probs, then, advantage, on_policy)
        total = (sampled * (clipped - settings.entropy_bonus * entropies) - taught * log_probs).sum() / count
        with torch.no_grad():
            ratio = (log_probs - then).exp()
            outside = ((ratio < grpo.CLIP_LOW) | (ratio > grpo.CLIP_HIGH)) & (not on_policy)
            measured = entropies, outside, (log_probs - then).abs(), 1
            sums.add_(torch.stack([total, *((sampled * values).sum() for values in measured)]))
        return scale(total)

    def backward() -> Tensor:
        """From zero, as a try that ran out of memory leaves part of its gradient. One buffer makes one message."""
        sums.zero_()
        policy.model.zero_grad()
        sizes = [weight.numel() for weight in policy.weights.values()]
        gradient = torch.zeros(sum(sizes), device=policy.device)
        for weight, part in zip(policy.weights.values(), gradient.split(sizes), strict=True):
            weight.grad = part.view_as(weight)
        if own:
            policy.engine.backward([span for span, _ in own], loss, settings.temperature)
        return gradient

    if parts:
        with team.failing_together():
            gradient = policy.engine.retrying(backward)
        team.add_up(gradient)
        team.add_up(sums)
    total, *totals, seen = sums.tolist()
    return Measures(total, *(value / seen if seen else None for value in totals))
