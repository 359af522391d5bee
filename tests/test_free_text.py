"""References that are sentences get a true measure or none, and never a confident zero."""

import json

import pytest
import tiny

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands.common import grading

SUBJECTS = "bread wine iron rain milk wood salt wool silk clay coal sand".split()  # noqa: SIM905
ENGLISH = [
    {"question": f"What happens to {word}?", "answer": f"Over the years the {word} will slowly change"}
    for word in SUBJECTS
]
GERMAN = [
    {"question": f"Was wird aus {word}?", "answer": f"Mit den Jahren wird sich {word} langsam ändern"}
    for word in SUBJECTS
]
SMALL = dict(samples=1, max_new_tokens=4, template="nothink")


def unavailable(_device):
    raise UserError("Cannot load model.")


def test_an_entailment_model_hears_what_the_rules_reject_with_no_flag(tiny_model, monkeypatch):
    class Half:
        def __init__(self, _device):
            pass

        def grade(self, pairs):
            return [SUBJECTS.index(problem.question.split()[-1][:-1]) % 2 == 0 for problem, _ in pairs]

    monkeypatch.setattr(grading, "Entailment", Half)
    evaluation = rlpr_lite.eval(tiny_model(), ENGLISH, **SMALL)
    assert evaluation.accuracy == 0.5 and evaluation.results[0].settings["entailment"] == grading.ENTAILMENT_MODEL
    monkeypatch.setattr(grading, "Entailment", None)
    assert rlpr_lite.eval(tiny_model(), tiny.ROWS, **SMALL).results[0].settings["entailment"] is None


@pytest.mark.parametrize("rows", [ENGLISH, GERMAN], ids=["no download", "another language"])
def test_without_it_the_references_probability_stands_in(train, tiny_model, monkeypatch, tmp_path, rows):
    monkeypatch.setattr(grading, "Entailment", unavailable if rows is ENGLISH else None)
    run = train(data=rows, holdout=4, steps=8, max_new_tokens=1, recipe="sft", template="answer")
    saved = json.loads((run.path / "verdict.json").read_text())
    assert saved["outcome"] == "cannot be graded" and saved["base"]["accuracy"] is saved["trained"]["accuracy"] is None
    assert saved["trained"]["reference_probability"] > 2 * saved["base"]["reference_probability"] > 0
    assert "cannot be graded" in run.report.read_text(encoding="utf-8") and "0%" not in run.verdict
    assert "cannot be graded" in (rlpr_lite.export(run, out=tmp_path / "model") / "README.md").read_text("utf-8")
    assert "cannot be graded" in repr(rlpr_lite.check(tiny_model(), rows, rows=2, max_new_tokens=2))


def test_eval_says_so_too(cli, tiny_model, tmp_path):
    (tmp_path / "de.jsonl").write_text("".join(json.dumps(row) + "\n" for row in GERMAN))
    code, out, err = cli("eval", tiny_model(), "de.jsonl", "--max-new-tokens", 2, "--json")
    assert (code, json.loads(out)["accuracy"]) == (0, None) and json.loads(out)["reference_probability"] > 0
    assert "--judge" in err and cli("eval", tiny_model(), "de.jsonl", "--max-new-tokens", 2)[1].startswith("cannot be")
