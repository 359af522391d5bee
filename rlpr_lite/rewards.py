"""Rewards. Each takes the rollouts of one problem and gives a number for each; None is "unknown"."""

import math
import runpy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.matching import canonical, matches
from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Rewards, Rollout

Reward = Callable[[Sequence[Rollout]], Sequence[float | None]]


def repeats_itself(text: str, words: int, times: int) -> bool:
    parts = text.split()
    runs = Counter(zip(*(parts[start:] for start in range(words)), strict=False))
    return max(runs.values(), default=0) >= times


def pooling(mix: str, geometric: bool) -> str:
    """How a mix's first reward that reads the reference makes one number of its tokens."""
    first = next((term.name for term in parse_mix(mix) if term.reads_reference), "probability")
    return "product" if first == "likelihood" else "geometric" if geometric else "arithmetic"


def probability(recipe: Recipe, rollout: Rollout) -> float:
    lift = min(max(rollout.r - rollout.r_base * recipe.debias, 0.0), 1.0)
    total = (1 - recipe.format_weight) * lift + recipe.format_weight * rollout.well_formed
    return total - repeats_itself(rollout.text, recipe.repeated_words, recipe.repeats)


def rule(group: Sequence[Rollout]) -> list[bool]:
    return [rollout.answer is not None and matches(rollout.answer, rollout.problem) for rollout in group]


def majority(group: Sequence[Rollout]) -> list[bool]:
    answers = [None if rollout.answer is None else canonical(rollout.answer) for rollout in group]
    votes = Counter(answer for answer in answers if answer is not None)
    # Answers that tie all win: picking one would reward chance.
    return [answer is not None and votes[answer] == max(votes.values()) for answer in answers]


def user_function(target: str) -> Reward:
    """`file.py:function`, called with one rollout."""
    file, _, name = target.rpartition(":")
    if not file.endswith(".py") or not Path(file).is_file():
        raise UserError(f"Cannot find the Python file in {target!r}. Write it as path/to/file.py:function.")
    try:
        function = runpy.run_path(file).get(name)
    except Exception as error:
        raise UserError(f"{file} fails to load: {error!r}. Run it with python to see where.") from error
    if not callable(function):
        raise UserError(f"{file} has no function {name!r}. Define `def {name}(rollout)`, returning a number.")

    def call(rollout: Rollout) -> float | None:
        try:
            value = function(rollout)
        except Exception as error:
            raise UserError(
                f"{target} raised {error!r} on the answer {rollout.answer!r}. Mend the function."
            ) from error
        if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
            raise UserError(f"{target} returned {value!r}. It must return a finite number, or None for unknown.")
        return None if value is None else float(value)

    return lambda group: [call(rollout) for rollout in group]


@dataclass(frozen=True)
class Term:
    """One reward of a mix."""

    name: str
    weight: float

    @property
    def reads_reference(self) -> bool:
        return self.name in ("probability", "likelihood")

    @property
    def binary(self) -> bool:
        return self.name in ("rule", "judge", "majority")


@dataclass(frozen=True)
class Mix:
    terms: Sequence[Term]
    functions: Mapping[str, Reward]  # of the terms that do not read the reference

    @property
    def reads_reference(self) -> bool:
        return any(term.reads_reference for term in self.terms)

    @property
    def reads_answer(self) -> bool:
        return not all(term.reads_reference for term in self.terms)

    @property
    def binary(self) -> bool:
        return all(term.binary for term in self.terms)

    def rewards(self, recipe: Recipe, group: Sequence[Rollout]) -> list[Rewards]:
        def values(term: Term) -> Sequence[float | None]:
            if not term.reads_reference:
                return self.functions[term.name](group)
            own = pooling(term.name, recipe.geometric)
            return [probability(recipe, replace(rollout, pooling=own)) for rollout in group]

        return [Rewards(term.weight, values(term), term.reads_reference) for term in self.terms]


def parse_mix(text: str) -> list[Term]:
    """Like `rule=1,probability=0.5`. A weight that is left out is 1."""
    terms = []
    for part in text.split(","):
        name, _, weight = (word.strip() for word in part.partition("="))
        try:
            term = Term(name, float(weight or 1))
        except ValueError:
            term = Term(name, math.nan)
        if not (term.reads_reference or term.binary or ".py:" in name):
            raise UserError(
                f"There is no reward {name!r}. Use probability, likelihood, rule, judge, majority or "
                "FILE.py:FUNCTION, or a mix like rule=1,probability=0.5."
            )
        if not 0 < term.weight < math.inf:
            raise UserError(f"The weight of {name} is {weight!r}. Give a number above 0, like {name}=0.5.")
        terms.append(term)
    return terms


def _unknown(group: Sequence[Rollout]) -> list[None]:
    return [None] * len(group)


def reward_mix(text: str, judge: Reward | None, load: bool = True) -> Mix:
    """Without `load` no file is run, for a process that is only told the rewards."""
    terms = parse_mix(text)
    names = [term.name for term in terms if not term.reads_reference]
    if judge is None and "judge" in names:
        raise UserError("The judge reward needs a judge. Add --judge MODEL, and --judge-url URL if a server has it.")
    built_in: dict[str, Reward | None] = {"rule": rule, "judge": judge, "majority": majority}
    return Mix(terms, {name: built_in.get(name) or (user_function(name) if load else _unknown) for name in names})
