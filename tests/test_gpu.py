"""`pytest -m gpu`: what only a CUDA device can show. It needs no network."""

import json
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import tiny
import torch
from pytest import approx
from test_engine import assert_plain, roll_out
from test_four_bit import wide
from test_processes import assert_alike

import rlpr_lite
from rlpr_lite.model.hardware import GB, release_memory

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
HALVES = ["float16", *["bfloat16"] * (torch.cuda.is_available() and torch.cuda.is_bf16_supported(False))]
TOLERANCES = {"float32": 2e-3, "bfloat16": 0.15, "float16": 0.05}


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("dtype", ["float32", *HALVES])
def test_graphs_equal_the_plain_forward_after_each_update(tiny_model, family, dtype):
    sampler = tiny.sampler(tiny_model(family, initializer_range=0.08), device="cuda", dtype=dtype)
    for seed in (2, 3):
        tiny.disturb(sampler.policy, seed)
        assert_plain(sampler, roll_out(sampler), TOLERANCES[dtype])
        assert sampler.policy.engine.graphs.replays


@pytest.mark.parametrize("dtype", HALVES)
def test_4_bit_equals_the_plain_forward(tiny_model, dtype):
    sampler = tiny.sampler(wide(tiny_model), device="cuda", dtype=dtype, four_bit=True)
    assert_plain(sampler, roll_out(sampler), TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("four_bit", [False, True])
def test_training_and_export(train, tiny_model, tmp_path, dtype, four_bit):
    run = train(model=wide(tiny_model), steps=6, filter=False, device="cuda", dtype=dtype, four_bit=four_bit)
    assert run.metrics[-1]["updates"] and run.metrics[-1]["gap"] < 0.1
    adapted, merged = (
        rlpr_lite.Scorer(each, dtype="float32").score("Why?", "so", "Hmm").r
        for each in (run, rlpr_lite.export(run, out=tmp_path / "model"))
    )
    assert merged == approx(adapted, rel=0.1)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one GPU")
def test_two_gpus_train_as_one_does(train):
    assert_alike(*(train(str(count), device="cuda", num_processes=count, lr=1e-3).path for count in (2, 1)))


@pytest.mark.skipif(find_spec("unsloth") is None, reason="unsloth is not installed")
@pytest.mark.parametrize("weights", ["--four-bit", "--no-four-bit"])
def test_unsloth(tiny_model, tmp_path, weights):
    """In a process of its own, as it patches transformers. The run makes its own check against the plain path."""
    model = tiny_model(
        hidden_size=256, head_dim=64, intermediate_size=512, initializer_range=0.04, attention_dropout=0.0
    )
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tiny.ROWS))
    options = [
        "--backend",
        "unsloth",
        "--steps",
        "4",
        "--max-new-tokens",
        "20",
        "--no-filter",
        "--no-geometric",
        "--min-r=0",
        "--template=nothink",
        "--holdout",
        "0",
        "--out",
        "run",
    ]
    subprocess.run(
        [sys.executable, "-m", "rlpr_lite", "train", model, "rows.jsonl", weights, *options], cwd=tmp_path, check=True
    )
    _, metrics, _ = tiny.outcome(tmp_path / "run")
    assert metrics[-1]["updates"] and all(line["gap"] < 0.1 for line in metrics if line["updates"])


@pytest.mark.parametrize(("shape", "gigabytes", "four_bit"), [("qwen2.5-1.5b", 5.45, False), ("qwen2.5-7b", 15, True)])
def test_the_plan_against_the_real_peak_under_a_cap(tmp_path, shape, gigabytes, four_bit):
    """Our 1.5B stand-in has an output layer of its own, which is 0.45 GB more than the real model needs."""
    models = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "random_models.py"))
    models["build"](shape, tmp_path / "model", mean_length=10**9)  # every response takes its whole budget
    release_memory()
    torch.cuda.set_per_process_memory_fraction(min((gigabytes - 0.5) * GB / torch.cuda.mem_get_info()[1], 1.0))
    torch.cuda.reset_peak_memory_stats()
    try:
        options = dict(steps=1, prompts_per_step=1, max_new_tokens=1024, holdout=0, filter=False, dtype="float16")
        options |= dict(template="nothink", min_r=0)
        run = rlpr_lite.train(tmp_path / "model", models["rows"](2), out=tmp_path / "run", **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    plan = json.loads((run.path / "config.json").read_text())["plan"]
    assert plan["four_bit"] == four_bit and run.metrics[0]["length"] > 1000
    assert plan["peak_gb"] == approx(torch.cuda.max_memory_reserved() / GB, rel=0.2)
