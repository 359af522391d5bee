import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlpr_lite.evaluation import maths
from rlpr_lite.evaluation.matching import canonical, extract_answer, matches
from rlpr_lite.reader.solutions import solved
from rlpr_lite.records import Problem

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
prose = st.text(st.characters(exclude_characters="<\\{}"))
content = prose.filter(str.strip)
pieces = [
    "<answer>",
    "</answer>",
    "</think>",
    "\\boxed{",
    "{",
    "}",
    "\\",
    " ",
    "7",
    "x",
    "/0",
    "=",
    "[",
    "]",
    ",",
]
tag_soup = st.lists(st.sampled_from(pieces)).map("".join)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("<think>\\boxed{1}</think> 2 <answer> 3 </answer>", "3"),
        ("<answer>1</answer> on reflection <answer>2</answer>", "2"),
        ("I will use <answer> tags. <answer>2</answer></answer>", "2"),
        ("\\boxed{1} then \\boxed{\\frac{1}{2}}", "\\frac{1}{2}"),
        ("<think>\\boxed{1}</think> 3", "3"),
        ("<think><answer>1</answer></think> So \\boxed{3}", "3"),
        ("<think>\\boxed{1}</think>\n", "1"),
        ("so $\\fbox{13}$", "13"),
        ("so $\\boxed 2$.", "2"),
        ("I use \\boxed to mark it", None),
        ("\\boxed{\\{1, 2\\}} and \\boxed{3", "\\{1, 2\\}"),
        ("<answer> </answer> \\boxed{4}", "4"),
        ("<think>hm</think> Paris\n", "Paris"),
        ("<think>hm</think><answer>Paris", "Paris"),
        ("<think>hm</think><answer></answer>", None),
        ("<think>still thinking", None),
        ("", None),
    ],
)
def test_extraction(response, answer):
    assert extract_answer(response) == answer


@seeded
@given(tag_soup, content, prose)
def test_the_last_tags_win_over_anything_before(before, answer, after):
    assert extract_answer(f"{before}<answer>{answer}</answer>{after}") == answer.strip()


@seeded
@given(prose, st.recursive(content, lambda inner: st.builds("{}{{{}}}".format, prose, inner), max_leaves=4))
def test_boxed_braces_nest(before, answer):
    assert extract_answer(f"{before}\\boxed{{{answer}}}}}") == answer.strip()


@seeded
@given(tag_soup)
def test_an_extracted_answer_is_never_blank(response):
    answer = extract_answer(response)
    assert answer is None or answer == answer.strip() != ""


@seeded
@given(st.text() | tag_soup)
def test_any_text_matches_itself_and_not_a_stranger(text):
    assert isinstance(canonical(text), str)
    assert matches(f"q {text}", Problem("", (f"q {text}",)))
    assert not matches(text, Problem("", ("Ouagadougou", "[Lomé, Accra]")))


def test_degenerate_responses():
    assert extract_answer("\\boxed{" * 50_000 + "<answer>" * 50_000) is None
    assert not matches("9" * 50_000, Problem("", ("9",)))
    assert not matches("[" * 400 + "]" * 400, Problem("", ("[1]",)))
    assert canonical("9" * 50_000) == "9" * 50_000


# reference: (right answers, wrong answers)
CASES = {
    "Paris": (
        ["paris", "PARIS!", "**Paris**", "\\text{Paris}", "It is Paris.", "The answer is Paris",
         "The capital is Paris.", "Paris. That city has held the government for centuries."],
        ["", "Parisian", "Paris or Lyon", "Paris, Lyon", "Paris and Lyon", "Paris/Lyon", "paris lyon nice",
         "not Paris", "It isn't Paris", "Paris\nLyon", "It is Paris. It is Lyon.", "it is paris, lyon",
         "It is Lyon, Paris", "It is Paris but also Lyon", "it is paris it is lyon", "Maybe Paris",
         "It is Paris. No, the government actually sits in Lyon these days."],
    ),
    "The Beatles": (["beatles", "the Beatles."], ["The"]),
    "José Martí": (["josé martí"], ["José", "Jose Marti"]),
    "Virginia": ([], ["West Virginia", "It is West Virginia"]),
    "U.S.A.": (["USA"], []),
    "vitamin A": (["Vitamin a"], ["vitamin", "vitamin B"]),
    "C++": (["c++."], ["C", "C#"]),
    "O-": ([], ["O+", "O"]),
    "4 July 1776": (["July 4th, 1776"], ["July 5, 1776", "4"]),
    "北京": (["北京。", "答案是北京"], ["北京或上海", "不是北京", "北京、上海", "南京", "北京大学"]),
    "かき": ([], ["かぎ"]),
    "दिल": ([], ["दाल"]),
    "1000": (["1,000", "$1,000.00", "1e3", "1 \\times 10^{3}", "one thousand", "1{,}000"], ["100", "1.000"]),
    "5": (["$5", "\\$5", "5 kg", "5kg", "five", "+5", "5.0", "５", "5个", "5 times", "$5$", "\\boxed{5}"],
          ["-5", "−5", "-$5", "15", "5.5", "5x", "5 million", "5²", "5/0", "x > 5", "x != 5"]),
    "-3": (["−3", "negative three", "x = -3"], ["3"]),
    "1/2": (["0.50", ".5", "\\frac{1}{2}", "½", "2/4", "50%"], ["1", "2", "12"]),
    "1.5": (["1 1/2", "1½", "1\\frac{1}{2}"], ["15", "1"]),
    "1": (["one"], ["12", "1/2", "one or two", "no one", "one half"]),
    "13": (["6 + 7 = 13", "The total is 13 apples.", "13. So 13 apples.", "x = 6 + 7 = 13"],
           ["12 or 13", "12, 13", "13 12", "12-13", "13 and 14", "not 13", "more than 13", "13 + 1",
            "13 + 1 = 14", "x = 12, x = 13", "12 or x = 13", "6 + 7", "13 apples, 14 apples"]),
    "5 kg": (["5", "5 kilograms", "5.0kg"], ["5 g", "6 kg"]),
    "3.14": (["3.14159", "\\pi"], ["3.1", "3.15"]),
    "0.25": (["25%"], ["0.254", "0.3"]),
    "1e-9": (["10^{-9}"], ["2e-9", "0"]),
    "1969": (["It was on July 20, 1969."], ["1969 or 1970"]),
    "true": (["True", "yes", "Yes, it is.", "The claim is true."],
             ["no", "not true", "true or false", "Yes, no"]),
    "No": (["false", "No, it isn't."], ["yes", "No idea", "no one knows"]),
    "[1, 2]": (["[1,2]", "1, 2", "[1.0, 2]", "1 and 2", "x = [1, 2]"], ["(1, 2)", "[2, 1]", "1", "[1, 2, 3]", "12"]),
    '["a b", [0.5, true]]': (["['A b', [1/2, True]]"], ["['a b', [0.5, false]]"]),
    "(b)": (["B", "b) the second"], ["a", "B, C", "(b) or (c)"]),
    "\\frac{a}{b}": (["a/b"], ["b/a"]),
    "2\\sqrt{2}": (["\\sqrt{8}", "$2 \\sqrt 2$", "sqrt(8)", "x = √8"],
                   ["2", "\\sqrt{8} or 3", "\\sqrt{8}, 3"]),
    "x^2 + 2x + 1": (["(x+1)^2", "(x+1)²"], ["x^2 - 2x + 1", "1"]),
    "0": (["\\cos(\\pi/2)"], ["e^{-50}"]),
    "\\begin{pmatrix} 1 \\\\ 2 \\end{pmatrix}": (["\\begin{pmatrix}1\\\\2\\end{pmatrix}"], ["1, 2, 3"]),
    "-x": ([], ["x"]),
    "a, b, c": (["A B C"], ["b, a, c"]),
    "x+1": (["1 + x"], ["x-1"]),
}  # fmt: skip


@pytest.mark.parametrize("reference", CASES)
def test_grades(reference):
    right, wrong = CASES[reference]
    assert [answer for answer in right + wrong if matches(answer, Problem("", (reference,)))] == right


TRADES = (Path(__file__).parent / "matching_cases.jsonl").read_text("utf-8").splitlines()  # model-written


@pytest.mark.parametrize("case", list(map(json.loads, TRADES)), ids=lambda case: case["reference"])
def test_grades_across_trades(case):
    problem = Problem(case["question"], (case["reference"],), choices=tuple(case.get("choices", ())))
    assert [answer for answer in case["right"] + case["wrong"] if matches(answer, problem)] == case["right"]


@seeded
@given(st.sampled_from(["{}", "It is {}.", "{} mg", "v{}"]), st.text("0123456789", min_size=1, max_size=9), st.data())
def test_a_changed_digit_is_never_forgiven(frame, digits, data):
    place = data.draw(st.integers(0, len(digits) - 1))
    changed = f"{digits[:place]}{(int(digits[place]) + 1) % 10}{digits[place + 1 :]}"
    assert not matches(frame.format(changed), Problem("", (frame.format(digits),)))


def test_a_denial_is_excused_only_where_the_question_has_it():
    problem = Problem("Of 120 girls, 80 are in the choir. How many are not in it?", ("40",))
    assert matches("So 120 - 80 = 40 girls are not in the choir.", problem)
    assert not matches("It is not 40.", problem)


@pytest.mark.parametrize(("solution", "answer"), [("So $\\fbox{13}$.", "13"), ("So $\\boxed 2$.", "2")])
def test_a_reference_is_reduced_to_any_kind_of_box(solution, answer):
    assert solved(solution)[0] == answer


def test_any_accepted_answer_is_right():
    problem = Problem("Who wrote it?", ("Mark Twain", "Samuel Clemens"))
    assert matches("samuel clemens", problem)
    assert matches("Mark Twain (Samuel Clemens)", problem)
    assert not matches("Mark Twain, Bret Harte", problem)


@pytest.mark.parametrize(
    ("question", "reference", "right", "wrong"),
    [
        ("Which is bigger, the cat or the dog?", "dog", "The dog is bigger.", "It is the cat, the dog"),
        ("Ann built it and Bo sold it. Who sold it?", "Bo", "Bo sold it.", "Ann built it and Bo sold it."),
        ("How many eggs are in 3 boxes of 6?", "18", "The 3 boxes hold 18 eggs.", "3, 6, 18"),
        ("Ann has 3 and Bo has 6. What is the most?", "6", "6", "Ann has 3 and Bo has 6."),
        ("Add 40 and 2.", "42", "The sum of 40 and 2 is 42.", "40, 2 and 42"),
        ("What is 2^10?", "1024", "2^10 = 1024", "2^{10}"),
        ("What is 12 / 4?", "3", "3", "12/4"),
        ("Expand (x+1)^2.", "x^2+2x+1", "1+2x+x^2", "(x+1)^2"),
    ],
)
def test_copying_the_question_is_not_answering(question, reference, right, wrong):
    problem = Problem(question, (reference,))
    assert matches(right, problem)
    assert not matches(wrong, problem)


@pytest.mark.parametrize("answers", [("B",), ("Venus",), ("B", "Venus")])
def test_multiple_choice(answers):
    problem = Problem("Which is hottest?\nA. Mars\nB. Venus\nC. Earth", answers, None, ("Mars", "Venus", "Earth"))
    right = ["B", "b", "(B)", "B.", "B. Venus", "Option B", "The answer is B", "venus",
             "Venus is hottest", "B Venus", "Venus (B)", "The hottest is B.", "Antwort: B",
             "B because Mars is cold", "B. Venus. It is hotter than Mars in every season."]  # fmt: skip
    wrong = ["A", "Mars", "A. Venus", "B. Mars", "A or B", "B, C", "B. Venus C. Earth", "Venus, Mars",
             "not B", "A is B", "It is not option B", "B) or C)", "D",
             "A. Mars\nB. Venus\nC. Earth", "Venus (A)", "Not: B", "A because B", "B. Actually C"]  # fmt: skip
    assert [answer for answer in right + wrong if matches(answer, problem)] == right


def test_options_that_look_like_hedges_or_letters():
    assert matches("none of the above", Problem("", ("B",), choices=("12", "None of the above")))
    assert matches("B. A and C", Problem("", ("B",), choices=("x", "A and C", "y")))
    blood_groups = Problem("", ("A",), choices=("B", "A", "O"))
    assert matches("A", blood_groups)
    assert not matches("B", blood_groups)


def test_canonical_groups_equal_answers_only():
    groups = [
        ["0.5", "1/2", "\\frac{1}{2}", "$0.50"],
        ["13", "6 + 7 = 13", "13 apples", "The total is 13 apples."],
        ["-13"],
        ["12 or 13"],
        ["The Café", "café."],
        ["yes", "True"],
        ["[1, 2]", "[1.0,2]"],
        ["x + 1", "x+1"],
        ["x - 1"],
        ["A", "(a)"],
        ["Apollo 13"],
        ["13 March", "March 13th"],
        ["120/80"],
        ["90/60"],
        ["(1, 2)"],
    ]
    keys = [{canonical(answer) for answer in group} for group in groups]
    assert [len(group) for group in keys] == [1] * len(groups)
    assert len(set.union(*keys)) == len(groups)


def test_runaway_maths_is_wrong_and_later_answers_are_still_graded_off_the_main_thread(monkeypatch):
    problem = Problem("", ("\\sqrt{12}",))
    with ThreadPoolExecutor(2) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(maths, "SECONDS", 0.3)
            assert not pool.submit(matches, "9^{9^{9^{9}}}", problem).result()
        assert list(pool.map(matches, ["2\\sqrt{3}", "3\\sqrt{2}"], [problem] * 2)) == [True, False]


def test_plain_answers_load_no_heavy_library():
    script = (
        "import sys; from rlpr_lite.evaluation import matching as m\n"
        "for text in ('Paris', '12 or 13', '1/3', 'x-ray'):\n"
        "    m.matches(text, m.Problem('', ('Rome', '5', 'T-shirt', 'AC/DC')))\n"
        "print(bool(m.maths._workers), 'sympy' in sys.modules, 'pint' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False"] * 3
