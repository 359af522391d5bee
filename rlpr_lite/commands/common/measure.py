"""Sample answers to problems, and grade them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rlpr_lite.evaluation.results import Result, Sample
from rlpr_lite.records import Problem, Rollout
from rlpr_lite.rollout import Sampler, seed_for

_PROBLEMS_AT_ONCE = 256  # tokenised before their first wave

OnProgress = Callable[[str, int, int], None]  # what is under way, how much is done, of how much
Grade = Callable[[Sequence[Rollout]], Sequence[bool | None]]


def measure(
    sampler: Sampler, grade: Grade, problems: Mapping[str, Problem], samples: int, label: Mapping[str, Any]
) -> Iterator[Result]:
    """Any two models get the same random draws for a problem, so their difference has less noise."""
    everything = list(problems)
    for start in range(0, len(everything), _PROBLEMS_AT_ONCE):
        names = everything[start : start + _PROBLEMS_AT_ONCE]
        seeds = [seed_for(label["seed"], "eval", name) for name in names]
        groups = sampler.groups([problems[name] for name in names], seeds, samples, answer=True)
        for name, group in zip(names, groups, strict=True):
            yield result_of(name, group, grade(group), label)


def result_of(name: str, group: Sequence[Rollout], grades: Sequence[bool | None], label: Mapping[str, Any]) -> Result:
    saved = tuple(
        Sample(each.text, each.answer, len(each.completion.tokens), each.unaided, each.cut_off) for each in group
    )
    return Result(name, tuple(grades), group[0].problem.question, group[0].problem.answers, saved, label)
