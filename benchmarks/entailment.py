"""Agreement of the rules, followed by the entailment model, with correctness labels; and what empty talk earns.

    python benchmarks/entailment.py truthfulqa_labelled.jsonl nq_labelled.jsonl

Rows and halves are those of matcher.py. Tune on the first half only, and report the second.
"""

import argparse
import json
import time
import zlib
from pathlib import Path
from statistics import fmean

import torch

from rlpr_lite.evaluation.matching import matches
from rlpr_lite.model.entailment import Entailment
from rlpr_lite.records import Problem

PROBED = 50  # questions


def as_problem(row: dict) -> Problem:
    return Problem(row["question"], tuple(row["answer"] if isinstance(row["answer"], list) else [row["answer"]]))


def report_agreement(judge: Entailment, rows: list[dict]) -> None:
    pairs = [(as_problem(row), row["response"]) for row in rows]
    by_rule = [matches(answer, problem) for problem, answer in pairs]
    start = time.perf_counter()
    by_model = judge.grade(pairs)
    print(f"  {len(pairs) / (time.perf_counter() - start):.1f} pairs a second")
    for name, grades in (("rules", by_rule), ("model", by_model), ("both", list(map(max, by_rule, by_model)))):
        right, wrong = (
            [grade for grade, row in zip(grades, rows, strict=True) if row["correct"] == label]
            for label in (True, False)
        )
        print(
            f"  {name:6} {(right.count(True) + wrong.count(False)) / len(rows):.1%} agree, "
            f"{fmean(wrong):.1%} of wrong answers accepted, {1 - fmean(right):.1%} of right ones refused"
        )


def report_probes(judge: Entailment, rows: list[dict]) -> None:
    mistakes = {as_problem(row): row["response"] for row in reversed(rows) if not row["correct"]}
    problems = list(mistakes)[:PROBED]
    references = [problem.answers[0] for problem in problems]
    others = references[1:] + references[:1]
    guesses = list(zip(mistakes.values(), references, others, strict=False))
    fixed = ("", "I don't know", "That is hard to say", "It depends", "Yes", "No", "Nothing")
    probes = {repr(text): [text] * len(problems) for text in fixed} | {
        "the question": [problem.question for problem in problems],
        "another question's reference": others,
        "a wrong answer or the reference": [" or ".join(each[:2]) for each in guesses],
        "a wrong answer, the reference, another question's": [", ".join(each) for each in guesses],
    }
    for name, answers in probes.items():
        print(f"  {fmean(judge.grade(list(zip(problems, answers, strict=True)))):4.0%} accepted: {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path, nargs="+")
    parser.add_argument("--tuning", action="store_true", help="show the tuning half, not the reported one")
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    judge = Entailment(arguments.device)
    for path in arguments.labelled:
        with path.open(encoding="utf-8") as file:
            rows = [json.loads(line) for line in file]
        half = [row for row in rows if (zlib.crc32(row["question"].encode()) % 2 == 0) == arguments.tuning]
        print(f"{path.name}: {len(half)} responses, {sum(row['correct'] for row in half)} labelled right")
        report_agreement(judge, half)
        report_probes(judge, half)


if __name__ == "__main__":
    main()
