"""How often the rule matcher accepts a wrong answer and refuses a right one, beside exact and substring match.

    python benchmarks/matcher.py nq_labelled.jsonl
    python benchmarks/matcher.py gsm8k_labelled.jsonl --last-line
    python benchmarks/matcher.py banking_test.jsonl

Rows hold `question` and `answer` (text or a list). With `response` and `correct`, those are graded. Without,
each row's own answer is put in a right sentence, and other rows' answers in wrong ones.
A checksum of the question puts it in one of two halves. Tune the rules on the first only, and report the second.
"""

import argparse
import json
import random
import zlib
from pathlib import Path

from rlpr_lite.evaluation.matching import matches
from rlpr_lite.evaluation.wording import key_words
from rlpr_lite.records import Problem

SHORT = 12  # words: about what a model puts between answer tags
RIGHT = ("{own}", "**{own}**", "It is {own}.", "Answer: {own}")
WRONG = ("{other}", "It is {other}.", "{own} or {other}", "{own}, {other}", "{other}\n{own}", "It is not {own}.")

Case = tuple[str, Problem, bool]  # a response, its problem, and whether it is right


def normalised(text: str) -> str:
    return " ".join(key_words(text))


def exact(response: str, problem: Problem) -> bool:
    return normalised(response) in map(normalised, problem.answers)


def substring(response: str, problem: Problem) -> bool:
    return any(normalised(answer) in normalised(response) for answer in problem.answers)


def as_problem(row: dict) -> Problem:
    answers = row["answer"] if isinstance(row["answer"], list) else [row["answer"]]
    return Problem(f"{row.get('context', '')}\n\n{row['question']}".strip(), tuple(answers))


def labelled_cases(rows: list[dict], last_line: bool) -> list[Case]:
    responses = (row["response"].strip().split("\n")[-1] if last_line else row["response"] for row in rows)
    return [(response, as_problem(row), row["correct"]) for response, row in zip(responses, rows, strict=True)]


def framed_cases(rows: list[dict]) -> list[Case]:
    draw, problems, cases = random.Random(0), list(map(as_problem, rows)), []
    for problem in problems:
        own = problem.answers[0]
        other = draw.choice([each.answers[0] for each in problems if not exact(each.answers[0], problem)])
        cases += [(frame.format(own=own, other=other), problem, frame in RIGHT) for frame in RIGHT + WRONG]
    return cases


def report(title: str, cases: list[Case]) -> None:
    right = sum(correct for *_, correct in cases)
    wrong = len(cases) - right
    print(f"\n{title}: {right} right and {wrong} wrong responses")
    for grade in (exact, substring, matches):
        accepted = [correct for response, problem, correct in cases if grade(response, problem)]
        lenient, strict = accepted.count(False), right - accepted.count(True)
        print(
            f"  {grade.__name__:10} wrongly accepted {lenient} ({lenient / max(wrong, 1):.1%}),"
            f" wrongly refused {strict} ({strict / max(right, 1):.1%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--last-line", action="store_true", help="grade only the last line of each response")
    parser.add_argument("--tuning", action="store_true", help="show the tuning half, not the reported one")
    arguments = parser.parse_args()
    with arguments.data.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    half = [row for row in rows if (zlib.crc32(row["question"].encode()) % 2 == 0) == arguments.tuning]
    cases = labelled_cases(half, arguments.last_line) if "response" in rows[0] else framed_cases(half)
    report("All lengths", cases)
    report(f"At most {SHORT} words", [case for case in cases if len(case[0].split()) <= SHORT])


if __name__ == "__main__":
    main()
