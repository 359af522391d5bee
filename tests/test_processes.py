"""Real processes, over gloo on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import tiny
import torch
from pytest import approx
from tiny import weights

from rlpr_lite import UserError
from rlpr_lite.model.processes import ProcessGroup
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


def test_two_processes_teach_rows_directly_as_one_does(train, tiny_model):
    options = dict(model=tiny_model(stops=0), max_new_tokens=1, lr=1e-3)
    run = train(num_processes=2, **options)
    assert all(line["direct_rows"] for line in run.metrics)
    assert_alike(run.path, train("alone", **options).path)


def test_accelerate_launch_trains_and_evaluates_as_one_process_does(train, tiny_model, tmp_path):
    alone = train("alone", **OPTIONS)
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tiny.ROWS))
    (tmp_path / "settings.toml").write_text("".join(f"{k} = {v!r}\n" for k, v in (tiny.SMALL | OPTIONS).items()))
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
