"""The CUDA branches, run on a CPU. That shows mixed devices and faults of capture, but no real numerics or speed."""

import logging

import pytest
import tiny
import torch
from pretend_gpu import fake_cuda
from test_four_bit import wide

import rlpr_lite
import rlpr_lite.commands.ask
import rlpr_lite.commands.check
import rlpr_lite.commands.eval
import rlpr_lite.commands.export
import rlpr_lite.commands.score
from rlpr_lite.model import hardware
from rlpr_lite.model.fast.graph import cuda_capture
from rlpr_lite.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py runs on the real one")
BRIEF = dict(device="cuda", max_new_tokens=3, group_size=2, filter=False)


@pytest.fixture
def gpu(tiny_model, monkeypatch, caplog):
    wide(tiny_model), tiny_model()
    caplog.set_level(logging.INFO, "rlpr_lite")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with fake_cuda(capability=(8, 0), pools_die=True) as pretended:
        yield pretended
    assert pretended.stream == "default" and "slower" not in caplog.text


@pytest.mark.parametrize(("dtype", "four_bit"), [("float32", False), ("bfloat16", False), ("float16", True)])
def test_training_and_resuming_replay_graphs(gpu, train, tiny_model, tmp_path, dtype, four_bit):
    (tmp_path / "mine.py").write_text("def varied(rollout): return sum(rollout.completion.tokens)")
    reward = f"probability,{tmp_path}/mine.py:varied"
    options = BRIEF | dict(model=wide(tiny_model), dtype=dtype, four_bit=four_bit, reward=reward)
    train(steps=1, **options)
    run = train(steps=2, resume=True, **options)
    assert RunFolder(run.path).config()["engine"] == {"name": "fast", "cuda_graphs": True} and gpu.events["replays"]
    assert all(line["updates"] and line["gap"] < 0.1 for line in run.metrics)


def test_every_other_command(gpu, train, tiny_model, tmp_path):
    run, small = train(steps=1, **BRIEF | {"template": "answer", "dtype": "float16"}), dict(max_new_tokens=2)
    for command in (
        lambda: rlpr_lite.ask(run, "Why?", compare=True, **small),
        lambda: rlpr_lite.eval(run, tiny.PROBLEMS, samples=1, **small),
        lambda: rlpr_lite.check(tiny_model(), tiny.ROWS[:2], rows=1, prompts_per_step=1, **BRIEF),
        lambda: rlpr_lite.Scorer(run).score("Why?", "so", "Hmm"),
    ):
        before = gpu.events["replays"]
        assert command() and gpu.events["replays"] > before
    assert (rlpr_lite.export(run, out=tmp_path / "model") / "model.safetensors").exists()


def test_graphs_share_one_stream_and_a_pool_that_lives_as_long_as_they_do(gpu):
    capture, count = cuda_capture(), torch.zeros(1, device="cuda")
    replays = [capture(lambda: count.add_(1)) for _ in range(2)]
    replays.clear()
    capture(lambda: count.add_(1))
    first, second, third = gpu.captures
    assert first == second and third[0] != first[0] and third[1] == first[1]
    with pytest.raises(RuntimeError, match="capture"):
        capture(count.item)


def test_a_card_that_torch_cannot_use_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "_DRIVERS_CARDS", tmp_path)
    hardware.warn_of_unused_card("auto")
    (tmp_path / "0000:01:00.0").mkdir()
    hardware.warn_of_unused_card("cpu")
    assert not caplog.text
    hardware.warn_of_unused_card("auto")
    assert "NVIDIA" in caplog.text
