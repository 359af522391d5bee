"""Answers that come from a small set."""

import re
from collections import Counter
from collections.abc import Sequence

from rlpr_lite.records import Problem

MOST_LABELS, ROWS_A_LABEL = 100, 4


def label_set(problems: Sequence[Problem]) -> list[str]:
    """In order, if the answers are a few texts that recur; else none. Numbers and options' letters are no labels."""
    answers = [problem.answers[0] for problem in problems if problem.answers and not problem.choices]
    labels = sorted(set(answers))
    are_few = 2 <= len(labels) <= min(MOST_LABELS, len(answers) / ROWS_A_LABEL)
    return labels if are_few and all(re.search(r"[^\W\d]", label) for label in labels) else []


def commonest_share(problems: Sequence[Problem]) -> float:
    """The accuracy of always giving the commonest answer."""
    return max(Counter(problem.answers[0].casefold() for problem in problems).values()) / len(problems)
