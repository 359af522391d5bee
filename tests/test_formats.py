"""Run folders of each released format. The fixtures are never regenerated: later releases must open them as they are.

Both were trained from run-v1's model and data. Their greedy.jsonl was written by release 0.2.0.
"""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.reader import v2
from rlpr_lite.runs.folder import FORMAT_VERSION, RunFolder

FIXTURES = Path(__file__).with_name("fixtures")
EXACT = {"dtype": "float32", "device": "cpu"}


@pytest.fixture(params=[1, 2])
def version(request, tmp_path, monkeypatch):
    """The working folder has that version's run, with its model and data."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "run-v1" / "model", "model")
    shutil.copy(FIXTURES / "run-v1" / "data.jsonl", ".")
    shutil.copytree(FIXTURES / f"run-v{request.param}", ".", dirs_exist_ok=True)
    for file in ("run/config.json", "run/adapter/adapter_config.json"):
        Path(file).write_text(Path(file).read_text().replace("MODEL_FOLDER", str(Path("model").resolve())))
    return request.param


def assert_answers_as_released():
    scorer = rlpr_lite.Scorer("run", geometric=False, **EXACT)
    for line in map(json.loads, Path("greedy.jsonl").read_text().splitlines()):
        reply = rlpr_lite.ask("run", line["question"], system=line["system"], compare=True, **EXACT)
        assert (reply.text, reply.answer, reply.base.text) == (line["response"], line["answer"], line["base_response"])
        scored = scorer.score(line["question"], "Paris", "Hmm")
        assert (scored.r, scored.r_base) == approx((line["r"], line["r_base"]), rel=1e-3)


def test_a_released_run_gives_the_same_responses_and_rewards(version):
    assert_answers_as_released()


def test_a_released_run_opens_and_resumes(version):
    before = RunFolder(Path("run")).lines("metrics.jsonl")
    assert rlpr_lite.compare("run/eval-base.jsonl", "run/eval-trained.jsonl").base.problems == 3
    assert "held-out accuracy" in rlpr_lite.report("run").read_text(encoding="utf-8")
    run = rlpr_lite.train("model", "data.jsonl", out="run", resume=True, steps=3)
    assert run.metrics[:2] == before and [line["step"] for line in run.metrics] == [1, 2, 3]
    assert RunFolder(run.path).config()["prompt"]["frame"] == "spaced" and run.comparison.confidence > 0.95
    assert len(rlpr_lite.train("model", "data.jsonl", out="run", resume=True, steps=4).metrics) == 4
    assert RunFolder(run.path).config()["settings"]["decay_from_step"] == {1: 0, 2: 16}[version]


def test_a_released_run_keeps_its_rows_where_they_would_be_read_otherwise_today(version):
    """The release dropped a column named body, which is now the context."""
    rows = [json.loads(line) for line in Path("data.jsonl").read_text().splitlines()]
    rows = [
        row | {"body": " ".join(f"{word}{number}" for word in "abcdefghijklmnop")} for number, row in enumerate(rows)
    ]
    Path("data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    held_out = {json.loads(line)["question"] for line in Path("run/eval-base.jsonl").read_text().splitlines()}
    today = {f"{row['body']}\n\n{row['question']}" for row in rows if row["question"] in held_out}
    for steps in (3, 4):
        assert {each.question for each in rlpr_lite.eval("run", "data.jsonl", samples=1, **EXACT).results} == today
        assert len(rlpr_lite.train("model", "data.jsonl", out="run", resume=True, steps=steps).metrics) == steps
    assert {line["question"] for line in RunFolder(Path("run")).lines("split.jsonl")} == {
        row["question"] for row in rows
    }


@pytest.mark.parametrize(
    ("row", "answers"),
    [
        ({"answer": ["red", "blue"], "facts": "A crate holds twelve jars."}, ("red", "blue")),
        ({"answer": "C", "choices": ["C", "Go", "Java"]}, ("C", "Java")),
        ({"answer": 1, "choices": ["neon", "zinc"]}, ("B", "zinc")),
        ({"answer": "2", "Option 1": "neon", "Option 2": "zinc"}, ("2",)),
        ({"answer": "<think>So.</think>13"}, ("<think>So.</think>13",)),
        ({"solution": r"So \fbox{13}."}, (r"So \fbox{13}.",)),
        ({"solution": r"So \boxed{13}."}, ("13",)),
    ],
)
def test_a_released_run_reads_as_the_release_did(row, answers):
    settings = dict.fromkeys(("question_column", "answer_column", "split", "subset"))
    assert v2.read([{"question": "q"} | row], settings)[0].answers == answers


def test_a_newer_format_is_refused(train):
    file = train(steps=1).path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade rlpr-lite"):
        train(resume=True)


def test_a_released_runs_training_rows_are_left_out_and_its_held_out_rows_stay_out(version):
    held_out = {json.loads(line)["question"] for line in Path("run/eval-base.jsonl").read_text().splitlines()}
    results = rlpr_lite.eval("run", "data.jsonl", samples=1, **EXACT).results
    assert {result.question for result in results} == held_out
    assert results[0].settings["max_new_tokens"] == 10
    run = rlpr_lite.train("run", "data.jsonl", out="next", steps=1, holdout=3, seed=5, **EXACT)
    assert {
        line["question"] for line in RunFolder(run.path).lines("split.jsonl") if line["part"] == "verdict"
    } == held_out


def test_a_released_run_exports_with_its_own_prompt(version):
    exported = rlpr_lite.export("run", out="exported", dtype="float32")
    line = json.loads(Path("greedy.jsonl").read_text().splitlines()[0])
    assert rlpr_lite.ask(exported, line["question"], **EXACT).text == line["response"]
    assert "at temperature 0.8" in (exported / "README.md").read_text(encoding="utf-8")
