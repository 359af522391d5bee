"""Real processes, over gloo on loopback."""

import datetime
import ipaddress
import json
import math
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import tiny
import torch
from pytest import approx
from tiny import weights

from rlpr_lite import UserError
from rlpr_lite.model import wire
from rlpr_lite.model.processes import ProcessGroup
from rlpr_lite.records import Pooled
from rlpr_lite.runs.folder import RunFolder

OPTIONS = dict(prompts_per_step=3, updates_per_step=2, refills=1, holdout=3, samples=2, filter_beta=1.0, lr=1e-3)


def assert_alike(run, expected):
    lines, others = (RunFolder(each).lines("metrics.jsonl") for each in (run, expected))
    for key in ("step", "completion_tokens", "groups", "filtered", "reward", "r_base", "loss", "gradient_norm"):
        assert [line[key] for line in lines] == approx([line[key] for line in others], abs=1e-4), key
    assert (weights(run) - weights(expected)).norm() < 1e-3 * weights(expected).norm()


def workers():
    return [child for child in psutil.Process().children() if "rlpr_lite.model.worker" in child.cmdline()]


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("count", [0, 2, 9])
def test_shares_cover_any_number_of_items_evenly(size, count):
    shares = [ProcessGroup(rank, size).share(range(count)) for rank in range(size)]
    assert [item for share in shares for item in share] == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_a_killed_process_ends_the_job_and_another_number_resumes_it_to_the_same_result(train, tmp_path):
    alone = train("alone", steps=5, **OPTIONS)
    assert any(line["filtered"] for line in alone.metrics)

    def kill_a_worker(report):
        if report.metrics["step"] == 3:
            (worker,) = workers()
            worker.send_signal(signal.SIGKILL)

    train(steps=1, **OPTIONS)
    with pytest.raises(UserError, match="Another process of this job has died"):
        train(steps=5, resume=True, num_processes=2, on_step=kill_a_worker, **OPTIONS)
    assert not workers() and not torch.distributed.is_initialized()
    assert len(RunFolder(tmp_path / "run").lines("metrics.jsonl")) == 3
    assert_alike(train(steps=5, resume=True, **OPTIONS).path, alone.path)


def test_a_process_whose_groups_are_all_dropped_does_not_hang_and_one_process_rewards(train, tmp_path):
    # Of two prompts a step, the second is sampled by the second process, and has equal rewards.
    (tmp_path / "mine.py").write_text(
        "import os\ncalls = []\n"
        "def uneven(rollout):\n"
        f"    open({str(tmp_path / 'callers')!r}, 'a').write(f'{{os.getpid()}} ')\n"
        "    calls.append(1)\n"
        "    return len(rollout.text) * ((len(calls) - 1) % 8 < 4)\n"
    )
    options = dict(reward=f"{tmp_path}/mine.py:uneven", refills=0, filter_beta=0.0, lr=1e-3)
    run = train(num_processes=2, **options)
    assert [(line["filtered"], line["updates"]) for line in run.metrics] == [(0.5, 1)] * 3
    assert (tmp_path / "callers").read_text().split() == [str(os.getpid())] * 24
    assert_alike(run.path, train("alone", **options).path)


@pytest.mark.parametrize(("recipe", "figure"), [("sft", "direct_rows"), ("default", "retried")])
def test_two_processes_choose_replay_and_fine_tune_as_one_does(train, recipe, figure):
    rows = [row | {"reasoning": "Add."} if number < 3 else row for number, row in enumerate(tiny.ROWS)]
    options = dict(data=rows, recipe=recipe, template="auto", lr=1e-3)
    run = train(num_processes=2, **options)
    assert run.metrics[-1][figure]
    assert_alike(run.path, train("alone", **options).path)


def test_one_machine_listens_on_loopback_only_and_unpickles_nothing(train, tmp_path, monkeypatch):
    addresses = set()

    def note(_):
        sockets = (each for process in (psutil.Process(), *workers()) for each in process.net_connections())
        addresses.update(each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN)

    (tmp_path / "mine.py").write_text("def late(rollout): return rollout.problem.extra['due'].day + len(rollout.text)")
    monkeypatch.setattr(torch.distributed.distributed_c10d, "_unpickler", None)
    rows = [row | {"due": datetime.date(2020, 1, 2)} for row in tiny.ROWS]
    train(data=rows, num_processes=2, steps=1, on_step=note, reward=f"{tmp_path}/mine.py:late", ignore_column="due")
    assert addresses and all(ipaddress.ip_address(each).is_loopback for each in addresses)


def test_a_message_has_plain_data_tensors_and_records():
    value = {1: [tiny.PROBLEMS[0], Pooled(0.5)], "a\n": (Path("x"), None, math.inf, [], ("\ud800", True))}
    assert wire.decode(wire.encode(value)) == value
    assert wire.decode(wire.encode([torch.ones(2).bfloat16()]))[0].tolist() == [1, 1]
    with pytest.raises(TypeError, match="cannot pass"):
        wire.encode(print)


@pytest.mark.parametrize(
    "name", [("os", "system"), ("rlpr_lite.rewards", "user_function"), ("rlpr_lite.rewards", "Path")]
)
def test_a_message_cannot_name_code(name):
    message = wire.encode(Pooled()).replace(b'"rlpr_lite.records", "Pooled"', json.dumps(name)[1:-1].encode())
    with pytest.raises(TypeError, match="cannot pass"):
        wire.decode(message)


def test_accelerate_launch_trains_and_evaluates_as_one_process_does(train, tiny_model, tmp_path):
    alone = train("alone", **OPTIONS)
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tiny.ROWS))
    (tmp_path / "settings.toml").write_text(
        "".join(f"{k} = {json.dumps(v)}\n" for k, v in (tiny.SMALL | OPTIONS).items())
    )
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    # accelerate starts several processes on one machine only under this flag, whatever their device.
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port} -m rlpr_lite"
    words = *launch.split(), "train", tiny_model(), "rows.jsonl", "--config", "settings.toml"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, alone.verdict + "\n"), done.stderr
    assert done.stderr.count("step 1 ") == done.stderr.count("Plan for") == 1
    (run,) = (tmp_path / "runs").iterdir()
    assert_alike(run, alone.path)
    assert RunFolder(run).config()["settings"]["num_processes"] == 2
    assert (run / "eval-base.jsonl").read_text() == (alone.path / "eval-base.jsonl").read_text()


def test_more_processes_than_gpus_are_refused(train, monkeypatch):
    monkeypatch.setattr("rlpr_lite.model.launch.choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(UserError, match="there are 2"):
        train(num_processes=3)
