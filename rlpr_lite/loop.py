"""The training step, in the order of docs/method.md."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from rlpr_lite import grpo
from rlpr_lite.model.optimiser import Optimiser, Update
from rlpr_lite.model.policy import Policy
from rlpr_lite.recipe import MovingAverage, Recipe, examples, filtered, scored_group, supervised
from rlpr_lite.records import Batch, Demonstration, Group, Pooled, Problem, Rollout, Tokens, Turns
from rlpr_lite.replay import Buffer, Solution
from rlpr_lite.rewards import Mix
from rlpr_lite.rollout import Sampler, seed_for
from rlpr_lite.template import Template


@dataclass(frozen=True)
class State:
    """With the weights and the optimiser's moments, all that a step takes over from the one before."""

    step: int = 0
    drawn: int = 0  # prompts so far, which fixes the order of rows and every seed
    usual_std: MovingAverage = field(default_factory=MovingAverage)  # of a group's rewards
    baselines: dict[int, Pooled] = field(default_factory=dict)  # by row
    buffer: Buffer = field(default_factory=Buffer)


@dataclass(frozen=True)
class Step:
    state: State  # after it
    batches: list[Batch]
    updates: list[Update[grpo.LossStatistics]]
    sampled: Sequence[Group] = ()
    kept: Sequence[Group] = ()
    retried: Sequence[Rollout] = ()
    replayed: int = 0


@dataclass(frozen=True)
class FineTuner:
    """Plain fine-tuning: a step teaches as many rows as a step of RLPR samples responses."""

    recipe: Recipe
    problems: Sequence[Problem]
    seed: int
    template: Template
    policy: Policy
    optimiser: Optimiser

    def step(self, state: State) -> Step:
        size, each = self.recipe.group_size, self.recipe.rows_per_update
        drawn = state.drawn + self.recipe.prompts_per_step
        rows = _rows_at(range(state.drawn * size, drawn * size), self.seed, len(self.problems))
        taught = [supervised(self._demonstration(Solution(row, self._worked(row))), 1, 1, 1) for row in rows]
        parts = (taught[start : start + each] for start in range(0, len(taught), each))
        batches = [Batch(part, sum(len(example.weights) for example in part), on_policy=False) for part in parts]
        return Step(replace(state, step=state.step + 1, drawn=drawn), batches, self._updated(batches, state.step + 1))

    def _updated(self, batches: Sequence[Batch], step: int) -> list[Update[grpo.LossStatistics]]:
        gradients = [partial(grpo.backward, self.recipe, self.policy, batch) for batch in batches]
        return [self.optimiser.step(gradient, self.recipe.rate(step)) for gradient in gradients]

    def _worked(self, row: int) -> Tokens:
        response = self.template.worked(self.problems[row])
        return response if len(response) <= self.recipe.max_new_tokens else ()

    def _demonstration(self, solution: Solution) -> Demonstration:
        return self.template.demonstration(self.problems[solution.row], solution.response, solution.answer)


@dataclass(frozen=True)
class Trainer(FineTuner):
    """RLPR."""

    sampler: Sampler
    mix: Mix

    def step(self, state: State) -> Step:
        recipe, number = self.recipe, state.step + 1
        buffer = state.buffer if state.step or not self._replays else self._first_buffer()
        sampled: list[Group] = []
        kept: list[Group] = []
        retried: list[Rollout] = []
        for _ in range(1 + recipe.refills):
            rows, rollouts, retries, state = self._sample(recipe.prompts_per_step - len(kept), buffer, state)
            groups = [scored_group(recipe, each, self.mix.rewards(recipe, each)) for each in rollouts]
            sampled, retried = sampled + groups, retried + [rollout for _, rollout in retries]
            if self._replays:
                buffer = buffer.after(
                    recipe, dict(zip(rows, (g.ranked for g in groups), strict=True)), retries, self._worked
                )
            usual_std = state.usual_std.after([group.reward_std for group in sampled], recipe.std_decay)
            # A right-or-wrong reward has no noise to filter: any difference in it is real.
            kept += filtered(recipe, groups, 0.0 if self.mix.binary else usual_std.value, number)
            if len(kept) == recipe.prompts_per_step:
                break
        replayed, buffer = buffer.replayed(recipe)
        batches = list(examples(recipe, sampled, kept, list(map(self._demonstration, replayed))))
        state = replace(state, step=number, usual_std=usual_std, buffer=buffer)
        return Step(state, batches, self._updated(batches, number), sampled, kept, retried, len(replayed))

    @property
    def _replays(self) -> bool:
        return bool(self.recipe.replays) and self.mix.reads_reference

    def _first_buffer(self) -> Buffer:
        return Buffer.starting(self.recipe, _epoch_order(self.seed, 0, len(self.problems))[::-1], self._worked)

    def _sample(
        self, count: int, buffer: Buffer, state: State
    ) -> tuple[list[int], list[list[Rollout]], list[tuple[int, Rollout]], State]:
        """Groups for the next `count` rows and, in the same wave, the retries. r′ is computed at a row's first draw."""
        draws, baselines = range(state.drawn, state.drawn + count), state.baselines
        rows, retries = _rows_at(draws, self.seed, len(self.problems)), self._retries(buffer, state.drawn)
        if self.mix.reads_reference and (new := sorted(set(rows) - baselines.keys())):
            found = self.sampler.baselines([self.problems[row] for row in new])
            baselines = baselines | dict(zip(new, found, strict=True))
        asked = rows + [row for row, _ in retries]
        seeds = [seed_for(self.seed, "train", draw) for draw in draws]
        seeds += [seed_for(self.seed, "retry", state.drawn, number) for number in range(len(retries))]
        groups = list(
            self.sampler.groups(
                [self.problems[row] for row in asked],
                seeds,
                [self.recipe.group_size] * count + [1] * len(retries),
                [baselines[row] for row in asked] if self.mix.reads_reference else [],
                answer=self.mix.reads_answer,
                shown=[()] * count + [turns for _, turns in retries],
            )
        )
        retried = [(row, rollout) for row, (rollout,) in zip(asked[count:], groups[count:], strict=True)]
        return rows, groups[:count], retried, replace(state, drawn=draws.stop, baselines=baselines)

    def _retries(self, buffer: Buffer, drawn: int) -> list[tuple[int, Turns]]:
        """Each unsolved row, with each of a few solutions to other rows as its example."""
        retries: list[tuple[int, Turns]] = []
        for example in buffer.examples(self.recipe, seed_for(self.seed, "examples", drawn)):
            turns = (self.template.as_turn(self.problems[example.row], self._demonstration(example)),)
            others = (row for row in buffer.unsolved if row != example.row)
            retries += [(row, turns) for row in others if self.sampler.fits(self.problems[row], turns)]
        return retries


def _rows_at(draws: range, seed: int, rows: int) -> list[int]:
    return [_epoch_order(seed, draw // rows, rows)[draw % rows] for draw in draws]


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, rows: int) -> list[int]:
    return random.Random(seed_for(seed, "order", epoch)).sample(range(rows), rows)
