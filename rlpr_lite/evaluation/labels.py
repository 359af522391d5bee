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


def commonest_answer_hits(answers: Sequence[Sequence[str]]) -> list[float]:
    """For each row, 1 if always giving the commonest answer would be right there."""
    accepted = [list(dict.fromkeys(map(str.casefold, each))) for each in answers]
    commonest = {answer for answer, _ in Counter(answer for each in accepted for answer in each).most_common(1)}
    return [float(not commonest.isdisjoint(each)) for each in accepted]
