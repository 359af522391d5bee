"""Hold out rows without leaving in the training set any row that gives one of them away."""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from rlpr_lite.evaluation.corpus import Corpus, family_limit, joined, linked, numbered, read
from rlpr_lite.evaluation.passages import passages
from rlpr_lite.evaluation.repeats import repeats
from rlpr_lite.records import Problem

LONE_LABELS = 0.05  # answers are a label set if no more than about this share of clusters has an answer of its own


def clusters(problems: Sequence[Problem]) -> list[int]:
    """A label for each row, from 0. Rows share one if they repeat each other, or share a passage or a group."""
    if not problems:
        return []
    corpus = Corpus(problems)
    passage = passages(corpus)
    is_shared = np.bincount(passage)[passage] > 1
    labels = _within(repeats(corpus, passage), np.where(is_shared, passage + 1, 0).tolist())
    return _within(labels[corpus.places], [problem.group for problem in problems]).tolist()


def _within(labels: np.ndarray, groups: Sequence[Hashable]) -> np.ndarray:
    """Join rows by label and by non-empty group. Where that would chain most rows together, a row's group decides."""
    narrow = numbered((group,) if group else label for group, label in zip(groups, labels.tolist(), strict=True))
    limit = max(len(labels) / 2, family_limit(len(labels)))
    return numbered(joined(narrow, *linked(labels, np.arange(len(labels))), limit).tolist())


def overlapping(candidates: Sequence[Problem], others: Sequence[Problem]) -> list[bool]:
    """For each candidate, whether it repeats one of `others` or is in its group. Sharing a passage is not enough."""
    if not candidates:
        return []
    corpus = Corpus([*candidates, *others])
    labels = repeats(corpus, passages(corpus))[corpus.places].tolist()
    seen = {*labels[len(candidates) :], *(problem.group for problem in others if problem.group)}
    return [label in seen or problem.group in seen for label, problem in zip(labels, candidates, strict=False)]


def split_off(
    problems: Sequence[Problem], rows: int, seed: int, labels: Sequence[int] | None = None
) -> tuple[list[Problem], list[Problem]]:
    """The rest in their order, and about `rows` held-out problems in shuffled order, in whole clusters.

    Some rows always remain, so none are held out if all are one cluster. To divide a part of the data, pass
    its `labels` from `clusters` of the whole: a part shows less of what is template and what is not.
    """
    generator = random.Random(seed)
    members = shuffled_members(clusters(problems) if labels is None else labels, generator)
    holders = defaultdict(list)
    for place, cluster in enumerate(members):
        for answer in {read(problems[index]).answer for index in cluster}:
            holders[answer].append(place)
    if sum(len(places) == 1 for places in holders.values()) <= 1 + LONE_LABELS * len(members):
        needed = {places[-1] for places in holders.values()}  # a label that is never shown cannot be learnt
        members = [cluster for place, cluster in enumerate(members) if place not in needed] or members
    return hold_out(problems, members, rows, generator)


def shuffled_members(labels: Sequence[int], generator: random.Random) -> list[list[int]]:
    members = defaultdict(list)
    for index, label in enumerate(labels):
        members[label].append(index)
    shuffled = list(members.values())
    generator.shuffle(shuffled)
    return shuffled


def hold_out(
    problems: Sequence[Problem], members: Sequence[list[int]], rows: int, generator: random.Random
) -> tuple[list[Problem], list[Problem]]:
    """Take clusters in turn, as far as they fit in `rows`."""
    held: list[int] = []
    passed_over = []
    for cluster in members:
        if len(held) + len(cluster) <= min(rows, len(problems) - 1):
            held += cluster
        else:
            passed_over.append(cluster)
    if rows > 0 and passed_over:
        smallest = min(passed_over, key=len)
        nearer = not held or len(smallest) < 2 * (rows - len(held))
        if nearer and len(held) + len(smallest) < len(problems):
            held += smallest

    generator.shuffle(held)
    taken = set(held)
    return [row for index, row in enumerate(problems) if index not in taken], [problems[i] for i in held]
