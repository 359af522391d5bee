"""Scored groups → weighted examples: the advantages, the filter and the supervised terms. Pure, and free of torch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from rlpr_lite.records import Batch, Demonstration, Example, Group, Rewards, Rollout, Span


@dataclass(frozen=True)
class Recipe:
    """Every number of the algorithm. config.json saves it. Those with no default are settings: see config.py."""

    reward: str
    prompts_per_step: int
    group_size: int
    temperature: float
    lr: float
    warmup_steps: int
    decay_from_step: int
    updates_per_step: int
    entropy_bonus: float
    geometric: bool
    debias: bool
    min_r: float
    filter: bool
    filter_beta: float
    filter_from_step: int
    refills: int
    closing_weight: float
    reference_weight: float
    replays: int
    retries: int
    max_new_tokens: int

    format_weight: float = 0.1
    repeated_words: int = 10  # a run of so many words, `repeats` times, costs 1
    repeats: int = 6
    epsilon: float = 1e-6  # rewards that differ by less differ by rounding
    std_floor: float | None = 0.1  # is added to the std that divides an advantage; None for no division
    extremes_only: bool = True  # train on a group's best and worst response
    token_mean: bool = True  # or else the loss is divided by the most tokens that there could be
    std_decay: float = 0.99  # of the filter's moving average
    clip_low: float = 0.8
    clip_high: float = 1.27
    max_importance: float = 2.0
    max_gradient_norm: float = 1.0
    weight_decay: float = 0.01
    solved_r: float = 0.5  # a finished response with this r is a solution
    buffer_size: int = 64
    most_replays: int = 4  # of one solution
    easy_example_weight: float = 0.1  # is added to its difficulty when a solution is drawn as an example
    first_worked: int = 8  # worked solutions in the buffer at the start
    rows_per_update: int = 8  # in fine-tuning

    def rate(self, step: int) -> float:
        """It does not depend on the run's length, so a run can stop at any step, or go on."""
        warmup, decay = step / (self.warmup_steps + 1), math.sqrt((self.decay_from_step or step) / step)
        return self.lr * (min(warmup, 1) * min(decay, 1))


CONSTANTS: dict[str, dict[str, Any]] = {
    "paper": {"std_floor": 1e-6, "extremes_only": False},
    "dr-grpo": {"std_floor": None, "extremes_only": False, "token_mean": False, "clip_high": 1.2},
}


def advantages(recipe: Recipe, rewards: Sequence[float]) -> list[float]:
    mean, std = fmean(rewards), stdev(rewards)
    scale = 1.0 if recipe.std_floor is None else std + recipe.std_floor
    return [0.0 if std < recipe.epsilon else (reward - mean) / scale for reward in rewards]


def extremes(values: Sequence[float]) -> list[float]:
    """The best and the worst response, pushed apart equally. The others say little more, and cost as much."""
    push, kept = (max(values) - min(values)) / 2, [0.0] * len(values)
    kept[values.index(min(values))], kept[values.index(max(values))] = -push, push
    return kept


def scored_group(recipe: Recipe, rollouts: Sequence[Rollout], mix: Sequence[Rewards]) -> Group:
    """Each reward of a mix is normalised within the group, and then they are summed by weight.

    Only the ratio of the weights counts, and only for the advantages: the filter sees the largest std of any term.
    """
    totals, summed, stds = [0.0] * len(rollouts), [0.0] * len(rollouts), [0.0]
    # Far from the reference, r differs by noise, and what is left to rank is format and brevity.
    is_near = max((each.pooled.geometric for one in rollouts for each in one.references), default=0.0) >= recipe.min_r
    for weight, rewards, reads_reference in mix:
        share = weight / max(term.weight for term in mix)
        known = {index: float(reward) for index, reward in enumerate(rewards) if reward is not None}
        usual = fmean(known.values()) if known else 0.0
        totals = [total + share * known.get(index, usual) for index, total in enumerate(totals)]
        if len(known) > 1 and (is_near or not reads_reference):
            stds.append(stdev(known.values()))
            for index, advantage in zip(known, advantages(recipe, list(known.values())), strict=True):
                summed[index] += share * advantage
    return Group(tuple(rollouts), tuple(totals), tuple(extremes(summed) if recipe.extremes_only else summed), max(stds))


@dataclass(frozen=True)
class MovingAverage:
    """Exponential, and divided by its weight so far, so that it is sound from its first step."""

    total: float = 0.0
    weight: float = 0.0

    @property
    def value(self) -> float:
        return self.total / self.weight if self.weight else 0.0

    def after(self, values: Sequence[float], decay: float) -> "MovingAverage":
        return MovingAverage(decay * self.total + fmean(values), decay * self.weight + 1)


def filtered(recipe: Recipe, groups: Sequence[Group], usual_std: float, step: int) -> list[Group]:
    """The groups whose rewards differ enough to learn from."""
    threshold = recipe.filter_beta * usual_std if step >= recipe.filter_from_step else 0.0
    return [group for group in groups if not recipe.filter or group.reward_std >= max(threshold, recipe.epsilon)]


def examples(
    recipe: Recipe, sampled: Sequence[Group], kept: Sequence[Group], replayed: Sequence[Demonstration]
) -> Iterator[Batch]:
    """All that a step learns from, a batch for each update. Inserted tokens never get an advantage."""
    dropped = [group for group in sampled if group not in kept]
    count = min(recipe.updates_per_step, recipe.prompts_per_step, len(kept) + len(replayed) or 1)
    for number in range(count):
        groups, unreplaced = list(kept[number::count]), dropped[: recipe.prompts_per_step - len(kept)][number::count]
        batch = [example for group in groups for example in _reinforced(recipe, group)]
        batch += [example for group in groups + unreplaced for example in _closed(recipe, group)]
        batch += [
            supervised(each, 1.0, recipe.closing_weight, recipe.reference_weight) for each in replayed[number::count]
        ]
        if batch:
            # Dropped groups count as zeros in the mean, or a lone group would move the weights most.
            tokens = _tokens(recipe, groups + unreplaced) or sum(len(each.weights) for each in batch)
            yield Batch(batch, tokens, on_policy=number == 0)


def supervised(taught: Demonstration, reasoning: float, closing: float, reference: float) -> Example:
    splice = taught.splice
    weights = [reasoning] * len(taught.reasoning) + [closing] * len(splice.opening)
    weights += [reference] * len(splice.reference) + [closing] * len(splice.ending)
    skipped = 0 if reasoning else len(taught.reasoning)
    span = Span(taught.prompt + taught.response[:skipped], taught.response[skipped:])
    return Example(span, (0.0,) * len(span.targets), tuple(weights[skipped:]))


def _reinforced(recipe: Recipe, group: Group) -> Iterator[Example]:
    for rollout, advantage in zip(group.rollouts, group.advantages, strict=True):
        if advantage or (recipe.entropy_bonus and not recipe.extremes_only):
            tokens, log_probs = rollout.completion.tokens, rollout.completion.log_probs
            yield Example(Span(rollout.prompt, tokens), (advantage,) * len(tokens), (0.0,) * len(tokens), log_probs)


def _closed(recipe: Recipe, group: Group) -> Iterator[Example]:
    """A group's best response, if it lacks the format, is taught the tags and the stop."""
    best = group.ranked[0]
    if best.best_reference and not (best.well_formed or best.cut_off):
        # The reference counts as far as the reasoning explains it, or the model would learn to ignore its reasoning.
        taught = Demonstration(best.prompt, best.best_reference.splice)
        example = supervised(taught, 0.0, recipe.closing_weight, recipe.reference_weight * best.r)
        if any(example.weights):
            yield example


def _tokens(recipe: Recipe, groups: Sequence[Group]) -> int:
    lengths = [len(rollout.completion.tokens) for group in groups for rollout in group.rollouts]
    return sum(lengths) if recipe.token_mean else len(lengths) * recipe.max_new_tokens
