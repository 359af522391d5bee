"""Where data could be misread, reading stops, and each flag that the message names settles it."""

import json
import re
import shlex
from pathlib import Path

import pytest

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.matching import matches
from rlpr_lite.reader import read_problems

FLAGS = re.compile(r"(?:--no-header|--[a-z-]+ (?:'[^']*'|[\w.-]*\w))(?: --[a-z-]+ (?:'[^']*'|[\w.-]*\w))*")
METALS = "Which is a metal?\n\nA. neon\nB. zinc\nC. iron"
CLAUSE = "The seller pays for any damage in transit."


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def metals(**columns):
    return lines({"question": "Which is a metal?", "options": ["neon", "zinc", "iron"]} | columns)


def row(question, *answers, **others):
    return {"question": question, "answers": list(answers)} | others


def chosen(*answers):
    return row(METALS, *answers, choices=["neon", "zinc", "iron"])


QUESTIONS = {
    "unused.tsv": (
        f"index\tquestion\tClause text\tanswer\n0\tWho pays?\t{CLAUSE}\tseller\n",
        {
            "--context-column 'Clause text'": row(f"{CLAUSE}\n\nWho pays?", "seller"),
            "--reasoning-column 'Clause text'": row("Who pays?", "seller", reasoning=CLAUSE),
            "--ignore-column 'Clause text'": row("Who pays?", "seller"),
        },
    ),
    "escape-in-name.jsonl": (
        lines({"question": "Who pays?", "a\x1b[2J": CLAUSE, "answer": "seller"}),
        {
            "--context-column 'a [2J'": row(f"{CLAUSE}\n\nWho pays?", "seller"),
            "--reasoning-column 'a [2J'": row("Who pays?", "seller", reasoning=CLAUSE),
            "--ignore-column 'a [2J'": row("Who pays?", "seller"),
        },
    ),
    "field.jsonl": (
        lines({"question": {"stem": "Who pays?", "clause": CLAUSE}, "answer": "seller"}),
        {
            "--context-column question.clause": row(f"{CLAUSE}\n\nWho pays?", "seller"),
            "--reasoning-column question.clause": row("Who pays?", "seller", reasoning=CLAUSE),
            "--ignore-column question.clause": row("Who pays?", "seller"),
        },
    ),
    "two-questions.jsonl": (
        lines({"input": CLAUSE, "question": "Who pays?", "answer": "seller"}),
        {
            "--context-column input": row(f"{CLAUSE}\n\nWho pays?", "seller"),
            "--ignore-column input": row("Who pays?", "seller"),
        },
    ),
    "two-answers.csv": (
        "question,answer,target\nWho pays?,seller,The seller has to pay.\n",
        {
            "--answer-column answer": row("Who pays?", "seller"),
            "--answer-column target": row("Who pays?", "The seller has to pay."),
        },
    ),
    "citation.csv": (
        f"Question,Response,Reference\nWho pays?,seller,{CLAUSE}\n",
        {
            "--context-column Reference": row(f"{CLAUSE}\n\nWho pays?", "seller"),
            "--ignore-column Reference": row("Who pays?", "seller"),
            "--answer-column Reference": row("Who pays?", CLAUSE),
        },
    ),
    "two-solutions.csv": (
        "question,answer,rationale,explanation\nWho pays?,seller,See clause 4.,It says so.\n",
        {
            "--reasoning-column rationale": row("Who pays?", "seller", reasoning="See clause 4."),
            "--reasoning-column explanation": row("Who pays?", "seller", reasoning="It says so."),
        },
    ),
    "two-systems.csv": (
        "question,answer,system,system_prompt\nWho pays?,seller,Be brief.,Be kind.\n",
        {
            "--ignore-column system": row("Who pays?", "seller", system="Be kind."),
            "--ignore-column system_prompt": row("Who pays?", "seller", system="Be brief."),
        },
    ),
    "object.jsonl": (
        lines({"question": "Who pays?", "answer": {"value": "seller", "page": 3}}),
        {"--answer-column answer.value": row("Who pays?", "seller")},
    ),
    "endings.jsonl": (
        lines({"question": "Which is a metal?", "endings": ["neon", "zinc", "iron"], "answer": "B"}),
        {"--choices-column endings": chosen("B", "zinc"), "--ignore-column endings": row("Which is a metal?", "B")},
    ),
    "series.csv": (
        "question,opa,opb,opc,answer\nWhich is a metal?,neon,zinc,iron,B\n",
        {
            "--choices-column opa --choices-column opb --choices-column opc": chosen("B", "zinc"),
            "--ignore-column opa --ignore-column opb --ignore-column opc": row("Which is a metal?", "B"),
        },
    ),
    "choices-in-a-sentence.csv": (
        "question,choices,answer\nWhich is a metal?,neon or zinc,zinc\n",
        {"--context-column choices": row("neon or zinc\n\nWhich is a metal?", "zinc")},
    ),
    "position.jsonl": (
        metals(answer=2),
        {"--choice-answers from-0": chosen("C", "iron"), "--choice-answers from-1": chosen("B", "zinc")},
    ),
    "letter-or-text.jsonl": (
        lines({"question": "q", "choices": ["C", "Go", "Java"], "answer": "C"}),
        {
            "--choice-answers letter": row("q\n\nA. C\nB. Go\nC. Java", "C", "Java", choices=["C", "Go", "Java"]),
            "--choice-answers text": row("q\n\nA. C\nB. Go\nC. Java", "A", choices=["C", "Go", "Java"]),
        },
    ),
    "select-all.jsonl": (
        metals(answer=["B", "C"]),
        {"--list-answers any": chosen("B", "C", "zinc", "iron"), "--list-answers all": chosen("B, C", "zinc, iron")},
    ),
    "list.jsonl": (
        lines({"question": "q", "answer": ["apple", "pear"]}),
        {"--list-answers any": row("q", "apple", "pear"), "--list-answers all": row("q", "apple, pear")},
    ),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_flag_that_a_message_names_settles_it(cli, name):
    content, readings = QUESTIONS[name]
    Path(name).write_text(content)
    code, out, err = cli("data", name)
    assert (code, out) == (2, "") and len(err.splitlines()) <= 2 and "\x1b" not in err
    assert set(FLAGS.findall(err)) == set(readings)
    for flags, expected in readings.items():
        code, out, err = cli("data", name, *shlex.split(flags))
        assert (code, json.loads(out or "null")) == (0, expected), (flags, err)


def test_unknown_names_under_a_title_are_listed(cli):
    Path("a.csv").write_text("Lagerquiz\n\nFrage,Antwort\nWo?,Hier\nWer?,Sie\n")
    code, _, err = cli("data", "a.csv")
    assert code == 2 and "'Frage', 'Antwort' on line 3, under a title" in err and "--question-column" in err
    _, out, _ = cli("data", "a.csv", "--question-column", "Frage", "--answer-column", "Antwort")
    assert list(map(json.loads, out.splitlines())) == [row("Wo?", "Hier"), row("Wer?", "Sie")]


def test_no_header_keeps_every_row_even_one_that_looks_like_a_header(cli):
    pairs = [("hot", "cold"), ("question", "answer"), ("up", "down")]
    Path("a.tsv").write_text("".join(f"{word}\t{opposite}\n" for word, opposite in pairs[::2]))
    assert "--no-header" in cli("data", "a.tsv")[2]
    Path("a.tsv").write_text("".join(f"{word}\t{opposite}\n" for word, opposite in pairs))
    assert list(map(json.loads, cli("data", "a.tsv", "--no-header")[1].splitlines())) == [row(*each) for each in pairs]


def test_options_in_a_table_with_no_header_are_not_dropped(tmp_path):
    (path := tmp_path / "a.csv").write_text("Which is a metal?,neon,zinc,iron,B\n")
    options = {"header": False, "question_column": "1", "answer_column": "5"}
    with pytest.raises(UserError, match="--choices-column 2 --choices-column 3 --choices-column 4"):
        read_problems(path, **options)
    assert read_problems(path, choices_column=["2", "3", "4"], **options)[0].question == METALS


def table(name, value, question="Item {}?"):
    return [{"question": question.format(number), name: value(number), "answer": number} for number in range(30)]


@pytest.mark.parametrize(
    "rows",
    [
        table("facts", lambda number: f"A crate holds {number} jars."),
        table("facts", lambda number: "The last crate is empty." if number == 29 else ""),
        table("facts", lambda number: f"每箱装有{number}个罐子，卖出五个"),
        table("facts", lambda number: [{"text": f"A crate holds {number} jars."}]),
        table("rule", lambda number: "Round every price up."),
        table("formula", lambda number: f"2x+{number}=7"),
        table("word", lambda number: "ab" * (number + 1)),
        table("source", lambda number: f"The cat sat on mat {number}"),
        table("grid", lambda number: [[number, 1], [2, 3]]),
        table("weight", lambda number: 50 + number, question="What is the dose?"),
        table("image", lambda number: {"bytes": b"PNG"}),
    ],
    ids=lambda rows: list(rows[0])[1],
)
def test_a_column_of_facts_is_never_dropped(rows):
    name = list(rows[0])[1]
    with pytest.raises(UserError, match=f"--ignore-column {name}"):
        read_problems(rows)
    assert read_problems(rows, ignore_column=name)[-1].extra == {name: rows[-1][name]}


@pytest.mark.parametrize(
    "rows",
    [
        table("id", lambda number: f"exam of May, part {number}"),
        table("key", lambda number: f"test/algebra/{number}.json"),
        table("page", lambda number: f"https://example.org/?page={number}"),
        table("added", lambda number: f"2024-01-{number + 1:02} 10:00"),
        table("note", lambda number: ["easy one", "hard one"][number % 2]),
        table("topic", lambda number: "Rates, ratios and per cent of a whole"),
        table("score", lambda number: number / 7),
        table("copy", lambda number: f"Item {number}?"),
        table("empty", lambda number: None),
    ],
    ids=lambda rows: list(rows[0])[1],
)
def test_ids_and_tags_need_no_question_and_are_reported(rows, caplog):
    caplog.set_level("INFO", "rlpr_lite")
    assert [problem.question for problem in read_problems(rows)] == [each["question"] for each in rows]
    assert f"not used: {list(rows[0])[1]!r}" in caplog.text


def test_context_columns_come_in_the_order_given_and_the_first_row_is_shown(cli):
    Path("a.csv").write_text("question,a,b,answer\nWho pays?,Second \x1b[2J,First,seller\n")
    _, out, err = cli("data", "a.csv", "--context-column", "b", "--context-column", "a")
    assert json.loads(out)["question"] == "First\n\nSecond \x1b[2J\n\nWho pays?"
    assert re.search(
        r"as the model will see it:\s+question +First\s+Second \\x1b\[2J\s+Who pays\?\s+answer +seller", err
    )


def test_a_misspelt_column_is_refused():
    with pytest.raises(UserError, match="no column 'tpic' among 'question', 'topic'"):
        read_problems(table("topic", str), context_column="tpic")


def test_one_answer_that_is_no_letter_shows_that_all_are_texts():
    rows = [
        {"question": "q", "choices": ["C", "Java", "Python"], "answer": "C"},
        {"question": "q", "choices": ["Quito", "Lima"], "answer": "Lima"},
    ]
    assert [problem.answers for problem in read_problems(rows)] == [("A",), ("B", "Lima")]


def test_lists_that_repeat_themselves_among_single_answers_are_alternatives():
    aliases = [[name, f"the {name}"] for name in ("Nile", "Alps", "Moon")]
    rows = [{"question": "q", "answer": answer} for answer in (*aliases, ["Oslo"], ["Lima"], ["Rome"])]
    assert read_problems(rows)[0].answers == ("Nile", "the Nile")
    with pytest.raises(UserError, match="--list-answers"):
        read_problems(rows[:3])


@pytest.mark.parametrize("answer", ["B, C", "BC", "B and C", ["B", "C"], ["zinc", "iron"]])
def test_all_of_the_chosen_options_are_needed_and_no_others(answer):
    options = {"list_answers": "all"} if isinstance(answer, list) else {}
    (problem,) = read_problems([json.loads(metals(answer=answer))], **options)
    assert all(matches(said, problem) for said in ("B, C", "C and B", "BC", "iron, zinc"))
    assert not any(matches(said, problem) for said in ("B", "zinc", "A, B, C", "A, B"))


def test_a_ranking_of_every_option_keeps_its_order():
    (problem,) = read_problems([json.loads(metals(answer="C, A, B"))])
    assert matches("CAB", problem) and not matches("A, B, C", problem)
