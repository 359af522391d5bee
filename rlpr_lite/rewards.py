"""Rewards. Each takes the rollouts of one problem and gives a number for each; None is "unknown"."""

import math
import runpy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from statistics import fmean, geometric_mean

from rlpr_lite.config import Settings
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.matching import canonical, matches
from rlpr_lite.records import Rollout

Reward = Callable[[Sequence[Rollout]], Sequence[float | None]]

FORMAT_WEIGHT = 0.1
CUT_OFF_SHARE = 0.5  # of its lift, for a response that we had to close at the token limit
_RUN_WORDS, _RUN_REPEATS = 10, 6


def repeats_itself(text: str) -> bool:
    words = text.split()
    runs = Counter(zip(*(words[start:] for start in range(_RUN_WORDS)), strict=False))
    return max(runs.values(), default=0) >= _RUN_REPEATS


def _total(rollout: Rollout, pool: Callable[[Sequence[float]], float], debias: bool) -> float:
    r = max((pool(reference.probabilities) for reference in rollout.references), default=0.0)
    r_base = max(map(pool, rollout.baselines), default=0.0) if debias else 0.0
    lift = min(max(r - r_base, 0.0), 1.0) * (CUT_OFF_SHARE if rollout.cut_off and not rollout.tagged else 1)
    return (1 - FORMAT_WEIGHT) * lift + FORMAT_WEIGHT * rollout.well_formed - repeats_itself(rollout.text)


def _geometric_mean(probabilities: Sequence[float]) -> float:
    """One wrong token spoils it, where the arithmetic mean gives half marks to 94 for 84."""
    return geometric_mean(probabilities) if all(probabilities) else 0.0


def probability(group: Sequence[Rollout], debias: bool = True, geometric: bool = False) -> list[float]:
    return [_total(rollout, _geometric_mean if geometric else fmean, debias) for rollout in group]


def likelihood(group: Sequence[Rollout], debias: bool = True) -> list[float]:
    return [_total(rollout, math.prod, debias) for rollout in group]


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


Mix = Sequence[tuple[Term, Reward]]


def weighted_rewards(mix: Mix, group: Sequence[Rollout]) -> list[tuple[float, Sequence[float | None]]]:
    return [(term.weight, reward(group)) for term, reward in mix]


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


def reward_mix(settings: Settings, judged: Reward) -> Mix:
    built_in: dict[str, Reward] = {
        "probability": partial(probability, debias=settings.debias, geometric=settings.geometric),
        "likelihood": partial(likelihood, debias=settings.debias),
        "rule": rule,
        "judge": judged,
        "majority": majority,
    }
    terms = parse_mix(settings.reward)
    if settings.judge is None and any(term.name == "judge" for term in terms):
        raise UserError("The judge reward needs a judge. Add --judge MODEL, and --judge-url URL if a server has it.")
    return [(term, built_in.get(term.name) or user_function(term.name)) for term in terms]
