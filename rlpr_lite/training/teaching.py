"""The supervised term: tokens that we insert, with their weights. They never get an advantage."""

from collections.abc import Iterator, Sequence
from math import prod
from statistics import median
from typing import NamedTuple

from rlpr_lite.config import Settings
from rlpr_lite.records import Group, Problem, Span, Splice
from rlpr_lite.template import Template

NO_REASONING = 4  # tokens before the answer
WEAK_SPREAD = 0.05
UNTAUGHT_STEPS, RISING_STEPS = 8, 12


class Lesson(NamedTuple):
    span: Span
    weights: list[float]  # one for each target


def lessons(
    kept: Sequence[Group], dropped: Sequence[Group], template: Template, settings: Settings, step: int
) -> list[Lesson]:
    found = [lesson for group in kept for lesson in _after_reasoning(group, settings, _share(group, step))]
    # Where the model still reasons, this would teach it not to, and more groups would then be dropped.
    for group in filter(_answers_at_once, dropped):
        splice = _without_reasoning(group.rollouts[0].problem, template)
        found.append(_lesson(splice, 0.0, settings.reference_weight * settings.group_size, settings.closing_weight))
    return [lesson for lesson in found if any(lesson.weights)]


def direct_lessons(group: Group, unsampled: Sequence[Problem], template: Template, settings: Settings) -> list[Lesson]:
    """Only the group's own question teaches the opening: the model may yet choose to reason about the others."""
    closing, reference = settings.closing_weight, settings.reference_weight
    own, *others = (_without_reasoning(problem, template) for problem in (group.rollouts[0].problem, *unsampled))
    return [
        _lesson(own, closing, 0.0, closing),
        *(_lesson(splice, 0.0, reference, min(closing, reference)) for splice in others),
    ]


def has_stopped_reasoning(groups: Sequence[Group]) -> bool:
    return all(map(_answers_at_once, groups))


def is_left_to_lessons(group: Group, settings: Settings) -> bool:
    """Such rewards differ only by the format, and advantages would scale that up until it drowns the lessons."""
    return bool(settings.reference_weight) and group.spread <= WEAK_SPREAD and _answers_at_once(group)


def _answers_at_once(group: Group) -> bool:
    scored = [(rollout.prompt, rollout.best_reference) for rollout in group.rollouts if rollout.best_reference]
    return bool(scored) and median(len(best.splice.context) - len(prompt) for prompt, best in scored) <= NO_REASONING


def _share(group: Group, step: int) -> float:
    """Reasoning first, form later: taught from the start, the tags drown what the rewards have to say."""
    if group.spread <= WEAK_SPREAD or _answers_at_once(group):
        return 1.0
    return min(max(step - UNTAUGHT_STEPS, 0) / RISING_STEPS, 1.0)


def _after_reasoning(group: Group, settings: Settings, share: float) -> Iterator[Lesson]:
    best = [(rollout, rollout.best_reference) for rollout in group.rollouts if rollout.best_reference]
    total = sum(prod(reference.probabilities) for _, reference in best) or 1.0
    closing, taught = share * settings.closing_weight, share * settings.reference_weight
    for rollout, reference in best:
        # Reasoning is trusted as far as it explains the reference, or the model would learn to ignore it.
        trust = len(best) * prod(reference.probabilities) / total
        chose_to_end = rollout.tagged or not rollout.cut_off
        yield _lesson(reference.splice, closing * chose_to_end, taught * trust, closing * trust)


def _without_reasoning(problem: Problem, template: Template) -> Splice:
    return template.splices(template.prompt(problem), (), problem.answers)[0]


def _lesson(splice: Splice, opening: float, reference: float, ending: float) -> Lesson:
    weights = [opening] * len(splice.opening) + [reference] * len(splice.reference) + [ending] * len(splice.ending)
    return Lesson(Span(splice.context, splice.opening + splice.reference + splice.ending), weights)
