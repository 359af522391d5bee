"""The plan: what it chooses, what it refuses, how near its estimate is, and what happens when it is wrong."""

import json
import weakref
from dataclasses import replace

import pytest
import tiny
import torch
import transformers
from pytest import approx
from tiny import weights
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rlpr_lite
from rlpr_lite import UserError
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.config import ModelOptions
from rlpr_lite.loop import Trainer
from rlpr_lite.model import head, planner
from rlpr_lite.model.fast.cache import Cache
from rlpr_lite.model.fast.network import Network
from rlpr_lite.model.hardware import GB, Card, weakest
from rlpr_lite.model.memory import Work

SIZES = {  # layers, width, inner width, heads, key heads, tied
    "1.5B": (28, 1536, 8960, 12, 2, True),
    "1.5B, untied": (28, 1536, 8960, 12, 2, False),
    "7B": (28, 3584, 18944, 28, 4, False),
    "32B": (64, 5120, 27648, 40, 8, False),
}
ROWS = [{"question": "Why? " * 40, "answer": "so"}]


@pytest.fixture
def plan(tmp_path):
    """For a model of a real size, of which there is only a config."""

    def planned(size, card, family="llama", **options):
        names = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads"
        shape = dict(zip([*names.split(), "tie_word_embeddings"], SIZES[size], strict=True))
        config = transformers.AutoConfig.for_model(family, vocab_size=151_936, max_position_embeddings=32_768, **shape)
        config.save_pretrained(tmp_path)
        tiny.tokenizer().save_pretrained(tmp_path)
        return rlpr_lite.plan(tmp_path, ROWS, card=card, **options).as_dict()

    return planned


@pytest.mark.parametrize(
    ("size", "card", "tokens", "dtype", "four_bit", "weights_gb"),
    [
        ("7B", "t4", 1024, "float16", True, 5.2),
        ("1.5B", "5", 1024, "bfloat16", False, 2.9),
        ("1.5B, untied", "5.45", 1024, "bfloat16", False, 3.3),  # as in test_gpu.py
        ("1.5B", "T4", 1024, "float16", False, 2.9),
        ("7B", "a100-40", 3072, "bfloat16", False, 14.2),
        ("7B", "24GB", 1024, "bfloat16", False, 14.2),
    ],
)
def test_the_goals_fit(plan, size, card, tokens, dtype, four_bit, weights_gb):
    found = plan(size, card, max_new_tokens=tokens)
    assert (found["dtype"], found["four_bit"]) == (dtype, four_bit)
    assert found["weights_gb"] == approx(weights_gb, abs=0.1)
    assert found["rollout_batch"] >= 8 and found["peak_gb"] <= found["free_gb"]


def test_a_process_group_plans_for_its_weakest_card():
    cards = [Card("small", "cuda", 8, True), Card("old", "cuda", 15, False)]
    assert weakest(cards) == Card("small", "cuda", 8, False)


def test_what_cannot_fit_is_refused_with_what_would(plan):
    with pytest.raises(UserError, match=r"even in 4 bits.*T4.*up to about \d+B parameters"):
        plan("32B", "t4")
    with pytest.raises(UserError, match="Add --four-bit"):
        plan("7B", "t4", four_bit=False)
    with pytest.raises(UserError, match=r"--max-new-tokens \d+") as refusal:
        plan("7B", "t4", max_new_tokens=30_000)
    assert plan("7B", "t4", max_new_tokens=int(str(refusal.value).split()[-1].rstrip(".")))["four_bit"]
    with pytest.raises(UserError, match="no card 'nan'"):
        plan("7B", "nan")


def test_a_refusal_comes_before_loading_and_leaves_no_folder(train, tmp_path, monkeypatch):
    monkeypatch.setattr("rlpr_lite.commands.train.present_card", lambda *_: Card("CPU", "cpu", 1000, False))
    monkeypatch.setattr("rlpr_lite.commands.common.prepare.load_policy", None)
    with pytest.raises(UserError, match="the CPU has"):
        train()
    assert not (tmp_path / "run").exists()


def test_any_number_of_rows_is_cut_into_waves_that_fit(tiny_model):
    plan = replace(tiny.sampler(tiny_model()).policy.engine.plan, budget=2**26)
    assert plan.wave_rows(500, 200) > plan.wave_rows(500, 2000) >= 1
    assert all(plan.peak(Work(length, rows, rows)) <= plan.budget for length in (100, 1000) for rows in (1, 7, 129))


class TensorPeak(TorchDispatchMode):
    """The most bytes that tensors made inside it held at one time."""

    def __init__(self):
        super().__init__()
        self.live, self.now, self.peak = weakref.WeakSet(), 0, 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        given = {id(each.untyped_storage()) for each in tree_leaves((arguments, options)) if torch.is_tensor(each)}
        for storage in (each.untyped_storage() for each in tree_leaves(result) if torch.is_tensor(each)):
            if id(storage) not in given and storage not in self.live:
                self.live.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, count):
        self.now += count
        self.peak = max(self.peak, self.now)


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
@pytest.mark.parametrize("gigabytes", [4, 0.12], ids=["roomy", "checkpointed"])
def test_the_estimate_is_within_a_fifth_of_the_tensors_peak(tiny_model, monkeypatch, kind, gigabytes):
    """With "cuda" the CPU does the work in a GPU's way: its chunk sizes, fused attention and a cache that is kept."""
    from rlpr_lite.model.fast.graph import GraphedStep
    from rlpr_lite.records import Request, Span

    monkeypatch.setattr(planner, "can_pack", lambda *_: False)  # packed weights are opaque to the count
    sizes = dict(hidden_size=128, intermediate_size=512, num_hidden_layers=8, head_dim=32, vocab_size=4096)
    prepared = prepare(tiny_model(max_position_embeddings=2048, **sizes), {"dtype": "float32", "memory": gigabytes})
    work = Work(length=640, sampled=8, trained=4)
    plan = planner.place(
        prepared.source, prepared.settings.part(ModelOptions), Card(kind, kind, 8 * GB, False), work
    ).plan
    engine = prepared.load(prepared.placed(samples=None)).engine
    engine.plan, engine.network = plan, Network(engine.network.model, plan, fused_attention=kind == "cuda")
    if kind == "cuda":
        engine.capture = lambda step: step
        monkeypatch.setattr(GraphedStep, "_checked", lambda _self, _capture, step: step)
    assert plan.update_batch(work.length)[1] == (gigabytes < 1)
    spans = [Span((row, 1), (2,) * (work.length - 2)) for row in range(work.sampled)]

    def sampled(rows):
        with engine.wave([span.context for span in rows], work.length - 4) as wave:
            return list(wave.sample({row: Request(span.context, 2, 0) for row, span in enumerate(rows)}, 1.0, ()))

    with TensorPeak() as measured:
        list(engine.in_waves(sampled, spans, work.length))
        engine.backward(spans[: work.trained], lambda _, log_probs, entropies: (log_probs + entropies).sum(), 1.0)
    optimiser = 14 * plan.shape.adapter_weights(plan.rank)  # the weights and two moments, and a copy for sampling
    assert plan.tensor_peak(work) == approx(measured.peak + optimiser, rel=0.2)


@pytest.mark.parametrize(
    ("owner", "name", "failing"),
    [(Cache, "step", {5}), (head, "read", {1, 4}), (head, "backward", {2, 3})],
    ids=["sampling", "scoring", "part of the way through a gradient"],
)
def test_running_out_of_memory_shrinks_the_chunks_and_changes_no_result(train, monkeypatch, owner, name, failing):
    options = dict(filter=False, steps=2, max_new_tokens=20)
    expected = train("untroubled", **options)
    original, calls, plans = getattr(owner, name), [], []
    step = Trainer.step

    def faulty(*arguments):
        result = original(*arguments)  # what it has done must not count twice
        calls.extend([1] * bool(plans))  # not while the model is loaded
        if len(calls) in failing:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return result

    monkeypatch.setattr(owner, name, faulty)
    monkeypatch.setattr(Trainer, "step", lambda self, state: plans.append(self) or step(self, state))
    run = train(**options)
    assert plans[0].policy.engine.plan.halvings == len(failing)
    for key in ("completion_tokens", "reward", "loss", "gradient_norm"):
        assert [line[key] for line in run.metrics] == approx([line[key] for line in expected.metrics], abs=1e-4)
    assert torch.allclose(weights(run), weights(expected), atol=3e-4)


def test_memory_that_never_suffices_stops_the_run_with_its_last_step_saved(train, tmp_path, monkeypatch):
    def exhausted(*_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="even one response at a time"):
        train(filter=False, on_step=lambda _: patch.setattr(head, "backward", exhausted))
    assert torch.equal(weights(tmp_path / "run"), weights(train("one", filter=False, steps=1)))
    assert json.loads((tmp_path / "run" / "config.json").read_text())["plan"]["dtype"] == "float32"
