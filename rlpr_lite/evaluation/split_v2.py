"""The split of run folders of formats 1 and 2. They derive it again to resume, so it must never change."""

import random
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rlpr_lite.evaluation.split import hold_out, shuffled_members
from rlpr_lite.evaluation.wording import UNSPACED
from rlpr_lite.records import Problem

GRAM = 10
PHRASE = 4  # a run of this many words is boilerplate if more questions hold it than fit in a family
LARGEST_FAMILY = 32  # more distinct questions than this with wording in common are a template
_PUNCTUATION = str.maketrans(dict.fromkeys(".,;:!?\"'‘’“”。、", " "))  # not operators: 2+3 is not 2-3
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")


def split_off(problems: Sequence[Problem], rows: int, seed: int) -> tuple[list[Problem], list[Problem]]:
    generator = random.Random(seed)
    return hold_out(problems, shuffled_members(_cluster(problems), generator), rows, generator)


def overlapping(candidates: Sequence[Problem], others: Sequence[Problem]) -> list[bool]:
    """For each candidate, whether `split_off` would keep it together with one of `others`."""
    labels = _cluster([*candidates, *others])
    seen = set(labels[len(candidates) :])
    return [label in seen for label in labels[: len(candidates)]]


def _wording(problem: Problem) -> str:
    text = unicodedata.normalize("NFKC", problem.question).casefold().translate(_PUNCTUATION)
    if not text.isascii():
        text = _UNSPACED_RUN.sub(lambda run: f" {' '.join(run[0])} ", text)
    return " ".join(text.split())


def _cluster(problems: Sequence[Problem]) -> list[int]:
    """A label for each problem, shared by duplicates and near-duplicates."""
    if not problems:
        return []
    distinct: dict[str, int] = {}
    positions = [distinct.setdefault(_wording(problem), len(distinct)) for problem in problems]
    return _families(list(distinct))[positions].tolist()


def _families(questions: Sequence[str]) -> np.ndarray:
    """Label distinct questions by the rare 10-grams that connect them."""
    count = len(questions)
    largest = min(LARGEST_FAMILY, max(3, count // 10))
    first, second, sharers = _links(questions, largest)
    most_sharers = np.full(count, largest)
    while True:
        rare = sharers <= most_sharers[first]
        graph = coo_array((np.ones(rare.sum()), (first[rare], second[rare])), shape=(count, count))
        _, labels = connected_components(graph, directed=False)
        oversized = np.bincount(labels)[labels] > largest
        if not oversized.any():
            return labels
        # Links can chain many rows together. Only those rows need rarer 10-grams to link.
        most_sharers[oversized] //= 2


def _links(questions: Sequence[str], largest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of questions with a 10-gram in common, and how many questions hold that 10-gram."""
    owners = np.repeat(np.arange(len(questions)), [text.count(" ") + 1 for text in questions])
    words = np.fromiter((hash(word) for text in questions for word in text.split(" ")), np.int64, len(owners))

    # A long instruction and one slot value make a rare 10-gram too, so half its words must be the row's own.
    starts, _, sharers = _grams(words, owners, PHRASE)
    boilerplate = np.zeros(len(words), bool)
    for offset in range(PHRASE):
        boilerplate[starts[sharers > largest] + offset] = True
    so_far = np.concatenate([[0], boilerplate.cumsum()])

    starts, repeats, sharers = _grams(words, owners, GRAM)
    linked = np.flatnonzero(repeats & (so_far[starts + GRAM] - so_far[starts] <= GRAM // 2))
    return owners[starts[linked - 1]], owners[starts[linked]], sharers[linked]


def _grams(words: np.ndarray, owners: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each question's distinct n-grams, equal ones adjacent.

    For each: its first word's position, whether it repeats the one before, and how many questions hold it.
    """
    starts = np.flatnonzero(owners[: 1 - length] == owners[length - 1 :])
    hashes = np.zeros(len(starts), np.int64)
    for offset in range(length):
        hashes = hashes * 1_000_003 + words[starts + offset]  # wraps at 64 bits
    order = np.argsort(hashes, kind="stable")
    starts, hashes = starts[order], hashes[order]
    repeats = np.diff(hashes, prepend=~hashes[:1]) == 0
    distinct = ~repeats | (np.diff(owners[starts], prepend=-1) != 0)
    gram = np.cumsum(~repeats[distinct])
    return starts[distinct], repeats[distinct], np.bincount(gram)[gram]
