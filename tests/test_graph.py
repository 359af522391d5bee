"""What a CUDA graph needs of the decode step, as far as a CPU can show it."""

import pytest
import tiny
import torch
from pytest import approx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from rlpr_lite.model.fast.cache import Cache
from rlpr_lite.model.fast.graph import bucket
from rlpr_lite.records import Pooled, Request, Span

HOST_READS = (
    "_local_scalar_dense",
    "item",
    "nonzero",
    "masked_select",
    "is_nonzero",
    "equal",
    "unique",
    "lift_fresh",
)


def traced(step):
    """Like a capture, it replays tensor operations at fixed addresses, and runs none of the Python."""
    return make_fx(lambda: step())()


def outcomes(sampler):
    groups = sampler.groups(tiny.PROBLEMS, [1, 2, 3], 4, [Pooled()] * 3, answer=True)
    rollouts = [rollout for group in groups for rollout in group]
    return [(each.completion.tokens, each.answer) for each in rollouts], approx([each.r for each in rollouts], rel=1e-3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_step_reads_nothing_on_the_host_and_traces_as_one_graph(tiny_model, family):
    network = tiny.sampler(tiny_model(family)).policy.engine.network
    network.fused_attention, seen = True, set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            seen.add(operation.overloadpacket.__name__)
            return operation(*arguments, **options or {})

    with torch.no_grad(), network.running():
        cache = Cache(network, 4, 16)
        cache.step(4, 16)
        with Recorder():
            cache.step(4, 16)
        assert "cumsum" in seen and not seen & set(HOST_READS)
        torch.compiler.reset()
        cache.running.fill_(True)
        torch.compile(cache.step, fullgraph=True, backend="eager")(4, 16)
    assert cache.position.flatten().tolist() == [1] * 4


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_replayed_steps_equal_eager_ones_and_see_each_update(tiny_model, family):
    eager, graphed = (tiny.sampler(tiny_model(family)) for _ in range(2))
    graphed.policy.engine.capture = traced
    first = outcomes(graphed)
    assert first[0] == outcomes(eager)[0]
    replays = dict(graphed.policy.engine.graphs.replays)
    assert sorted(rows for rows, _ in replays) == [8, 12]
    for sampler in (eager, graphed):
        tiny.disturb(sampler.policy, seed=5)
    (tokens, rewards), (expected_tokens, expected_rewards) = outcomes(graphed), outcomes(eager)
    assert tokens == expected_tokens != first[0] and rewards.expected == expected_rewards
    assert graphed.policy.engine.graphs.replays == replays


def test_finished_rows_in_a_bucket_may_lie_past_the_running_ones(tiny_model):
    eager, graphed = (tiny.sampler(tiny_model()).policy.engine for _ in range(2))
    graphed.capture = lambda step: step
    requests = {0: Request((7,) * 300, 2, seed=0), 1: Request((8,) * 5, 9, seed=1)}
    found = []
    for engine in (eager, graphed):
        with engine.wave([request.context for request in requests.values()], 20) as wave:
            tokens = [each.tokens for _, each in sorted(wave.sample(requests, 1.0, ()).items())]
            found.append((tokens, wave.read_rows({0: Span((7,) * 300 + tokens[0], (9, 9))})[0].log_probs))
    assert {length for _, length in graphed.graphs.replays} == {256, 384}
    assert found[1] == (found[0][0], approx(found[0][1], abs=1e-4))


def fails(step):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [fails, lambda step: lambda: None])
def test_a_capture_that_fails_or_disagrees_is_not_used(tiny_model, capture, caplog):
    eager, graphed = (tiny.sampler(tiny_model()) for _ in range(2))
    graphed.policy.engine.capture = capture
    assert outcomes(graphed)[0] == outcomes(eager)[0]
    outcomes(graphed)
    assert caplog.text.count("without CUDA graphs") == 1


def test_buckets_are_few_and_large_enough():
    sizes = {size: bucket(size, 8, 200) for size in range(1, 201)}
    assert all(size <= rounded for size, rounded in sizes.items())
    assert set(sizes.values()) == {8, 16, 32, 64, 128, 200}
