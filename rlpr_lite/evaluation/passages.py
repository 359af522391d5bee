"""Find the rows that ask about one passage, as against those that share an instruction or a template."""

import numpy as np

from rlpr_lite.evaluation.corpus import Corpus, family_limit, joined, linked, scrambled, word_numbers

SHORTEST, LONG = 16, 50  # words in a passage
PHRASE = 6
OWN_PHRASES = 10  # one slot value amid an instruction makes fewer
BULK = 0.6  # a passage that is not long makes up this much of its row, boilerplate aside
COMMON, EVERYWHERE = 1 / 5, 1 / 2  # shares of the rows


def passages(corpus: Corpus) -> np.ndarray:
    """A label for each distinct row. Where rows of several passages would chain, only the longest of each counts."""
    rows, keys, lengths = _stretches(corpus)
    by_length = np.argsort(-lengths, kind="stable")
    longest = by_length[np.unique(rows[by_length], return_index=True)[1]]
    labels = joined(np.arange(len(corpus.texts)), *linked(keys[longest], rows[longest]))
    return joined(labels, *linked(keys, rows), max(COMMON * len(labels), family_limit(len(labels))))


def _stretches(corpus: Corpus) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each passage in each row: the row, a hash of the set of rows that hold it, and its length."""
    count = len(corpus.texts)
    texts = [" ".join(filter(None, text.split("\n"))) for text in corpus.texts]
    words, owners, is_number = word_numbers(texts)
    phrase_holders, _ = _holders(words, owners, PHRASE)
    holders, sets = _holders(words, owners, SHORTEST)

    # A stretch of text that the same rows hold from end to end.
    starts = np.flatnonzero(np.diff(sets, prepend=~sets[:1]))
    lengths = np.diff(starts, append=len(words)) + SHORTEST - 1
    shared = (holders[starts] > 1) & (holders[starts] <= max(EVERYWHERE * count, 2))
    starts, lengths = starts[shared], lengths[shared]
    rows, holders, sets = owners[starts], holders[starts], sets[starts]

    is_own = (phrase_holders > 0) & (phrase_holders <= max(COMMON * count, 3))
    so_far = np.concatenate([[0], is_own.cumsum()])
    inside = so_far[starts + lengths - PHRASE + 1] - so_far[starts]
    outside = np.bincount(owners[is_own], minlength=count)[rows] - inside
    distinctive = (inside >= OWN_PHRASES) | (holders > COMMON * count)
    # Where the rows part ways at a number, they fill in one template. A row's first word may be its id.
    is_value = np.append(is_number[words] & (np.diff(owners, prepend=-1) == 0), False)
    templated = (is_value[starts - 1] & (owners[starts - 1] == rows)) | is_value[starts + lengths]
    found = np.flatnonzero((lengths >= LONG) | (distinctive & ~templated & (lengths >= BULK * (lengths + outside))))

    # Text in many rows is an instruction, unless it is long and not common, or their answers come from it.
    long = (lengths[found] >= LONG) & (holders[found] <= COMMON * count)
    doubtful = found[(holders[found] > min(family_limit(count), max(COMMON * count, 3))) & ~long]
    quoted: dict[int, set[str]] = {}
    for stretch in doubtful:
        row, answers = rows[stretch], quoted.setdefault(sets[stretch], set())
        start, answer = starts[stretch] - np.searchsorted(owners, row), corpus.readings[row].answer
        if f" {answer} " in f" {' '.join(texts[row].split(' ')[start : start + lengths[stretch]])} ":
            answers.add(answer)
    instructions = [stretch for stretch in doubtful if 3 * len(quoted[sets[stretch]]) < holders[stretch]]
    found = np.setdiff1d(found, instructions)
    return rows[found], sets[found], lengths[found]


def _holders(words: np.ndarray, owners: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """For the `length` words from each place on: how many rows hold them, and a hash of that set of rows.

    Both are 0 where the row ends sooner.
    """
    holders, sets = np.zeros(len(words), np.int32), np.zeros(len(words), np.uint64)
    places = np.flatnonzero(owners[: 1 - length] == owners[length - 1 :])
    if not len(places):
        return holders, sets
    mixed, hashes = scrambled(words), np.zeros(len(words) - length + 1, np.uint64)
    for offset in range(length):
        hashes *= np.uint64(1_000_003)
        hashes += mixed[offset : offset + len(hashes)]
    places = places[np.argsort(hashes[places], kind="stable")]
    hashes, rows = hashes[places], owners[places]
    is_first = np.diff(hashes, prepend=~hashes[:1]) != 0
    is_new_row = is_first | (np.diff(rows, prepend=-1) != 0)
    firsts, gram = np.flatnonzero(is_first), is_first.cumsum() - 1
    holders[places] = np.add.reduceat(is_new_row, firsts, dtype=np.int32)[gram]
    sets[places] = np.add.reduceat(scrambled(rows) * is_new_row, firsts)[gram]
    return holders, sets
