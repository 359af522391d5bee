"""The training step, in the order of docs/method.md."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from rlpr_lite import grpo
from rlpr_lite.model.optimiser import Optimiser, Update
from rlpr_lite.model.policy import Policy
from rlpr_lite.recipe import Direct, MovingAverage, Recipe, examples, filtered, scored_group
from rlpr_lite.records import Batch, Group, Pooled, Problem, Rollout
from rlpr_lite.rewards import Mix
from rlpr_lite.rollout import Sampler, seed_for


@dataclass(frozen=True)
class State:
    """With the weights and the optimiser's moments, all that a step takes over from the one before."""

    step: int = 0
    drawn: int = 0  # prompts so far, which fixes the order of rows and every seed
    usual_std: MovingAverage = field(default_factory=MovingAverage)  # of a group's rewards
    baselines: dict[int, Pooled] = field(default_factory=dict)  # by row


@dataclass(frozen=True)
class Step:
    state: State  # after it
    sampled: list[Group]
    kept: list[Group]
    batches: list[Batch]
    updates: list[Update[grpo.LossStatistics]]


@dataclass(frozen=True)
class Trainer:
    recipe: Recipe
    problems: Sequence[Problem]
    seed: int
    sampler: Sampler
    direct: Direct
    mix: Mix
    policy: Policy
    optimiser: Optimiser

    def step(self, state: State) -> Step:
        recipe, number = self.recipe, state.step + 1
        sampled: list[Group] = []
        kept: list[Group] = []
        for _ in range(1 + recipe.refills):
            rollouts, state = self._sample(recipe.prompts_per_step - len(kept), state)
            groups = [scored_group(recipe, each, self.mix.rewards(recipe, each)) for each in rollouts]
            sampled += groups
            usual_std = state.usual_std.after([group.reward_std for group in sampled], recipe.std_decay)
            # A right-or-wrong reward has no noise to filter: any difference in it is real.
            kept += filtered(recipe, groups, 0.0 if self.mix.binary else usual_std.value, number)
            if len(kept) == recipe.prompts_per_step:
                break
        batches = list(examples(recipe, sampled, kept, self._unsampled(state.step), self.direct, number))
        gradients = [partial(grpo.backward, recipe, self.policy, batch) for batch in batches]
        updates = [self.optimiser.step(gradient, recipe.rate(number)) for gradient in gradients]
        return Step(replace(state, step=number, usual_std=usual_std), sampled, kept, batches, updates)

    def _sample(self, count: int, state: State) -> tuple[list[list[Rollout]], State]:
        """Responses to the next `count` rows. A row's r′ is computed when it is first drawn."""
        draws, baselines = range(state.drawn, state.drawn + count), state.baselines
        rows = _rows_at(draws, self.seed, len(self.problems))
        if self.mix.reads_reference and (new := sorted(set(rows) - baselines.keys())):
            found = self.sampler.baselines([self.problems[row] for row in new])
            baselines = baselines | dict(zip(new, found, strict=True))
        groups = self.sampler.groups(
            [self.problems[row] for row in rows],
            [seed_for(self.seed, "train", draw) for draw in draws],
            self.recipe.group_size,
            [baselines[row] for row in rows] if self.mix.reads_reference else [],
            answer=self.mix.reads_answer,
        )
        return list(groups), replace(state, drawn=draws.stop, baselines=baselines)

    def _unsampled(self, steps_done: int) -> list[list[Problem]]:
        """For each prompt, a group's worth of rows to fine-tune on. Their order is their own, so it moves no sample."""
        size, count = self.recipe.group_size, self.recipe.group_size * self.recipe.prompts_per_step
        draws = range(steps_done * count, (steps_done + 1) * count)
        problems = [self.problems[row] for row in _rows_at(draws, seed_for(self.seed, "direct"), len(self.problems))]
        return [problems[start : start + size] for start in range(0, count, size)]


def _rows_at(draws: range, seed: int, rows: int) -> list[int]:
    return [_epoch_order(seed, draw // rows, rows)[draw % rows] for draw in draws]


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, rows: int) -> list[int]:
    return random.Random(seed_for(seed, "order", epoch)).sample(range(rows), rows)
