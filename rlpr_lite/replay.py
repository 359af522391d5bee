"""The replay buffer: reasoning that led to its reference, kept to be taught again and shown as an example."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Rollout, Tokens


@dataclass(frozen=True)
class Solution:
    row: int
    response: Tokens
    answer: int = 0  # which of the row's accepted answers
    difficulty: float = 1.0  # the share of its question's responses that failed
    taught: int = 0


@dataclass(frozen=True)
class Buffer:
    solutions: tuple[Solution, ...] = ()  # one a row, the newest last
    unsolved: tuple[int, ...] = ()  # rows of the last step

    @classmethod
    def starting(cls, recipe: Recipe, rows: Sequence[int], worked: Callable[[int], Tokens]) -> "Buffer":
        found: list[Solution] = []
        for row in rows:
            if len(found) < recipe.first_worked and (response := worked(row)):
                found.append(Solution(row, response))
        return cls(tuple(found))

    def examples(self, recipe: Recipe, seed: int) -> list[Solution]:
        """To retry the unsolved rows with. One that is a method, not luck, leaves more solutions like itself."""
        weights = [each.difficulty + recipe.easy_example_weight for each in self.solutions]
        return random.Random(seed).choices(self.solutions, weights, k=recipe.retries) if weights else []

    def after(
        self,
        recipe: Recipe,
        ranked: Mapping[int, Sequence[Rollout]],
        retried: Sequence[tuple[int, Rollout]],
        worked: Callable[[int], Tokens],
    ) -> "Buffer":
        """`ranked` has each drawn row's responses, the best first."""
        new = {row: _solution(row, each, 1.0) for row, each in retried if _solves(recipe, each)}
        unsolved = []
        for row, rollouts in ranked.items():
            solved = [each for each in rollouts if _solves(recipe, each)]
            if solved:
                new[row] = _solution(row, solved[0], fmean(not _solves(recipe, each) for each in rollouts))
            elif response := worked(row):
                new[row] = Solution(row, response)
            else:
                unsolved.append(row)
        solutions = [each for each in self.solutions if each.row not in new] + list(new.values())
        return Buffer(tuple(solutions[-recipe.buffer_size :]), tuple(unsolved))

    def replayed(self, recipe: Recipe) -> tuple[list[Solution], "Buffer"]:
        """The hardest first. None is taught often, or one lucky response would become the only one."""
        fresh = [each for each in reversed(self.solutions) if each.difficulty and each.taught < recipe.most_replays]
        chosen = sorted(fresh, key=lambda each: -each.difficulty / (1 + each.taught))[: recipe.replays]
        solutions = (replace(each, taught=each.taught + (each in chosen)) for each in self.solutions)
        return chosen, replace(self, solutions=tuple(solutions))


def _solves(recipe: Recipe, rollout: Rollout) -> bool:
    return rollout.r >= recipe.solved_r and not rollout.cut_off


def _solution(row: int, rollout: Rollout, difficulty: float) -> Solution:
    answer = next(number for number, each in enumerate(rollout.references) if each is rollout.best_reference)
    return Solution(row, rollout.completion.tokens, answer, difficulty)
