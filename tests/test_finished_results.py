"""A finished result is never lost, and trouble with files gives a message."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import tiny
import torch
from safetensors import SafetensorError

import rlpr_lite
from rlpr_lite import Problem, UserError
from rlpr_lite.commands.common.grading import local_judge
from rlpr_lite.commands.train.verdict import HeldOut
from rlpr_lite.config import Settings
from rlpr_lite.evaluation.compare import Comparison
from rlpr_lite.runs.folder import RunFolder

SUMS = [Problem(f"What is {n} + {7 * n}?", (str(8 * n),)) for n in range(80)]
MOVING = dict(filter=False, holdout=3)


def result(folder):
    files = [*folder.glob("adapter/*"), folder / "verdict.json", *folder.glob("eval-*.jsonl")]
    return {file.name: file.read_bytes() for file in files if file.name != "adapter_config.json"}  # it lists a set


def test_a_run_without_its_checkpoints_is_not_started_again_and_the_remedy_works(train):
    run = train(**MOVING)
    before = result(run.path), tiny.outcome(run.path)
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(UserError, match="as the model"):
        train(resume=True, steps=4, **MOVING)
    assert len(train("next", run, **MOVING).metrics) == 3 and (result(run.path), tiny.outcome(run.path)) == before


@pytest.mark.parametrize(("later", "step"), [(0.4, 1), (0.5, 1), (0.6, 3)])
def test_a_result_stays_until_it_is_beaten_on_the_validation_rows(train, monkeypatch, later, step):
    accuracies = iter([0.0, 0.5, later])
    monkeypatch.setattr(HeldOut, "validation_accuracy", lambda _: next(accuracies))
    options = dict(data=SUMS, holdout=60, filter=False, max_new_tokens=2)
    first = train(steps=1, **options)
    (first.adapter / "notes.txt").write_text("mine")
    before, during = result(first.path), []

    def look(_):
        during.append(result(first.path) == before and first.report.exists())

    run = train(steps=3, resume=True, on_step=look, checkpoint_minutes=0, **options)
    assert during == [True, True] and RunFolder(run.path).verdict()["adapter_step"] == step
    assert (run.adapter / "notes.txt").read_text() == "mine" and run.comparison.base.problems == 45
    assert result(run.path if step == 1 else run.path / "earlier" / "1") == before
    assert (result(run.path) == before) == (step == 1)


def test_steps_that_end_worse_leave_the_result_before_them(train, monkeypatch):
    first = train(steps=1, **MOVING)
    before = result(first.path)
    monkeypatch.setattr(Comparison, "outcome", "worse")
    assert train(steps=2, resume=True, **MOVING).verdict == first.verdict and result(first.path) == before
    assert RunFolder(first.path).config()["verdict_steps"] == [1, 2]


def resume_until_killed(model, out, fatal, count_file):
    """Dies at the given line of the code that writes."""
    torch.set_num_threads(1)
    sys.modules["rlpr_lite.commands.train"].report = lambda _: None
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        if event == "call":
            return trace if frame.f_code.co_name in ("result", "updated", "_take_incoming", "copy_result") else None
        if event == "line" and (lines := lines + 1) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    rlpr_lite.train(model, tiny.ROWS, out=out, resume=True, **tiny.SMALL | MOVING | {"steps": 2})
    count_file.write_text(str(lines))


def test_a_resumed_run_that_is_killed_has_the_old_result_or_the_new_one_whole(train, tiny_model, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rlpr_lite.commands.train", "transformers.models.llama.modeling_llama"])
    first = train(steps=1, **MOVING).path

    def after_kill(line):
        folder = shutil.copytree(first, tmp_path / str(line))
        process = context.Process(target=resume_until_killed, args=(tiny_model(), folder, line, tmp_path / "lines"))
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if line else 0)
        rlpr_lite.report(folder)
        return result(folder)

    old, new, seen = result(first), after_kill(0), []
    for line in random.Random(0).sample(range(1, int((tmp_path / "lines").read_text())), 8):
        seen.append([old, new].index(after_kill(line)))
        resumed = train(str(line), resume=True, steps=2, **MOVING).path
        assert result(resumed) == new and result(resumed / "earlier" / "1") == old
        assert not list(resumed.rglob("*partial"))
    assert set(seen) == {0, 1}


def test_export_leaves_what_it_did_not_make(train, tmp_path):
    (mine := tmp_path / "keep.partial").mkdir()
    (mine / "notes.txt").write_text("mine")
    rlpr_lite.export(train(steps=1), out=tmp_path / "keep")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["keep", "keep.partial", "run"] and any(mine.iterdir())


@pytest.mark.parametrize("command", ["train", "eval", "export", "report"])
def test_a_folder_inside_a_file_gives_a_message(cli, train, tiny_model, command):
    train(steps=1)
    given = [tiny_model(), "data.jsonl"] if command in ("train", "eval") else ["run"]
    code, _, err = cli(command, *given, "--out", "data.jsonl/x")
    assert code == 2 and "data.jsonl/x" in err


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("config.json", "report"),
        ("verdict.json", "report"),
        ("metrics.jsonl", "report"),
        ("adapter/rlpr_lite.json", "ask"),
        ("adapter/adapter_config.json", "ask"),
    ],
)
def test_a_damaged_file_is_named(cli, train, file, command):
    (train(steps=1).path / file).write_text('{"half": \n')
    code, _, err = cli(command, "run", *["Why?"] * (command == "ask"))
    assert code == 2 and file in err


@pytest.mark.parametrize(("trouble", "code"), [("full disk", 2), (signal.SIGINT, 130), (signal.SIGTERM, 130)])
def test_a_stopped_export_leaves_no_model_behind(cli, train, tmp_path, monkeypatch, trouble, code):
    def stop(_tensors, file):
        file.write_text("a tensor")
        if trouble == "full disk":
            raise SafetensorError("No space left on device")
        signal.raise_signal(trouble)

    train(steps=1)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr("rlpr_lite.model.merging.save_file", stop)
    assert cli("export", "run", "--out", "model")[0] == code
    assert not any(scratch.iterdir()) and not list(tmp_path.glob("model*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_verdict_exits_as_documented_and_resumes(cli, tiny_model, monkeypatch, number):
    words = "train", tiny_model(), "data.jsonl", "--steps", 1, "--max-new-tokens", 2, "--template", "bare", "--resume"
    with monkeypatch.context() as patch:
        patch.setattr(HeldOut, "verdict", lambda *_: signal.raise_signal(number))
        code, _, err = cli(*words)
    assert code == 130 and "--resume" in err and cli(*words)[1].startswith("held-out accuracy")


def test_a_project_that_is_moved_with_its_model_opens_and_resumes(train, tiny_model, tmp_path):
    run = train("old/runs/first", shutil.copytree(tiny_model(), tmp_path / "old" / "model"), **MOVING)
    expected = rlpr_lite.ask(run, "Why?").text
    new = (tmp_path / "old").rename(tmp_path / "new")
    assert rlpr_lite.ask(new / "runs/first", "Why?").text == expected
    assert len(train("new/runs/first", new / "model", resume=True, steps=4, **MOVING).metrics) == 4


def test_a_flag_names_a_models_new_place_and_another_model_is_refused(train, tiny_model, tmp_path):
    run = train(model=shutil.copytree(tiny_model(), tmp_path / "model"))
    expected, moved = rlpr_lite.ask(run, "Why?").text, (tmp_path / "model").rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="--base-model"):
        rlpr_lite.ask(run, "Why?")
    with pytest.raises(UserError, match="not the model"):
        rlpr_lite.ask(run, "Why?", base_model=tiny_model(initializer_range=0.1))
    assert rlpr_lite.ask(run, "Why?", base_model=moved).text == expected
    exported = rlpr_lite.export(run, out=tmp_path / "exported", base_model=moved)
    assert json.loads((exported / "config.json").read_text())["model_type"] == "llama"


def test_other_weights_are_neither_resumed_with_nor_served_from_a_judges_cache(train, tiny_model, tmp_path):
    def judge():
        return local_judge(str(model), Settings(dtype="float32", device="cpu")).name

    train(model=(model := Path(shutil.copytree(tiny_model(), tmp_path / "model"))))
    with pytest.raises(UserError, match="--four-bit was False"):
        train(model=model, resume=True, four_bit=True)
    before = judge()
    assert judge() == before
    shutil.copy(tiny_model(initializer_range=0.1) / "model.safetensors", model)
    assert judge() != before
    with pytest.raises(UserError, match="have changed"):
        train(model=model, resume=True)
