"""Sample answers to problems, and grade them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

from rlpr_lite.commands.common.prepare import Prepared
from rlpr_lite.evaluation.results import Result, Sample, summarise
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Pooled, Problem, Rollout
from rlpr_lite.rollout import Sampler, seed_for

_PROBLEMS_AT_ONCE = 256  # tokenised before their first wave
_GRADED_AT_ONCE = 16  # responses: a judge works in batches

OnProgress = Callable[[str, int, int], None]  # what is under way, how much is done, of how much
Grade = Callable[[Sequence[Rollout]], Sequence[bool | None]]


def measure(
    sampler: Sampler,
    grade: Grade,
    problems: Mapping[str, Problem],
    samples: int,
    label: Mapping[str, Any],
    score: bool = False,
) -> Iterator[Result]:
    """Any two models get the same random draws for a problem, so their difference has less noise.

    With `score`, each result has the probability of its reference too.
    """
    everything = list(problems)
    for start in range(0, len(everything), _PROBLEMS_AT_ONCE):
        names = everything[start : start + _PROBLEMS_AT_ONCE]
        seeds, baselines = [seed_for(label["seed"], "eval", name) for name in names], [Pooled()] * len(names) * score
        groups = sampler.groups([problems[name] for name in names], seeds, samples, baselines, answer=True)
        named = zip(names, groups, strict=True)
        while some := list(islice(named, max(_GRADED_AT_ONCE // samples, 1))):
            grades = iter(grade([rollout for _, group in some for rollout in group]))
            yield from (result_of(name, group, list(islice(grades, samples)), label) for name, group in some)


def accuracy_on(rows: Sequence[Problem], asked: Prepared, policy: Policy, grade: Grade) -> float:
    """Of the present weights, decoded as they would be used."""
    problems = {str(number): problem for number, problem in enumerate(rows, 1)}
    results = list(measure(asked.sampler(policy, as_used=True), grade, problems, 1, {"seed": asked.settings.seed}))
    return summarise(results).accuracy if any(result.graded for result in results) else 0.0


def result_of(name: str, group: Sequence[Rollout], grades: Sequence[bool | None], label: Mapping[str, Any]) -> Result:
    saved = tuple(
        Sample(each.text, each.answer, len(each.completion.tokens), each.unaided, each.cut_off) for each in group
    )
    problem, r = group[0].problem, fmean(each.r for each in group) if group[0].baseline else None
    return Result(name, tuple(grades), problem.question, problem.answers, saved, label, problem.cluster, r)
