import random

import pytest

from rlpr_lite.evaluation.split import count_duplicates, overlapping, split_off
from rlpr_lite.records import Problem

INSTRUCTION = "Read the following question with care and then give one short answer to it. "


def problems(questions):
    return [Problem(question, (str(index),)) for index, question in enumerate(questions)]


def stories(count, joint=" ", vocabulary=tuple(f"w{i}" for i in range(2000))):
    generator = random.Random(0)
    return [joint.join(generator.choices(vocabulary, k=20)) for _ in range(count)]


def sums(count):
    pick = random.Random(0).randrange
    return [
        f"A farmer has {pick(40)} hens in the yard and buys {pick(40)} more at the market on day {pick(40)} "
        "of the fair. How many hens does the farmer have now?"
        for _ in range(count)
    ]


def test_the_split_is_a_seeded_partition():
    rows = problems(stories(100))
    rest, held = split_off(rows, 20, seed=1)
    assert len(held) == 20
    assert rest == [row for row in rows if row not in held]
    assert held != sorted(held, key=rows.index)
    assert split_off(rows, 20, seed=1) == (rest, held) != split_off(rows, 20, seed=2)


@pytest.mark.parametrize(
    "pairs",
    [
        [(f"What is {i}+1?", f"what is  {i}+1") for i in range(50)],
        [(story, f"Note: {story} Why?") for story in stories(50)],
        [(INSTRUCTION + story, f"{INSTRUCTION}{story} Why?") for story in stories(50)],
        [(story, f"{story}为什么？") for story in stories(50, "", [chr(0x4E00 + i) for i in range(500)])],
    ],
    ids=["short", "near", "boilerplate", "chinese"],
)
def test_twins_stay_together(pairs):
    _, held = split_off(problems(question for pair in pairs for question in pair), 30, seed=0)
    questions = {row.question for row in held}
    assert len(held) == 30
    assert all((first in questions) == (second in questions) for first, second in pairs)


@pytest.mark.parametrize("count", [10, 100, 3000])
def test_templated_data_gets_its_test_set(count):
    rest, held = split_off(problems(sums(count)), count // 5, seed=0)
    assert len(held) == count // 5
    assert not {row.question for row in held} & {row.question for row in rest}


def test_a_template_does_not_loosen_the_other_rows():
    triplets = [f"{story} {ending}" for story in stories(30) for ending in ("Who?", "Why?", "How?")]
    rest, held = split_off(problems(sums(2000) + triplets), 1000, seed=0)
    openings = [{row.question[:60] for row in side if row.question.startswith("w")} for side in (rest, held)]
    assert all(openings)
    assert not openings[0] & openings[1]


@pytest.mark.parametrize(
    ("questions", "rows", "held"),
    [
        ("", 5, 0),
        ("abc", 0, 0),
        ("abc", 9, 2),
        ("aaa", 1, 0),
        ("aaabbb", 1, 3),
        ("aaaabbbbcccc", 7, 8),
        ("?", 1, 0),
    ],
)
def test_size_is_as_near_as_clusters_allow(questions, rows, held):
    assert len(split_off(problems(questions), rows, seed=0)[1]) == held


def test_overlapping():
    seen = [INSTRUCTION + story for story in stories(50)]
    fresh = seen.pop()
    candidates = problems([seen[0].upper(), seen[1] + " Why?", fresh, "Short?"])
    assert overlapping(candidates, problems(seen)) == [True, True, False, False]
    assert overlapping(candidates, []) == [False] * 4


def test_sharing_a_template_and_a_slot_value_is_no_overlap():
    rows = problems(f"{INSTRUCTION}What is {a} + {b}?" for a in range(40) for b in range(15))
    assert not any(overlapping(rows[::2], rows[1::2]))


def test_a_long_chain_of_overlaps_does_not_starve_the_test_set():
    windows = (" ".join(f"w{i}" for i in range(start, start + 12)) for start in range(100))
    assert len(split_off(problems(windows), 20, seed=0)[1]) == 20


def test_count_duplicates():
    assert count_duplicates(problems(["Is 2+3 odd?", "is 2+3  odd", "Is 2-3 odd?", "IS 2+3 ODD!"])) == 2
