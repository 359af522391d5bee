"""Find the rows that ask one question again: numbered copies and rewordings.

Similar wording alone would join the rows of a template. So the words that two rows share must set them apart
from rows with other answers, and the words that a row shares with such rivals do not count.
"""

import re
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse import csr_array

from rlpr_lite.evaluation.corpus import (
    Corpus,
    Reading,
    by_answer,
    family_limit,
    joined,
    linked,
    numbered,
    scrambled,
    spaced,
    word_numbers,
)
from rlpr_lite.evaluation.wording import UNSPACED

LIKENESSES = (0.95, 0.8, 0.6, 0.5, 0.4)  # a chain that grows too long at one of these stays as it was before
ON_A_TOPIC = 0.8  # the likeness needed where an answer's rows are alike because it names their topic
KEY_WORDS = 8  # a row's rarest words, by which its rewordings are looked up
SHORT, LONG = 20, 100  # words: a short question holds no passage, and a long row may hold a document
BATCH = 2_000_000  # words compared at once

_ID = r"(?:[^\W\d]+[ #:=_-]{1,3}){0,2}#?[\w-]{0,36}\d[\w-]{0,36}(?:(?: of |/)\d+)?"
_FIRST_TAG = re.compile(rf"^(?:[(\[]{_ID}[)\]]:?|{_ID}(?:[.:)](?!\d)| [–—|]|\n)|#\d+)\s*")
_LAST_TAG = re.compile(rf"(?:[(\[]{_ID}[)\]]|#\d+|(?<=[.?!。])\s{_ID})\W?$")
_NUMBER = re.compile(r"\b[^\W\d]*+\d\w*")
_OPERATOR = re.compile(r" (?<=\d )([^\w\s()]) (?=\d)")  # 3+4 is one value, and not the same as 4+3
_SENTENCE = re.compile(r"[^.!?。\n]+[.!?。]?")
_UNSPACED_PAIR = re.compile(rf"([{UNSPACED}])(?= ([{UNSPACED}]))")


def repeats(corpus: Corpus, passages: np.ndarray) -> np.ndarray:
    """A label for each distinct row, shared by its copies and rewordings. `passages` labels the same rows."""
    readings, texts = _without_tags(corpus)
    places = numbered(texts)
    firsts = np.unique(places, return_index=True)[1]
    readings, texts, answers = [readings[i] for i in firsts], [texts[i] for i in firsts], corpus.answers[firsts]
    answered = np.array([bool(reading.answer) for reading in readings])

    # Numbers that never change the answer only tell the copies apart.
    labels = np.arange(len(texts))
    families, agreed = by_answer(numbered(_NUMBER.sub("0", text) for text in texts), answers)
    labels = joined(labels, *linked(families[agreed & answered], labels[agreed & answered]))

    whole = _View(texts, answers)
    first, second, likeness = _compare(whole, readings, texts, passages[firsts])
    likeness[~answered[first]] = 0
    # Having the same answer says less where that answer is common.
    needed = LIKENESSES[-1] + np.bincount(answers)[answers[first]] / len(answers) / 3
    stages = {}
    for least in LIKENESSES:
        alike = likeness >= np.maximum(least, needed)
        stages[least] = labels = joined(labels, first[alike], second[alike], family_limit(len(texts)))
    topical = np.isin(answers, whole.topics(labels))
    labels = np.where(topical | (topical.mean() > 0.5), len(texts) + stages[ON_A_TOPIC], labels)
    return np.unique(labels, return_inverse=True)[1][places]


def _compare(
    whole: "_View", readings: Sequence[Reading], texts: Sequence[str], passages: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of rows that may be rewordings, and their likeness."""
    # Two questions on one text look alike, but for the sentence that asks.
    is_long = np.array([text.count(" ") >= LONG for text in texts])
    has_text = is_long | (np.bincount(passages)[passages] > 1)
    asked = _View([_asked(row) if has else "" for row, has in zip(readings, has_text, strict=True)], whole.answers)
    first, second = np.divmod(np.union1d(whole.candidates(), asked.candidates()), len(texts))
    one_passage = passages[first] == passages[second]
    asks_alike = asked.likeness(first, second)
    asks_alike[~one_passage & ~(is_long[first] & is_long[second])] = np.nan
    stock = one_passage & np.isnan(asks_alike)  # both are asked of other passages too
    asks_alike[stock] = asked.likeness(first[stock], second[stock], plain=True)
    likeness = np.fmin(whole.likeness(first, second), asks_alike)
    return first, second, np.where(whole.have_other_values(first, second), 0, likeness)


def _without_tags(corpus: Corpus) -> tuple[list[Reading], list[str]]:
    """The rows without "Q17:" or "(copy 2)", unless the answer depends on it."""
    readings, texts = list(corpus.readings), list(corpus.texts)
    for index, reading in enumerate(readings):
        question = _FIRST_TAG.sub("", reading.question)
        if tag := _LAST_TAG.search(question, max(len(question) - 60, 0)):
            question = question[: tag.start()]
        if question != reading.question:
            readings[index] = reading._replace(question=question)
            texts[index] = readings[index].text
    for index in np.flatnonzero(~by_answer(numbered(texts), corpus.answers)[1]).tolist():
        readings[index], texts[index] = corpus.readings[index], corpus.texts[index]
    return readings, texts


def _asked(reading: Reading) -> str:
    if (question := spaced(reading.question)).count(" ") < SHORT:
        return question
    sentences = _SENTENCE.findall(reading.question)
    return spaced(" ".join([sentence for sentence in sentences if sentence.endswith("?")] or sentences[-1:]))


class _View:
    """One text of each row, as a set of words that weigh more the rarer they are."""

    def __init__(self, texts: Sequence[str], answers: np.ndarray) -> None:
        # A character says too little, so in unspaced scripts each pair of them is a word.
        texts = [text if text.isascii() else _UNSPACED_PAIR.sub(r"\1\2", text) for text in texts]
        texts = [_OPERATOR.sub(r"\1", text.replace("\n", " ").strip()) for text in texts]
        words, owners, is_number = word_numbers(texts)
        held = csr_array((np.ones(len(words), bool), (owners, words)))
        holders = np.bincount(held.indices)
        commonest_first = np.argsort(-holders, kind="stable")
        self._words, self._holders = held[:, commonest_first].sorted_indices(), holders[commonest_first]
        self._weights = np.log1p(len(texts) / np.maximum(self._holders, 2))
        # A number that one row alone has may be an id.
        self._is_value = (is_number[commonest_first] & (self._holders > 1)).astype(float)
        self.answers = answers
        self._cores = self._without_rivals_words()

    def _without_rivals_words(self) -> csr_array:
        """Each row's words, less those that it shares with two similar rows that have other answers."""
        words, ends = self._words, self._words.indptr.tolist()
        spelt = words.indices.astype(">u4").tobytes()
        # Sorted by their words, commonest first, the rows of one frame or passage lie side by side.
        order = np.array(sorted(range(len(self.answers)), key=lambda row: spelt[4 * ends[row] : 4 * ends[row + 1]]))
        runs = np.flatnonzero(np.diff(self.answers[order], prepend=-1, append=-1))
        run = np.repeat(np.arange(len(runs) - 1), np.diff(runs))[np.argsort(order)]
        padded = np.append(order, 0)
        before, after = (
            words.multiply(words[padded[place]]).multiply(((place >= 0) & (place < len(order)))[:, None]).tocsr()
            for place in (runs[run] - 1, runs[run + 1])
        )
        nearer = (before @ self._weights >= after @ self._weights)[:, None]
        return csr_array(words > before.multiply(nearer) + after.multiply(~nearer))

    def candidates(self) -> np.ndarray:
        """Pairs of rows with rare words or numbers that go with their answer alone, as first × rows + second."""
        words, count = self._words[:, self._holders > 1].sorted_indices(), len(self.answers)
        lengths, hashes = np.diff(words.indptr), scrambled(words.indices)
        keys, owners = [], []
        for rarer, commoner in combinations_with_replacement(range(1, KEY_WORDS + 1), 2):
            owners.append(np.flatnonzero(lengths >= commoner))
            ends = words.indptr[owners[-1] + 1]
            keys.append(hashes[ends - rarer] + hashes[ends - commoner])
        # A template's rows differ only in all their words, or all their numbers, taken together.
        for whole in (words, self._words[:, self._is_value > 0]):
            owners.append(np.flatnonzero(np.diff(whole.indptr)))
            keys.append(np.add.reduceat(scrambled(whole.indices), whole.indptr[owners[-1]]) + np.uint64(len(keys)))
        rows = np.concatenate(owners)
        families, agreed = by_answer(np.concatenate(keys), self.answers[rows])
        first, second = linked(families[agreed], rows[agreed], reach=3)
        return np.minimum(first, second) * count + np.maximum(first, second)

    def likeness(self, first: np.ndarray, second: np.ndarray, plain: bool = False) -> np.ndarray:
        """How much of what sets each row apart the other has too, or NaN if nothing does. `plain` counts all words."""
        words = self._words if plain else self._cores
        shared = self._shared(words, first, second, self._weights) + self._shared(words, second, first, self._weights)
        totals = words @ self._weights
        with np.errstate(invalid="ignore"):
            return shared / (totals[first] + totals[second])

    def have_other_values(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each of the two rows has a number that the other lacks."""
        values = self._words @ self._is_value
        return np.minimum(values[first], values[second]) > self._shared(self._words, first, second, self._is_value)

    def topics(self, labels: np.ndarray) -> np.ndarray:
        """The answers with a word that runs through their clusters, and seldom through the others."""
        firsts = np.unique(labels, return_index=True)[1]
        words, answers = self._words[firsts].astype(np.int32), self.answers[firsts]
        members = csr_array((np.ones(len(firsts), np.int32), (answers, np.arange(len(firsts)))))
        counts = (members @ words).tocoo()
        size = np.bincount(answers)[counts.row]
        share = counts.data / size
        elsewhere = (words.sum(axis=0)[counts.col] - counts.data) / np.maximum(len(firsts) - size, 1)
        return counts.row[(counts.data >= 4) & (share >= 0.4) & (share >= 4 * elsewhere)]

    def _shared(self, words: csr_array, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight of the first rows' `words` that the second rows have."""
        batches = len(first) * self._words.nnz // len(self.answers) // BATCH + 1
        pairs = zip(np.array_split(first, batches), np.array_split(second, batches), strict=True)
        return np.concatenate([words[one].multiply(self._words[other]) @ weights for one, other in pairs])
