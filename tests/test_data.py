"""Rows → problems: columns, answers, conversations and multiple choice."""

import csv
import datetime
import logging

import pytest

from rlpr_lite.errors import UserError
from rlpr_lite.reader import read_problems
from rlpr_lite.records import Problem


def read_one(row, **options):
    (problem,) = read_problems([row], **options)
    return problem


def answers_of(answer):
    return read_one({"question": "q", "answer": answer}).answers


@pytest.mark.parametrize("question", ["question", "Prompt", " PROBLEM ", "instruction", "input"])
@pytest.mark.parametrize("answer", ["Answer", "reference", "output", "target", "Ground Truth", "response"])
def test_usual_names_are_found_and_reported(question, answer, caplog):
    caplog.set_level(logging.INFO, "rlpr_lite")
    assert read_one({question: "q", answer: "a"}) == Problem("q", ("a",))
    assert f"question from {question!r}, answer from {answer!r}" in caplog.text


def test_two_plausible_columns_are_a_question_to_the_user():
    row = {"problem": "p", "prompt": "q", "target": "t", "answer": "a"}
    with pytest.raises(UserError, match="'problem', 'prompt' could be the question"):
        read_one(row)
    with pytest.raises(UserError, match=r"'target', 'answer'.*--answer-column"):
        read_one(row, question_column="prompt")
    problem = read_one(row, question_column="PROMPT", answer_column="answer")
    assert problem == Problem("q", ("a",))
    assert problem.extra == {"problem": "p", "target": "t"}


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"x": "q", "answer": "a"}, {}, "no question column among 'x', 'answer'"),
        ({"question": "q", "y": "a"}, {}, "no answer column"),
        ({"question": "q", "answer": "a"}, {"answer_column": "gold"}, "no column 'gold'"),
        ({"question": "q", "response": "a"}, {"keep_every_row": True}, "no answer column"),
        ({"question": "q", "answer": {"value": 1}}, {}, "--answer-column answer.value"),
        ({"question": "q", "answer": "a" * 20_001}, {}, "row 1: the answer is over 20,000"),
        ({"question": "q" * 1_000_001, "answer": "a"}, {}, "row 1: the row is over 1,000,000"),
        ({"question": "q\ud83d", "answer": "a"}, {}, "row 1: .*half of a Unicode character"),
        ({"question": "q", "answer": ""}, {}, "no usable row"),
        ({"question": "q", "answer": r"\boxed{1} or \boxed{2}"}, {}, "several different"),
        ({"question": "q", "answer": r"\boxed{1"}, {}, "unclosed"),
        ({"question": "q", "choices": "x or y", "answer": "A"}, {}, "not a list"),
        ({"question": "q", "choices": ["x", "y"], "answer": "C"}, {}, "'C' is not one of the choices"),
        ({"question": "q", "choices": ["x", "y"], "answer": 3}, {}, "'3' is not one of the choices"),
        ({"question": "q", "choices": ["1", "2", "3"], "answer": 2}, {}, "cannot tell which choice '2'"),
    ],
)
def test_mistakes_are_named(row, options, message):
    with pytest.raises(UserError, match=message):
        read_one(row, **options)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (0, ["0"]),
        (False, ["false"]),
        (datetime.date(2024, 2, 1), ["2024-02-01"]),
        ([1, 2.5], ["[1, 2.5]"]),
        ([[1, "x"], [None, True]], ['[[1, "x"], [null, true]]']),
        (["Rome", " Rome ", ""], ["Rome"]),
        ('["a", "b"]', ['["a", "b"]']),
        ({"text": ["a", "b"], "answer_start": [0, 4]}, ["a", "b"]),
        ("2 + 2 = 4\n#### 1,000\n", ["1,000"]),
        ("#### Heading\nBody", ["#### Heading\nBody"]),
        (r"So $\boxed{\frac{1}{2}}$.", [r"\frac{1}{2}"]),
        (r"\boxed{\left\{x\right.}", [r"\left\{x\right."]),
        (r"\boxed{3}, that is \boxed{3}", ["3"]),
    ],
)
def test_answers(answer, expected):
    assert answers_of(answer) == tuple(expected)


@pytest.mark.parametrize("answers", [[4, "four"], '[ "4", "four"]'])
def test_a_plural_column_holds_accepted_answers(answers):
    assert read_one({"question": "q", "answers": answers}).answers == ("4", "four")


def test_nested_field_by_name():
    assert read_one({"question": "q", "answer": {"value": 1}}, answer_column="answer.value").answers == ("1",)


def test_empty_rows_are_counted_or_refused_or_kept(caplog):
    rows = [{"question": "q", "answer": answer} for answer in ("a", None, " ", float("nan"))]
    assert len(read_problems(rows)) == 1
    assert "skipped 3 rows with no answer (row 2, row 3, row 4)" in caplog.text
    with pytest.raises(UserError, match="row 2: a row with no answer"):
        read_problems(rows, keep_every_row=True)
    assert [p.answers for p in read_problems(rows, need_answers=False)] == [("a",), (), (), ()]
    assert read_one({"question": "q"}, need_answers=False) == Problem("q", ())


def test_a_response_is_not_the_reference():
    problem = read_one({"question": "q", "answer": "a", "response": "r", "correct": False})
    assert (problem.answers, problem.extra) == (("a",), {"response": "r", "correct": False})


def test_problems_pass_through():
    problems = [Problem(" q ", ("#### 1",))]
    assert read_problems(problems) == problems


def test_context_and_alpaca_input_join_the_question():
    row = {"instruction": "Add.", "input": "1 2", "context": ["One.", "Two."], "output": 3, "system": "s"}
    assert read_one(row) == Problem("One.\n\nTwo.\n\nAdd.\n\n1 2", ("3",), "s")
    assert read_one({"instruction": "Add.", "input": "", "output": 3}).question == "Add."


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": chat(("system", "s"), ("user", [{"type": "text", "text": "q"}]), ("assistant", "a"))},
        {"messages": chat(("system", "s"), ("user", "q"), ("assistant", "other")), "answer": "a"},
        {"messages": '[{"role": "user", "content": "q"}]', "system": "s", "answer": "a"},
        {"prompt": chat(("system", "s"), ("user", "q")), "completion": chat(("assistant", "a"))},
        {"prompt": chat(("system", "s"), ("user", "q")), "reward_model": {"ground_truth": "a"}},
        {"system": "s", "conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
    ],
)
def test_conversations(row):
    assert read_one(row) == Problem("q", ("a",), "s")


def test_earlier_turns_are_kept():
    turns = chat(("user", "q1"), ("assistant", "a1"), ("user", "q2"), ("assistant", "a2"))
    assert read_one({"messages": turns}) == Problem("User: q1\n\nAssistant: a1\n\nUser: q2", ("a2",))


@pytest.mark.parametrize(
    "columns",
    [
        *({"choices": ["red", "blue"], "answer": answer} for answer in ("B", "(b)", "blue", "B. blue", 2)),
        {"options": '["A) red", "B) blue"]', "answer": "B"},
        {"options": {"A": "red", "B": "blue", "C": None}, "answer": "B"},
        {"choices": {"label": ["1", "2"], "text": ["red", "blue"]}, "answerKey": "2"},
        {"A": "red", "B": "blue", "answer": "b"},
        {"Option A": "red", "Option B": "blue", "answer": "B"},
    ],
)
def test_multiple_choice(columns):
    expected = Problem("q\n\nA. red\nB. blue", ("B", "blue"), choices=("red", "blue"))
    assert read_one({"question": "q", **columns}) == expected


@pytest.mark.parametrize(("numbers", "letters"), [([0, 1], "AB"), ([1, 3], "AC"), ([10, 30], "AC")])
def test_the_whole_column_tells_what_a_number_means(numbers, letters):
    problems = read_problems([{"question": "q", "choices": [10, 20, 30], "answer": n} for n in numbers])
    assert "".join(problem.answers[0] for problem in problems) == letters


def test_an_option_that_is_a_letter_does_not_make_another_right():
    assert read_one({"question": "q", "choices": ["B", "O"], "answer": "A"}).answers == ("A",)


def test_a_long_csv_cell_is_read_and_the_processs_field_limit_is_left_alone(tmp_path):
    before = csv.field_size_limit(50)
    try:
        (tmp_path / "rows.csv").write_text(f"question,answer\n{'x' * 500},y\n")
        assert read_problems(tmp_path / "rows.csv")[0].question == "x" * 500 and csv.field_size_limit() == 50
    finally:
        csv.field_size_limit(before)
