import hashlib
import json
import os
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from rlpr_lite.evaluation import split_v2
from rlpr_lite.evaluation.split import clusters, overlapping, split_off
from rlpr_lite.reader.choices import lettered
from rlpr_lite.records import Problem

ROOT = Path(__file__).parents[1]
INSTRUCTION = "Read the following question with care, think it over, and then give one short answer to it in words. "
LATIN = tuple(a + b + c + d for a in "bdfgklmnpr" for b in "aeiou" for c in "klmnprst" for d in "aeiou")
HAN = tuple(chr(0x4E00 + i) for i in range(500))
THAI = tuple(chr(0x0E01 + i) for i in range(46))
COLOURS = ("red", "green", "blue", "black")


def problems(questions):
    return [Problem(question, (str(index),)) for index, question in enumerate(questions)]


def stories(count, words=20, joint=" ", vocabulary=LATIN):
    generator = random.Random(words)
    return [joint.join(generator.choices(vocabulary, k=words)) for _ in range(count)]


def sums(count):
    pick = random.Random(0).randrange
    return [
        Problem(
            f"A farmer has {hens} hens in the yard and buys {more} more at the market on day {day} "
            "of the fair. How many hens does the farmer have now?",
            (str(hens + more),),
        )
        for hens, more, day in dict.fromkeys((pick(90), pick(90), pick(90)) for _ in range(count))
    ]


def example(name):
    lines = (ROOT / "examples" / f"{name}.jsonl").read_text("utf-8").splitlines()
    return [Problem(row["question"], (row["answer"],)) for row in map(json.loads, lines)]


def labelled(families):
    """Each family of questions with one arbitrary label."""
    pick = random.Random(0).choice
    return [[Problem(q, (label,)) for q in family] for family in families for label in [pick(COLOURS)]]


def filled(texts, *frames):
    return labelled([frame.format(text, n=7 * i + j) for j, frame in enumerate(frames)] for i, text in enumerate(texts))


def reworded(text):
    first, *others, last = text.split()
    return f"{text}?", f"Please tell me: {last} {first} {' '.join(others)}?", f"{' '.join(others)} {first} though?"


def shuffled_options(question, in_text):
    generator = random.Random(question)
    right = generator.choice(COLOURS)
    for order in (tuple(generator.sample(COLOURS, 4)) for _ in range(4)):
        yield Problem(
            f"{question}?\n\n{lettered(order)}", ("ABCD"[order.index(right)],), None, () if in_text else order
        )


def on_passages(passages, count, make=lambda text, asked: (f"{text}.\n\n{asked}?", None)):
    """Questions whose answers are words of their passage."""
    asked = iter(stories(len(passages) * count, 6))
    return [
        [
            Problem(question, (text.split()[i % len(text.split())],), system)
            for i in range(count)
            for question, system in [make(text, next(asked))]
        ]
        for text in passages
    ]


def flat(families):
    return [row for family in families for row in family]


FRAMES = ("What colour is the {}?", "Name the shade given to the {}.", "Do you know how the {} was painted?")
REPEATS = {
    "exact": [[Problem(f"What is {i}+1?", (str(i + 1),)), Problem(f"what is  {i} + 1", ("?",))] for i in range(50)],
    "tags": filled(stories(40, 6), "Q{n}: {}?", "{}? (copy {n})", "[id-{n}f] {}?", "{n}. {}?", "ref {n} {}?"),
    "many copies": filled(stories(8, 6), *["Q{n}: {}?"] * 80),
    "id inside": filled(stories(8, 6), *["About ticket {n} again, {}?"] * 80),
    "tagged sums": [
        [Problem(f"Q{a * 99 + b * 3 + i}: What is {a} + {b}?", (str(a + b),)) for i in range(3)]
        for a in range(9)
        for b in range(9)
    ],
    "short": labelled(map(reworded, stories(30, 5) + stories(30, 12))),
    "frames": filled(LATIN[::25], *FRAMES),
    "two slots": filled([f"{a} {b}" for a in LATIN[:9] for b in LATIN[-9:]], *FRAMES),
    "instruction": filled(LATIN[::25], *(INSTRUCTION * 2 + frame for frame in FRAMES)),
    "template": [[row, replace(row, question=f"Kindly solve this. {row.question} Thanks!")] for row in sums(60)],
    "options": [list(shuffled_options(story, in_text=False)) for story in stories(40, 6)],
    "options in the text": [list(shuffled_options(story, in_text=True)) for story in stories(40, 6)],
    "chinese": filled(stories(50, 9, "", HAN), "{}？", "请问{}呢？"),
    "thai": filled(stories(50, 24, "", THAI), "{}", "ช่วยบอก{}ครับ"),
    "group": [[Problem(word, (word,), group=f"g{i}") for word in LATIN[3 * i : 3 * i + 3]] for i in range(30)],
}
PASSAGES = {
    "few questions": on_passages(stories(30, 60), 3),
    "many questions": on_passages(stories(4, 80), 70),
    "in system": on_passages(stories(10, 60), 40, lambda text, asked: (asked, text)),
    "after the question": on_passages(stories(30, 60), 3, lambda text, asked: (f"{asked}? {text}.", None)),
    "short, inline": on_passages(stories(30), 3, lambda text, asked: (f"{INSTRUCTION}{text} {asked}", None)),
    "chinese": on_passages(stories(30, 40, "", HAN), 3),
    "stock questions": [
        [Problem(f"{text}. {asked}", ("yes" if ord(text[5 * i]) % 2 else "no",)) for i, asked in enumerate(questions)]
        for questions in [("Does she keep cows?", "Is her brother older?", "Was the fence painted?")]
        for text in stories(40, 24)
    ],
}
UNRELATED = {
    "farm": sums(600),
    "workshop": example("workshop"),
    "arithmetic": [Problem(f"{INSTRUCTION}What is {a} + {b}?", (str(a + b),)) for a in range(25) for b in range(25)],
    "mostly no": [Problem(f"Is {n} a multiple of ten?", ("no" if n % 10 else "yes",)) for n in range(300)],
    "the tag matters": [Problem(f"Sample {n}: what is its colour?", (COLOURS[n % 4],)) for n in range(300)],
    "system varies": [Problem("How many hens?", row.answers, row.question) for row in sums(300)],
    "one document": [Problem(q, (COLOURS[i % 4],), stories(1, 300)[0]) for i, q in enumerate(stories(200, 7))],
    "three prompts": [Problem(q, (COLOURS[i % 4],), stories(3, 80)[i % 3]) for i, q in enumerate(stories(200, 7))],
    "topics": [
        Problem(f"{LATIN[i % 5]} {LATIN[-1 - i % 5]} card {text}", (LATIN[i % 5],))
        for i, text in enumerate(stories(200, 3, vocabulary=LATIN[100:200]))
    ],
}


@pytest.mark.parametrize(
    "families", [*REPEATS.values(), *PASSAGES.values()], ids=[*REPEATS, *(f"passage: {name}" for name in PASSAGES)]
)
def test_each_family_is_one_cluster(families):
    tagged = [(number, row) for number, family in enumerate(families) for row in family]
    random.Random(0).shuffle(tagged)
    numbers, rows = zip(*tagged, strict=True)
    labels = clusters(rows)
    assert len(set(zip(numbers, labels, strict=True))) == len(set(labels)) == len(families)


@pytest.mark.parametrize("name", REPEATS)
def test_a_repeat_overlaps_and_a_new_question_does_not(name):
    *known, new = REPEATS[name]
    candidates = [family[0] for family in known] + new
    seen = flat(family[1:] for family in known)
    assert overlapping(candidates, seen) == [True] * len(known) + [False] * len(new)


@pytest.mark.parametrize("name", PASSAGES)
def test_a_new_question_on_a_known_passage_is_no_overlap(name):
    families = PASSAGES[name]
    assert not any(overlapping([family[0] for family in families], flat(family[1:] for family in families)))


def test_a_reworded_question_on_a_known_passage_overlaps():
    rows = flat(PASSAGES["few questions"])
    again = [replace(row, question=row.question.replace("\n\n", "\n\nPlease, ")) for row in rows[::3]]
    assert all(overlapping(again, rows))


@pytest.mark.parametrize("name", UNRELATED)
def test_templates_instructions_and_labels_get_their_test_set(name):
    rows = UNRELATED[name]
    assert len(set(clusters(rows))) >= 0.95 * len(rows)
    assert len(split_off(rows, 50, seed=0)[1]) == 50
    assert sum(overlapping(rows[:50], rows[50:])) <= 5


@pytest.mark.parametrize(
    "rows",
    [
        [Problem(" ".join(LATIN[i : i + 12]), (COLOURS[i // 100],)) for i in range(200)],
        problems(f"{one}. {other}. Why?" for one, other in zip(stories(201, 60), stories(201, 60)[1:], strict=False)),
        [Problem(LATIN[i // 2], ("yes",), group=str((i + 1) // 2)) for i in range(200)],
    ],
    ids=["rewordings", "passages", "groups"],
)
def test_a_chain_does_not_swallow_the_data(rows):
    assert max(Counter(clusters(rows)).values()) <= 10


def test_groups_join_with_repeats_and_an_empty_one_joins_nothing():
    rows = [
        Problem(question, ("1",), group=group)
        for question, group in zip("abbcd", ["x", "x", None, "", ""], strict=True)
    ]
    assert clusters(rows) == [0, 0, 0, 1, 2]
    assert overlapping(rows[3:4], rows[4:]) == [False]


def test_the_split_is_a_seeded_partition():
    rows = problems(stories(100))
    rest, held = split_off(rows, 20, seed=1)
    assert len(held) == 20
    assert rest == [row for row in rows if row not in held]
    assert held != sorted(held, key=rows.index)
    assert split_off(rows, 20, seed=1) == (rest, held) != split_off(rows, 20, seed=2)


@pytest.mark.parametrize("seed", range(10))
def test_large_clusters_are_held_out_whole_and_leave_every_label_in_training(seed):
    rows = [Problem(LATIN[i], (COLOURS[i // 20 % 4],), group=str(i // 20)) for i in range(160)]
    rest, held = split_off(rows, 75, seed)
    assert len(held) == 80
    assert not {row.group for row in rest} & {row.group for row in held}
    assert {row.answers[0] for row in rest} == set(COLOURS)


def test_given_labels_decide_the_split():
    rows = problems("abcd")
    assert sorted(split_off(rows, 2, 0, labels=[5, 9, 9, 5])[1], key=rows.index) in (rows[1:3], rows[::3])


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


def test_nothing_overlaps_nothing():
    assert overlapping(problems("a"), []) == [False] and overlapping([], problems("a")) == []


def test_clusters_are_the_same_in_another_process():
    rows = flat(REPEATS["short"] + PASSAGES["few questions"]) + UNRELATED["topics"]
    code = (
        "import json, sys; from rlpr_lite.evaluation.split import clusters; from rlpr_lite.records import Problem;"
        "print(clusters([Problem(*row) for row in json.load(sys.stdin)]))"
    )
    given = json.dumps([(row.question, row.answers) for row in rows]).encode()
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], input=given, env=environment, cwd=ROOT)
    assert json.loads(printed) == clusters(rows)


def old_outputs(module):
    """A digest of splits and overlaps over every kind of data above."""
    sets = [*map(flat, REPEATS.values()), *map(flat, PASSAGES.values()), *UNRELATED.values(), problems("aaabbb")]
    outputs = [
        ([[row.question for row in side] for side in module.split_off(rows, wanted, seed)], overlap)
        for rows in sets
        for overlap in [module.overlapping(rows[::3], rows[1::3])]
        for seed, wanted in enumerate([1, len(rows) // 4, len(rows)])
    ]
    return hashlib.sha256(json.dumps(outputs).encode()).hexdigest()[:16]


def test_old_runs_get_the_split_that_they_were_trained_with():
    """The digest comes from the code that wrote format 2. Changing the data above needs a new one from split_v2."""
    assert old_outputs(split_v2) == "48c315608d6abe8b"
