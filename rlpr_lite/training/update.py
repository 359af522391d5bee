"""Kept groups → gradient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from rlpr_lite import grpo
from rlpr_lite.config import Settings
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Group, Span


@dataclass(frozen=True)
class Measures:
    """Means over an update's sampled tokens."""

    loss: float
    entropy: float
    clipped: float  # the share whose ratio is outside the clip range
    gap: float  # |trainer's log-probability − sampler's|


def accumulate_gradient(
    policy: Policy,
    groups: Sequence[Group],
    settings: Settings,
    on_policy: bool,
    scale: Callable[[Tensor], Tensor],
) -> Measures:
    """The loss is a mean over all sampled tokens of the groups, however the engine cuts them up."""
    spans, rows = [], []  # a row a target: sampled or not, its log-probability then, advantage, taught weight
    for group in groups:
        for rollout, score in zip(group.rollouts, group.scores, strict=True):
            if score.advantage or settings.entropy_bonus:
                spans.append(Span(rollout.prompt, rollout.completion.tokens))
                rows += [(1.0, log_prob, score.advantage, 0.0) for log_prob in rollout.completion.log_probs]
        for span, weights in taught_spans(group, settings):
            spans.append(span)
            rows += [(0.0, 0.0, 0.0, weight) for weight in weights]
    count = sum(len(rollout.completion.tokens) for group in groups for rollout in group.rollouts)
    table = torch.tensor(rows, device=policy.device)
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

    if spans:
        policy.engine.backward(spans, loss, settings.temperature)
    total, *totals, seen = sums.tolist()
    return Measures(total, *(value / max(seen, 1) for value in totals))


def taught_spans(group: Group, settings: Settings) -> Iterator[tuple[Span, list[float]]]:
    """Tokens that we inserted, with their weights in a supervised term. They never get an advantage."""
    if not (settings.closing_weight or settings.reference_weight):
        return
    best = [(rollout, rollout.best_reference) for rollout in group.rollouts if rollout.best_reference]
    total = sum(prod(reference.probabilities) for _, reference in best) or 1.0
    for rollout, reference in best:
        splice = reference.splice
        # Reasoning is trusted as far as it explains the reference, so wrong reasoning is not taught to end rightly.
        trust = len(best) * prod(reference.probabilities) / total
        # A response that was cut off did not choose to end there.
        opening = settings.closing_weight * (rollout.tagged or not rollout.cut_off)
        weights = [opening] * len(splice.opening)
        weights += [settings.reference_weight * trust] * len(splice.reference)
        weights += [settings.closing_weight] * len(splice.ending)
        yield Span(splice.context, splice.opening + splice.reference + splice.ending), weights
