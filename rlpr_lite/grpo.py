"""Examples → loss → gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlpr_lite.model.policy import Policy
from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Batch, Example


@dataclass(frozen=True)
class LossStatistics:
    """All but the loss are means over a batch's sampled tokens, if it has any."""

    loss: float
    entropy: float | None
    clipped: float | None  # the share whose ratio is outside the clip range
    gap: float | None  # |trainer's log-probability − sampler's|


def clipped_loss(recipe: Recipe, log_probs: Tensor, sampled: Tensor, advantage: Tensor, on_policy: bool) -> Tensor:
    """A loss for each token. `sampled` has the sampler's log-probabilities.

    Until the weights move, ρ is 1, and any gap to the sampler is rounding: a truncated importance
    weight corrects for it. After that, ρ is taken against the sampler itself, which covers both.
    """
    old = log_probs.detach() if on_policy else sampled
    importance = (old - sampled).exp().clamp_max(recipe.max_importance)
    ratio = (log_probs - old).exp()
    return importance * torch.maximum(-advantage * ratio, -advantage * ratio.clamp(recipe.clip_low, recipe.clip_high))


def backward(recipe: Recipe, policy: Policy, batch: Batch, scale: float = 1.0) -> LossStatistics:
    """Set the adapter's gradient to that of `scale` × loss: a mean over the batch, however the policy cuts it up."""
    if not batch.examples:
        return LossStatistics(0.0, None, None, None)
    examples = sorted(batch.examples, key=lambda example: example.span.inputs)  # neighbours share prefixes
    table = torch.tensor([row for example in examples for row in _rows(example)], device=policy.device)

    def loss_and_sums(targets: Tensor, log_probs: Tensor, entropies: Tensor) -> tuple[Tensor, Tensor]:
        is_sampled, sampled, advantage, weight = table[targets].unbind(1)
        clipped = clipped_loss(recipe, log_probs, sampled, advantage, batch.on_policy)
        loss = (is_sampled * (clipped - recipe.entropy_bonus * entropies) - weight * log_probs).sum() / batch.tokens
        with torch.no_grad():
            ratio = (log_probs - sampled).exp()
            outside = ((ratio < recipe.clip_low) | (ratio > recipe.clip_high)) & (not batch.on_policy)
            measured = entropies, outside, (log_probs - sampled).abs(), 1
            sums = torch.stack([loss, *((is_sampled * values).sum() for values in measured)])
        return loss * scale, sums

    loss, *sums, seen = policy.backward([example.span for example in examples], loss_and_sums, recipe.temperature)
    return LossStatistics(loss, *(value / seen if seen else None for value in sums))


def _rows(example: Example) -> list[tuple[float, float, float, float]]:
    """For each token: whether it was sampled, its log-probability then, its advantage, and its supervised weight."""
    sampled = example.sampled_log_probs or (0.0,) * len(example.weights)
    tokens = zip(sampled, example.advantages, example.weights, strict=True)
    return [(float(bool(example.sampled_log_probs)), *token) for token in tokens]
