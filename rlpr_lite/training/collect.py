"""Rows → scored groups → kept groups, with the filter's refill."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rlpr_lite import grpo
from rlpr_lite.records import Group, Problem
from rlpr_lite.rewards import Mix, weighted_rewards
from rlpr_lite.rollout import Sampler, seed_for
from rlpr_lite.training.state import State


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, rows: int) -> list[int]:
    return random.Random(seed_for(seed, "order", epoch)).sample(range(rows), rows)


def _rows_at(draws: range, seed: int, rows: int) -> list[int]:
    return [_epoch_order(seed, draw // rows, rows)[draw % rows] for draw in draws]


class Collector:
    def __init__(self, sampler: Sampler, problems: Sequence[Problem], mix: Mix) -> None:
        self._sampler, self._settings, self._problems, self._mix = sampler, sampler.settings, problems, mix
        self._score = any(term.reads_reference for term, _ in mix)
        self._answer = not all(term.reads_reference for term, _ in mix)

    def collect(self, state: State) -> tuple[list[Group], list[Group], State]:
        """All groups sampled for the next step, those to learn from, and the state after them."""
        settings, wanted = self._settings, self._settings.prompts_per_step
        sampled: list[Group] = []
        kept: list[Group] = []
        for _ in range(1 + settings.refills):
            groups, state = self._draw(wanted - len(kept), state)
            sampled += groups
            usual = state.usual_spread.after(sampled)
            # A right-or-wrong reward has no noise to filter: any difference in it is real.
            applies = state.step + 1 >= settings.filter_from_step and not all(term.binary for term, _ in self._mix)
            threshold = settings.filter_beta * usual.value if applies else 0.0
            kept += grpo.informative(groups, threshold) if settings.filter else groups
            if len(kept) == wanted:
                break
        return sampled, kept, replace(state, usual_spread=usual)

    def unsampled(self, batch: int) -> list[Problem]:
        """A group's worth of rows to teach directly. They have their own order, so they move no later sample."""
        size, seed = self._settings.group_size, seed_for(self._settings.seed, "direct")
        rows = _rows_at(range(batch * size, (batch + 1) * size), seed, len(self._problems))
        return [self._problems[row] for row in rows]

    def _draw(self, count: int, state: State) -> tuple[list[Group], State]:
        settings, draws = self._settings, range(state.drawn, state.drawn + count)
        rows = _rows_at(draws, settings.seed, len(self._problems))
        baselines = state.baselines
        if self._score and (new := sorted(set(rows) - baselines.keys())):
            found = self._sampler.baselines([self._problems[row] for row in new])
            baselines = baselines | dict(zip(new, found, strict=True))
        problems, seeds = (
            [self._problems[row] for row in rows],
            [seed_for(settings.seed, "train", draw) for draw in draws],
        )
        own = [baselines[row] for row in rows] if self._score else []
        sampled = list(self._sampler.groups(problems, seeds, settings.group_size, own, answer=self._answer))
        # A judge or a user's function may cost money, or differ from call to call.
        rewards = self._sampler.team.once(lambda: [weighted_rewards(self._mix, rollouts) for rollouts in sampled])
        return list(map(grpo.scored_group, sampled, rewards)), replace(state, drawn=draws.stop, baselines=baselines)
