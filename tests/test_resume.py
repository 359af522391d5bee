"""A run is never lost, and a resumed run equals one that was never stopped."""

import errno
import gc
import itertools
import multiprocessing
import os
import random
import re
import signal
import sys

import pytest
import tiny
import torch
from tiny import outcome

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands import train as train_command
from rlpr_lite.model.optimiser import Optimiser
from rlpr_lite.rollout import Sampler
from rlpr_lite.runs import checkpoints
from rlpr_lite.runs.folder import RunFolder


def test_more_steps_on_resume_equal_one_longer_run(train):
    train("resumed", steps=2)
    assert outcome(train("resumed", steps=8, resume=True).path) == outcome(train("whole", steps=8).path)


LONG = dict(steps=8, checkpoint_minutes=0, holdout=3)
TRAINING = re.compile(r"rlpr_lite.(loop|recipe|grpo|runs|commands.train|model.optimiser)")
SAVING = ("written_whole", "_take_incoming", "save_checkpoint", "save_file", "save_pretrained", "append")


def train_until_killed(model, out, fatal_line, only_in, count_file):
    """Dies at the given line executed in the code that trains, or in the named functions."""
    torch.set_num_threads(1)
    train_command.report = lambda _: None
    gc.freeze()
    lines = itertools.count(1)

    def trace(frame, event, _):
        code = frame.f_code
        if event == "call":
            wanted = code.co_name in only_in if only_in else TRAINING.search(code.co_filename)
            return trace if wanted else None
        if event == "line" and next(lines) == fatal_line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    rlpr_lite.train(model, tiny.ROWS, out=out, **tiny.SMALL | LONG)
    count_file.write_text(str(next(lines)))


@pytest.mark.parametrize("only_in", [(), SAVING], ids=["anywhere", "inside a save"])
def test_killed_at_ten_seeded_points_and_resumed_equals_uninterrupted(train, tiny_model, tmp_path, only_in):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rlpr_lite.commands.train", "transformers.models.llama.modeling_llama"])

    def exit_code(name, fatal_line):
        arguments = tiny_model(), tmp_path / name, fatal_line, only_in, tmp_path / "lines"
        process = context.Process(target=train_until_killed, args=arguments)
        process.start()
        process.join()
        return process.exitcode

    assert exit_code("whole", 0) == 0
    lines = int((tmp_path / "lines").read_text())
    for line in random.Random(0).sample(range(1, lines * 49 // 50), 10):
        assert exit_code(str(line), line) == -signal.SIGKILL
        resumed = train(str(line), resume=True, **LONG).path
        assert outcome(resumed) == outcome(tmp_path / "whole")
        assert len(list((resumed / "checkpoints").glob("*.safetensors"))) <= 2


def test_a_full_disk_leaves_the_checkpoint_before_and_a_moved_run_resumes(train, tmp_path, monkeypatch):
    def fill(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    train(steps=2)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(checkpoints, "save_file", fill)
        train(steps=4, resume=True)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert not any(path.is_symlink() for path in moved.rglob("*"))
    assert outcome(train("moved", steps=4, resume=True).path) == outcome(train("whole", steps=4).path)


def test_no_key_or_token_is_written(train, monkeypatch):
    for name in ("HF_TOKEN", "RLPR_JUDGE_API_KEY"):
        monkeypatch.setenv(name, "hf_secret_value")
    files = [path for path in train(holdout=3).path.rglob("*") if path.is_file()]
    assert len(files) > 10 and not any(b"secret_value" in path.read_bytes() for path in files)


@pytest.mark.parametrize(("owner", "method"), [(Sampler, "baselines"), (Optimiser, "step")])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_state_that_resumes_exactly(train, tmp_path, monkeypatch, owner, method, number):
    original, calls = getattr(owner, method), []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            os.kill(os.getpid(), number)
        return original(*arguments)

    monkeypatch.setattr(owner, method, interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("stopped", steps=6, filter=False)
    assert list((tmp_path / "stopped" / "checkpoints").iterdir())
    assert outcome(train("stopped", steps=6, filter=False, resume=True).path) == outcome(
        train("whole", steps=6, filter=False).path
    )


def test_a_damaged_checkpoint_leaves_the_one_before(train, tmp_path, caplog):
    expected = outcome(train(steps=4, checkpoint_minutes=0).path)
    last = tmp_path / "run" / "checkpoints" / "step-000004.safetensors"
    last.write_bytes(last.read_bytes()[:-9] + b"\x01" * 9)
    assert outcome(train(steps=4, resume=True).path) == expected and "is damaged" in caplog.text


def test_a_run_is_never_overwritten_shared_or_resumed_with_something_else(train, tiny_model, tmp_path):
    before = outcome(train().path)
    for options, message in (
        ({}, "already holds a run"),
        ({"resume": True, "lr": 0.5}, "--lr was 0.003, not 0.5"),
        ({"resume": True, "data": tiny.ROWS[1:]}, "other rows"),
        ({"resume": True, "model": tiny_model("qwen2")}, "the model was"),
    ):
        with pytest.raises(UserError, match=message):
            train(**options)
    with RunFolder(tmp_path / "run").locked(), pytest.raises(UserError, match="Another process"):
        train(resume=True)
    with pytest.raises(UserError, match="not a run folder"):
        train(".")
    assert outcome(tmp_path / "run") == before


def test_a_run_that_fails_before_its_first_step_does_not_block_its_folder(train, tmp_path):
    (tmp_path / "mine.py").write_text("def broken(rollout): return 1 / 0")
    with pytest.raises(UserError, match="ZeroDivisionError"):
        train(reward=f"{tmp_path}/mine.py:broken")
    assert len(train().metrics) == 3
