"""How well the split keeps related rows together and unrelated rows apart, and how long it takes.

    python benchmarks/split.py [NAME_train.jsonl ...]

The planted sets are model-written. Their labels are drawn at random, so a lookup of the nearest training row
can beat chance only through a leak. A file's `NAME_test.jsonl`, if there is one, is checked for repeats.
"""

import argparse
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from rlpr_lite.evaluation.corpus import read, word_numbers
from rlpr_lite.evaluation.split import clusters, overlapping, split_off
from rlpr_lite.reader import read_problems
from rlpr_lite.reader.choices import lettered
from rlpr_lite.records import Problem

LABELS = ("north", "south", "east", "west")
GROUPS, SEEDS = 150, 5
FRAMES = (
    "Which depot serves {}?",
    "{} is served by which depot?",
    "Name the depot that looks after {}.",
    "Where do deliveries for {} start from?",
    "Sorry to bother you, but which depot covers {}?",
    "I need the warehouse responsible for {}",
    "For {}, what is the depot?",
)
POLITE = ("", "", "Excuse me, ", "I was wondering: ", "Would you kindly tell me ")
TAGS = ("Item {n}) {q}", "{q} [v{n}]", "No. {n} - {q}", "{q} ref {n}", "<{n:x}> {q}", "{q} (variant {n})")

Planter = Callable[[random.Random, str], list[Problem]]

_draw = random.Random(0)
WORDS = ["".join(_draw.choices("aeioubdgklmnprst", k=_draw.randint(3, 8))) for _ in range(5000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prose(draw: random.Random, words: int) -> list[str]:
    return draw.choices(WORDS, cum_weights=ZIPF, k=words)


def frames(draw: random.Random, label: str) -> list[Problem]:
    place = f"{draw.choice(WORDS[:40])} {draw.choice(WORDS[40:2000])}"
    return [Problem(frame.format(place), (label,)) for frame in draw.sample(FRAMES, draw.randint(2, 6))]


def common_parts(draw: random.Random, label: str) -> list[Problem]:
    place = " ".join(draw.choice(WORDS[start : start + 12]) for start in (0, 12, 24))
    return [Problem(frame.format(place), (label,)) for frame in draw.sample(FRAMES, 4)]


def edits(draw: random.Random, label: str) -> list[Problem]:
    words, rows = prose(draw, draw.randint(5, 12)), []
    for _ in range(4):
        edited = draw.sample(words, len(words))[draw.randint(0, 1) :] + prose(draw, draw.randint(0, 2))
        rows.append(Problem(f"{draw.choice(POLITE)}{' '.join(edited)}?", (label,)))
    return rows


def chinese(draw: random.Random, label: str) -> list[Problem]:
    words = ["".join(chr(0x4E00 + draw.randrange(800)) for _ in range(2)) for _ in range(6)]
    turns = ((opening, draw.randrange(6)) for opening in ("", "请问", "麻烦告诉我"))
    return [Problem(opening + "".join(words[turn:] + words[:turn]) + "？", (label,)) for opening, turn in turns]


def copies(draw: random.Random, label: str) -> list[Problem]:
    question = " ".join(prose(draw, draw.randint(5, 12))) + "?"
    return [Problem(tag.format(n=draw.randrange(10_000), q=question), (label,)) for tag in draw.choices(TAGS, k=5)]


def options(draw: random.Random, label: str) -> list[Problem]:
    question = " ".join(prose(draw, 8))
    orders = (tuple(draw.sample(LABELS, 4)) for _ in range(4))
    return [
        Problem(f"{question}?\n\n{lettered(order)}", ("ABCD"[order.index(label)],), None, order) for order in orders
    ]


def passages(draw: random.Random, label: str) -> list[Problem]:
    passage = " ".join(prose(draw, draw.randint(30, 150))) + "."
    asked = (" ".join(prose(draw, 7)) + "?" for _ in range(draw.choice([2, 3, 5, 50])))
    if draw.random() < 0.5:
        return [Problem(question, (label,), passage) for question in asked]
    return [Problem(f"{passage} {question}", (label,)) for question in asked]


def lookup(training: list[Problem], held_out: list[Problem]) -> float:
    """The accuracy of giving the answer of the training row that is nearest by tf-idf."""
    readings = [read(row) for row in training + held_out]
    words, owners, _ = word_numbers([" ".join(reading.text.split()) for reading in readings])
    held = csr_array((np.ones(len(words), bool), (owners, words)))
    vectors = held.multiply(np.log(len(readings) / held.sum(axis=0))).tocsr()
    known = vectors[: len(training)]
    nearest = ((vectors[len(training) :] @ known.T).toarray() / np.sqrt(known.power(2).sum(axis=1))).argmax(axis=1)
    return np.mean([readings[row].answer == readings[len(training) + i].answer for i, row in enumerate(nearest)])


def planted(planter: Planter, seed: int) -> Iterator[float]:
    draw = random.Random(seed)
    tagged = [(group, row) for group in range(GROUPS) for row in planter(draw, draw.choice(LABELS))]
    groups, rows = zip(*draw.sample(tagged, len(tagged)), strict=True)
    labels, found = clusters(rows), defaultdict(set)
    for group, label in zip(groups, labels, strict=True):
        found[group].add(label)
    yield 100 * np.mean([len(parts) == 1 for parts in found.values()])
    yield len(set(labels))
    for units in (range(len(rows)), labels, groups):
        yield 100 * lookup(*split_off(rows, len(rows) // 4, seed, units))


def timed(title: str, rows: list[Problem]) -> None:
    start = time.process_time()
    clusters(rows)
    print(f"{title}: {time.process_time() - start:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    for path in parser.parse_args().files:
        rows = read_problems(path)
        sizes = Counter(clusters(rows))
        line = f"{path.name}: {len(rows)} rows, {len(sizes)} clusters, the largest of {max(sizes.values())}"
        if (test := path.with_name(path.name.replace("_train", "_test"))) != path and test.exists():
            seen = overlapping(read_problems(test), rows)
            line += f"; {sum(seen)} of {len(seen)} test rows repeat one"
        print(line)

    print(f"\n{GROUPS} groups, mean of {SEEDS} seeds: % kept whole, clusters, lookup % split by row, cluster, group")
    for planter in (frames, edits, chinese, copies, options, passages, common_parts):
        means = np.mean([list(planted(planter, seed)) for seed in range(SEEDS)], axis=0)
        print(f"{planter.__name__:14}" + "".join(f"{mean:6.0f}" for mean in means))

    draw = random.Random(0)
    timed("\n100,000 short rows", [row for _ in range(25_000) for row in edits(draw, draw.choice(LABELS))])
    texts = [" ".join(prose(draw, 500)) for _ in range(4000)]
    asked = [f"{text}.\n\n{' '.join(prose(draw, 8))}?" for text in texts * 5]
    timed("20,000 rows of 500 words", [Problem(question, (draw.choice(WORDS),)) for question in asked])


if __name__ == "__main__":
    main()
