"""`pytest -m gpu`: what only a CUDA device can show."""

import pytest
import tiny
import torch
from test_engine import assert_plain, roll_out

import rlpr_lite

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-3), ("bfloat16", 0.15), ("float16", 0.05)])
def test_graphs_equal_the_plain_forward_after_each_update(tiny_model, family, dtype, tolerance):
    sampler = tiny.sampler(tiny_model(family, initializer_range=0.08), device="cuda", dtype=dtype)
    for seed in (2, 3):
        tiny.disturb(sampler.policy, seed)
        assert_plain(sampler, roll_out(sampler), tolerance)
        assert sampler.policy.engine.graphs.replays


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_training(tiny_model, tmp_path, dtype):
    run = rlpr_lite.train(
        tiny_model(), tiny.ROWS, out=tmp_path / "run", steps=6, max_new_tokens=20, filter=False, dtype=dtype
    )
    assert run.metrics[-1]["updates"] and run.metrics[-1]["gap"] < 0.1
