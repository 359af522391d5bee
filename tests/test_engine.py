"""Every fast path of sampling and scoring, against the plain computation."""

import logging
import random

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model import head
from rlpr_lite.model.fast.attention import rounded, rounded_rows
from rlpr_lite.model.fast.engine import FastEngine
from rlpr_lite.model.fast.linear import can_pack
from rlpr_lite.model.fast.tree import Tree, batches
from rlpr_lite.model.stock import StockEngine
from rlpr_lite.records import Pooled, Problem, Request, Span

families = pytest.mark.parametrize("family", tiny.FAMILIES)


def roll_out(sampler, size=4, answer=True):
    groups = sampler.groups(tiny.PROBLEMS, [1, 2, 3], size, sampler.baselines(tiny.PROBLEMS), answer=answer)
    return [rollout for group in groups for rollout in group]


def assert_plain(sampler, rollouts, tolerance=2e-4):
    model = sampler.policy.model
    for rollout in rollouts:
        sampled = tiny.plain_log_probs(model, rollout.prompt, rollout.completion.tokens, sampler.settings.temperature)
        assert rollout.completion.log_probs == approx(sampled, abs=tolerance)

        def best(response, rollout=rollout):
            splices = sampler.template.splices(rollout.problem, rollout.prompt, response)
            return max(tiny.plain_r(model, splice, sampler.template.chat.after_answer) for splice in splices)

        assert rollout.r == approx(best(rollout.completion.tokens), rel=2 * tolerance, abs=0)
        with model.disable_adapter():
            assert rollout.r_base == approx(best(()), rel=2 * tolerance, abs=0)


@families
@pytest.mark.parametrize("fused", [False, True], ids=["shared prompts", "fused attention"])
def test_samples_and_rewards_equal_the_plain_forward(tiny_model, family, fused):
    sampler = tiny.sampler(tiny_model(family))
    assert isinstance(sampler.policy.engine, FastEngine)
    sampler.policy.engine.network.fused_attention = fused
    rollouts = roll_out(sampler)
    assert {rollout.cut_off for rollout in rollouts} == {True, False}
    assert_plain(sampler, rollouts)


@families
def test_stock_generate_gives_the_same_responses_and_answers(tiny_model, family):
    sampler = tiny.sampler(tiny_model(family))
    fast = roll_out(sampler)
    sampler.policy.engine = StockEngine(sampler.policy.inner, sampler.policy.engine.plan)
    stock = roll_out(sampler)
    assert [(each.completion.tokens, each.answer) for each in fast] == [
        (each.completion.tokens, each.answer) for each in stock
    ]
    assert [each.r for each in fast] == approx([each.r for each in stock], rel=1e-3)


@families
@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.15), ("float32", 1e-3)])
def test_packed_layers_follow_each_update(tiny_model, family, dtype, tolerance):
    if not can_pack("cpu", getattr(torch, dtype)):
        pytest.skip("this CPU has no such matmul")
    sampler = tiny.sampler(tiny_model(family, initializer_range=0.08), pack=True, dtype=dtype)
    assert isinstance(sampler.policy.engine, FastEngine) and sampler.policy.engine.plan.pack
    before = roll_out(sampler, size=2)
    tiny.disturb(sampler.policy, seed=2, size=0.05)
    assert_plain(sampler, roll_out(sampler, size=2), tolerance)
    with pytest.raises(AssertionError):
        assert_plain(sampler, before, tolerance)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("granite", {"logits_scaling": 4.0}),
        (
            "granitemoehybrid",
            {"logits_scaling": 4.0, "layer_types": ["attention"] * 2, "num_local_experts": 0, "mamba_n_heads": 8},
        ),
        ("cohere", {"logit_scale": 0.25}),
    ],
)
def test_scaled_logits_stay_on_the_fast_engine(tiny_model, family, changes):
    sampler = tiny.sampler(tiny_model(family, **changes))
    assert isinstance(sampler.policy.engine, FastEngine)
    assert_plain(sampler, roll_out(sampler))


def test_a_small_memory_budget_changes_no_sample(tiny_model):
    roomy, tight = (roll_out(tiny.sampler(tiny_model(), memory=memory)) for memory in (4, 0.0003))
    assert [(each.completion.tokens, each.answer) for each in roomy] == [
        (each.completion.tokens, each.answer) for each in tight
    ]


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bloom", {}),
        ("mamba", {}),
        ("llama4_text", {"attention_chunk_size": 40, "num_local_experts": 2, "intermediate_size_mlp": 48}),
    ],
)
def test_other_architectures_use_another_engine_and_say_so_once(tiny_model, family, changes, caplog):
    caplog.set_level(logging.INFO, "rlpr_lite")
    folder = tiny_model(family, **changes)
    prepared = prepare(folder, {"dtype": "float32", "device": "cpu", "max_new_tokens": 8})
    sampler = tiny.Loaded(prepared)
    assert isinstance(sampler.policy.engine, StockEngine)
    for rollout in roll_out(sampler, size=2):
        plain = tiny.plain_log_probs(
            sampler.policy.model, rollout.prompt, rollout.completion.tokens, sampler.settings.temperature
        )
        assert rollout.completion.log_probs == approx(plain, abs=2e-2)
    assert caplog.text.count("which is slower") == 1


def fed_shapes(sampler):
    shapes = []
    embedding = sampler.policy.inner.get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, __: shapes.append(tuple(inputs[0].shape)))
    return shapes


def test_a_prompt_is_fed_once_and_finished_rows_leave_the_batch(tiny_model):
    sampler = tiny.sampler(tiny_model())
    sampler.policy.inner.gradient_checkpointing_enable()
    shapes = fed_shapes(sampler)
    (group,) = sampler.groups(tiny.PROBLEMS[:1], [0], 8, answer=False)
    lengths = [len(rollout.completion.tokens) for rollout in group]
    assert sorted(lengths)[3] < max(lengths)
    running = [sum(length > step for length in lengths) for step in range(max(lengths))]
    assert shapes == [(1, rounded(len(group[0].prompt) - 1)), *((rounded_rows(rows), 1) for rows in running)]


def test_the_reference_is_scored_without_reading_the_reasoning_again(tiny_model):
    sampler = tiny.sampler(tiny_model())
    with sampler.policy.engine.wave([context := tuple(range(10, 40))], 40) as wave:
        tokens = wave.sample({0: Request(context, 30, seed=0)}, 1.0, ())[0].tokens
        shapes = fed_shapes(sampler)
        wave.read_rows({0: Span((*context, *tokens[:20], 7, 8), (9, 10, 11))})
    assert shapes == [(1, 4)]


def test_rollouts_go_through_generate(tiny_model, monkeypatch):
    sampler = tiny.sampler(tiny_model())
    calls, generate = [], sampler.policy.inner.generate
    monkeypatch.setattr(sampler.policy.inner, "generate", lambda *a, **k: calls.append(k) or generate(*a, **k))
    roll_out(sampler, answer=False)
    assert len(calls) == 1 and callable(calls[0]["custom_generate"])


def test_every_declared_eos_ends_a_response_and_is_kept(tiny_model):
    sampler = tiny.sampler(tiny_model(), max_new_tokens=60)
    stops = {3, *range(200, 220)}
    rollouts = roll_out(sampler, size=8, answer=False)
    assert len({rollout.completion.tokens[-1] for rollout in rollouts} & stops) > 3
    for rollout in rollouts:
        *before, last = rollout.completion.tokens
        assert not stops & set(before) and (last in stops) != rollout.cut_off


@pytest.mark.parametrize("stock", [False, True])
def test_samples_follow_the_whole_distribution_whatever_the_checkpoint_asks(tiny_model, stock):
    sampler = tiny.sampler(tiny_model(initializer_range=0.1))
    engine = sampler.policy.engine
    engine = StockEngine(sampler.policy.inner, engine.plan) if stock else engine
    with engine.wave([(9, 9)] * 3000, 1) as wave:
        drawn = wave.sample({row: Request((9, 9), 1, seed=row) for row in range(3000)}, 1.0, ())
    with torch.no_grad():
        expected = tiny.plain_distribution(sampler.policy.model, (9, 9), (0,))[0].exp() * 3000
    counts = torch.bincount(torch.tensor([each.tokens[0] for each in drawn.values()]), minlength=len(expected))
    chi_square = ((counts - expected) ** 2 / expected).sum()
    assert (counts > 0).sum() > 250 and chi_square < 1.25 * len(expected)


def test_pick_never_takes_an_impossible_token():
    logits = torch.full((4, 300), -torch.inf)
    logits[:, [130, 140, 290]] = 0.0
    edges = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]) * (1 - 1e-6)
    assert head.pick(logits, edges, 1.0)[0].flatten().tolist() == [130, 140, 290, 290]


def test_equal_responses_get_equal_rewards_in_half_precision(tiny_model):
    sampler = tiny.sampler(tiny_model(), dtype="bfloat16", temperature=0.0, max_new_tokens=6)
    (group,) = sampler.groups(tiny.PROBLEMS[:1], [0], 7, [Pooled()], answer=False)
    assert len({rollout.r for rollout in group}) == len({rollout.completion.tokens for rollout in group}) < 7


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_long_trees_with_many_branches_equal_the_plain_forward(tiny_model, family):
    policy, draw = tiny.sampler(tiny_model(family)).policy, random.Random(0)
    trunk = tuple(draw.choices(range(300), k=300))
    spans = [
        Span(trunk[: draw.randint(1, 300)], tuple(draw.choices(range(300), k=draw.randint(1, 150)))) for _ in range(9)
    ]
    spans += [spans[0], Span(trunk[:5], trunk[5:9]), Span((1,), (2,))]
    for span, reading in zip(spans, policy.engine.read(spans), strict=True):
        plain = tiny.plain_distribution(policy.model, span.context, span.targets).detach()
        assert reading.log_probs == approx(tiny.plain_log_probs(policy.model, span.context, span.targets), abs=2e-4)
        assert reading.entropies == approx((-plain.exp() * plain).sum(-1).tolist(), abs=2e-4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9).map(tuple), min_size=1, max_size=9),
    st.integers(1, 30),
)
def test_a_tree_holds_each_prefix_once_and_batches_keep_their_budget(sequences, budget):
    assert sorted(index for batch in batches(sequences, budget) for index in batch) == list(range(len(sequences)))
    for batch in batches(sequences, budget):
        own = [sequences[index] for index in batch]
        tree = Tree(own, 4, True, torch.device("cpu"))
        assert [tuple(tree.tokens[0, path].tolist()) for path in tree.paths] == own
        assert tree.size == len({each[: n + 1] for each in own for n in range(len(each))})
        assert tree.size <= budget or len(batch) == 1


def test_the_model_is_left_as_it_was(tiny_model):
    sampler = tiny.sampler(tiny_model())
    model = sampler.policy.model.train()
    roll_out(sampler)
    assert model.config._attn_implementation == "sdpa"
    assert all(module.training and "forward" not in vars(module) for module in model.modules())


def test_a_prompt_longer_than_a_chunk_is_read_once_for_all_its_spellings(tiny_model):
    sampler = tiny.sampler(tiny_model(max_position_embeddings=4096))
    problem = Problem("Why? " * 400, ("three",))
    shapes = fed_shapes(sampler)
    sampler.baselines([problem])
    assert len(sampler.template.prompt(problem)) > sampler.policy.engine.plan.read_tokens and len(shapes) == 1
