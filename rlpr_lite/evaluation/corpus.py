"""Rows as the split reads them, and the array tools that join them into clusters."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, count
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rlpr_lite.evaluation.wording import UNSPACED
from rlpr_lite.records import Problem

# Operators and brackets are words, as 2+3 is not 2-3. \w lacks the vowel signs of Indic scripts.
_WORD = re.compile(
    rf"[{UNSPACED}]|[^\W{UNSPACED}]+(?:[\u0900-\u0963\u0966-\u0dff]+[^\W{UNSPACED}]*)*"
    r"|(?!(?<=[^\W\d]{2})-[^\W\d]{2})[^\s.,;:!?\"'`‘’“”„«»¿¡–—。、「」।؟،]"
)
_OPTION = re.compile(r"(?:\n\(?([a-z])[.):]|\s\(?([a-z])\))\s(.+?)(?=\s\(?[a-z]\)\s|$)", re.MULTILINE)


class Reading(NamedTuple):
    """A row in lower case, whatever the order of its options."""

    system: str
    question: str  # without the options
    options: tuple[str, ...]
    answer: str  # the right option's words, not its letter

    @property
    def text(self) -> str:
        """The words, a line for each part."""
        return "\n".join([spaced(self.system), spaced(self.question), *self.options])


def read(problem: Problem) -> Reading:
    question, options = problem.question, [_folded(choice) for choice in problem.choices]
    if options:
        question = question.rsplit(f"A. {problem.choices[0]}", 1)[0]
    question = _folded(question).strip()
    written = [] if options else _OPTION.findall(question)  # options that came as part of the question
    if len(written) > 1 and ascii_lowercase.startswith("".join(own_line or inline for own_line, inline, _ in written)):
        question, options = _OPTION.sub("", question), [text for *_, text in written]
    by_letter = dict(zip(ascii_lowercase, options, strict=False))
    answers = [_folded(answer) for answer in problem.answers]
    answer = min((spaced(by_letter.get(answer.strip("()."), answer)) for answer in answers), default="")
    return Reading(_folded(problem.system or ""), question, tuple(sorted(map(spaced, options))), answer)


def spaced(text: str) -> str:
    """The words of a text, with single spaces between them."""
    return " ".join(filter(None, map(_spaced_line, text.split("\n"))))


@lru_cache(maxsize=1024)  # a passage or an instruction comes in many rows
def _spaced_line(line: str) -> str:
    return " ".join(_WORD.findall(line))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class Corpus:
    """The distinct rows of some problems."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        readings = list(map(read, problems))
        texts = [reading.text for reading in readings]
        self.places = numbered(texts)  # each problem's row
        firsts = np.unique(self.places, return_index=True)[1]
        self.readings, self.texts = [readings[i] for i in firsts], [texts[i] for i in firsts]
        self.answers = numbered(reading.answer for reading in self.readings)


def family_limit(rows: int) -> int:
    """More rows than this with wording in common are a template or a label, and not one question."""
    return min(max(rows // 20, 10), 64)


def numbered(values: Iterable[Hashable]) -> np.ndarray:
    """A number for each distinct value, in order of first appearance."""
    known: dict[Hashable, int] = defaultdict(count().__next__)
    return np.fromiter(map(known.__getitem__, values), np.int64)


def word_numbers(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every word of the texts as a number, the text that it is in, and by number whether it starts with a digit."""
    known: dict[str, int] = defaultdict(count().__next__)
    words = np.fromiter(map(known.__getitem__, chain.from_iterable(text.split(" ") for text in texts)), np.int32)
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), [text.count(" ") + 1 for text in texts])
    return words, owners, np.array([word[:1].isdigit() for word in known])


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """Hashes whose sums stand for sets. Unlike `hash`, they are the same in every process."""
    mixed = numbers.astype(np.uint64) + np.uint64(1)
    for _ in range(2):
        mixed *= np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed


def by_answer(keys: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, a number for its key with its answer, and whether the entries with that key agree on it."""
    _, key, holders = np.unique(keys, return_inverse=True, return_counts=True)
    _, both, agreeing = np.unique(key * (answers.max(initial=0) + 1) + answers, return_inverse=True, return_counts=True)
    return both, agreeing[both] >= (holders - (holders >= 5))[key]  # one of many may be mislabelled


def linked(keys: np.ndarray, rows: np.ndarray, reach: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of each row with the next `reach` rows that have its key."""
    order = np.argsort(keys, kind="stable")
    keys, rows = keys[order], rows[order]
    starts = {step: np.flatnonzero(keys[step:] == keys[:-step]) for step in range(1, reach + 1)}
    pairs = np.hstack([[rows[start], rows[start + step]] for step, start in starts.items()])
    return pairs[0], pairs[1]


def joined(labels: np.ndarray, first: np.ndarray, second: np.ndarray, limit: float = np.inf) -> np.ndarray:
    """The labels once these pairs of rows are joined, except where that would chain more than `limit` rows."""
    graph = coo_array((np.ones(len(first), bool), (labels[first], labels[second])), shape=(len(labels),) * 2)
    merged = connected_components(graph, directed=False)[1][labels]
    oversized = np.bincount(merged)[merged] > limit
    return np.unique(np.where(oversized, len(labels) + labels, merged), return_inverse=True)[1]
