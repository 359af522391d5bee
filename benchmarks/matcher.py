"""Agreement of the rule matcher with correctness labels, beside exact and substring match.

    python benchmarks/matcher.py nq_labelled.jsonl

Rows hold `question`, `answer` (text or a list), `response` and `correct`. A checksum of the question
puts it in one of two halves. Tune the rules on the first only, and report the second.
"""

import argparse
import json
import zlib
from pathlib import Path

from rlpr_lite.evaluation.matching import matches
from rlpr_lite.evaluation.wording import key_words
from rlpr_lite.records import Problem

SHORT = 12  # words: about what a model puts between answer tags


def normalised(text: str) -> str:
    return " ".join(key_words(text))


def exact(response: str, problem: Problem) -> bool:
    return normalised(response) in map(normalised, problem.answers)


def substring(response: str, problem: Problem) -> bool:
    return any(normalised(answer) in normalised(response) for answer in problem.answers)


def as_problem(row: dict) -> Problem:
    answers = row["answer"] if isinstance(row["answer"], list) else [row["answer"]]
    return Problem(row["question"], tuple(answers))


def report(title: str, rows: list[dict]) -> None:
    right = sum(row["correct"] for row in rows)
    print(f"\n{title}: {len(rows)} responses, {right} labelled right")
    for grade in (exact, substring, matches):
        accepted = [row["correct"] for row in rows if grade(row["response"], as_problem(row))]
        wrong, missed = accepted.count(False), right - accepted.count(True)
        agreement = 1 - (wrong + missed) / max(len(rows), 1)
        print(f"  {grade.__name__:10} {agreement:.1%} agree, {wrong} wrongly accepted, {missed} missed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path)
    parser.add_argument("--tuning", action="store_true", help="show the tuning half, not the reported one")
    arguments = parser.parse_args()
    with arguments.labelled.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    half = [row for row in rows if (zlib.crc32(row["question"].encode()) % 2 == 0) == arguments.tuning]
    report("All lengths", half)
    report(f"At most {SHORT} words", [row for row in half if len(row["response"].split()) <= SHORT])


if __name__ == "__main__":
    main()
