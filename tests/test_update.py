"""Loss and gradients, against the formula written out."""

import math
import random
from dataclasses import replace

import pytest
import tiny
import torch
from pytest import approx
from torch.utils._python_dispatch import TorchDispatchMode

from rlpr_lite import UserError, grpo
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.optimiser import MAX_FAILURES, Optimiser
from rlpr_lite.model.stock import StockEngine
from rlpr_lite.recipe import examples, scored_group
from rlpr_lite.records import Rewards, Span
from rlpr_lite.runs.folder import RunFolder

TAUGHT = {"closing_weight": 0.7, "reference_weight": 0.4, "entropy_bonus": 0.05}


def scored_groups(sampler):
    draw = random.Random(0)
    sampled = sampler.groups(tiny.PROBLEMS, [1, 2, 3], 4, sampler.baselines(tiny.PROBLEMS), answer=False)
    sampled = [[replace(each, pooling="arithmetic") for each in group] for group in sampled]  # an r that counts
    return [scored_group(sampler.recipe, group, [Rewards(1.0, [draw.random() for _ in group])]) for group in sampled]


def gradient(policy):
    flat = torch.cat([weight.grad.flatten() for weight in policy.weights.values()])
    policy.model.zero_grad()
    return flat


def batch_of(sampler, kept, dropped=()):
    recipe = replace(sampler.recipe, updates_per_step=1, prompts_per_step=len(kept) + len(dropped))
    return next(examples(recipe, [*kept, *dropped], kept, []))


def ours(sampler, groups, on_policy=False, dropped=()):
    batch = replace(batch_of(sampler, groups, dropped), on_policy=on_policy)
    return grpo.backward(sampler.recipe, sampler.policy, batch), gradient(sampler.policy)


def naive(sampler, groups):
    settings, model = sampler.settings, sampler.policy.model
    total, count = 0.0, 0
    for group in groups:
        for rollout, advantage in zip(group.rollouts, group.advantages, strict=True):
            tokens = rollout.completion.tokens
            everything = tiny.plain_distribution(model, rollout.prompt, tokens, settings.temperature)
            ratio = (everything[range(len(tokens)), list(tokens)] - torch.tensor(rollout.completion.log_probs)).exp()
            total += torch.max(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.27)).sum()
            total += bool(advantage) * settings.entropy_bonus * (everything.exp() * everything).sum()
            count += len(tokens)

            if rollout is not group.rollouts[group.rewards.index(max(group.rewards))] or rollout.cut_off:
                continue
            splice = rollout.best_reference.splice
            inserted = splice.opening + splice.reference + splice.ending
            taught = tiny.plain_distribution(model, splice.context, inserted, settings.temperature)
            parts = taught[range(len(inserted)), list(inserted)].split(
                [len(splice.opening), len(splice.reference), len(splice.ending)]
            )
            opening, reference, ending = (part.sum() for part in parts)
            total -= settings.closing_weight * (opening + ending) + settings.reference_weight * rollout.r * reference
    (total / count).backward()
    return (total / count).item(), gradient(sampler.policy)


def close(found, expected, tolerance=1e-4):
    return (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("options", [TAUGHT, {"recipe": "paper", "close": True}], ids=["taught", "paper"])
def test_loss_and_gradient_equal_the_formula(tiny_model, family, options):
    sampler = tiny.sampler(tiny_model(family), **options)
    groups = scored_groups(sampler)
    tiny.disturb(sampler.policy, seed=2, size=0.01)
    loss, expected = naive(sampler, groups)
    measures, found = ours(sampler, groups)
    assert 0 < measures.clipped < 1
    assert measures.loss == approx(loss, abs=1e-4) and close(found, expected)


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
@pytest.mark.parametrize(("tokens", "checkpointing", "stock"), [(1, False, False), (90, True, False), (1, True, True)])
def test_gradient_is_the_same_however_the_work_is_cut(tiny_model, monkeypatch, family, tokens, checkpointing, stock):
    sampler = tiny.sampler(tiny_model(family), **TAUGHT)
    groups = scored_groups(sampler)
    _, whole = ours(sampler, groups)
    monkeypatch.setattr(Plan, "update_batch", lambda *_: (tokens, checkpointing))
    monkeypatch.setattr(Plan, "head_rows", 7)
    sampler.policy.engine.network.fused_attention = checkpointing
    if stock:
        sampler.policy.engine = StockEngine(sampler.policy.inner, sampler.policy.engine.plan)
    assert close(ours(sampler, groups)[1], whole)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_packed_gradients_are_near_the_plain_one(tiny_model, family):
    exact, half = (
        tiny.sampler(tiny_model(family, initializer_range=0.08), pack=True, dtype=dtype, **TAUGHT)
        for dtype in ("float32", "bfloat16")
    )
    groups = scored_groups(exact)
    assert {weight.dtype for weight in half.policy.weights.values()} == {torch.float32}
    expected = naive(exact, groups)[1]
    assert close(ours(exact, groups)[1], expected)
    assert close(ours(half, groups, on_policy=True)[1], expected, 0.06)


def test_the_first_ratio_is_one_despite_dropout(tiny_model):
    sampler = tiny.sampler(tiny_model("gpt2"))
    sampler.policy.model.train()
    assert sampler.policy.model.config.resid_pdrop > 0
    measures, _ = ours(sampler, scored_groups(sampler))
    assert measures.gap < 1e-5 and measures.clipped == 0


def test_inserted_tokens_get_no_gradient_unless_they_are_taught(tiny_model):
    sampler = tiny.sampler(tiny_model(), closing_weight=0.0, reference_weight=0.0)
    groups = scored_groups(sampler)
    bare = [replace(group, rollouts=tuple(replace(each, references=()) for each in group.rollouts)) for group in groups]
    assert torch.equal(ours(sampler, groups)[1], ours(sampler, bare)[1])


def test_a_dropped_group_that_nothing_replaced_counts_as_zeros(tiny_model):
    sampler = tiny.sampler(tiny_model(stops=0), **TAUGHT)
    groups = scored_groups(sampler)
    dropped = [replace(group, reward_std=0.0) for group in groups]
    assert close(2 * ours(sampler, groups, dropped=dropped)[1], ours(sampler, groups)[1])


def test_a_final_eos_that_is_also_the_pad_token_is_trained(tiny_model):
    sampler = tiny.sampler(tiny_model(), **TAUGHT)
    pad = sampler.policy.tokenizer.pad_token_id
    assert pad == sampler.policy.tokenizer.eos_token_id

    def ending_in_pad(rollout):
        tokens = (*rollout.completion.tokens[:-1], pad)
        log_probs = tiny.plain_log_probs(sampler.policy.model, rollout.prompt, tokens, sampler.settings.temperature)
        return replace(rollout, completion=replace(rollout.completion, tokens=tokens, log_probs=tuple(log_probs)))

    groups = [replace(group, rollouts=tuple(map(ending_in_pad, group.rollouts))) for group in scored_groups(sampler)]
    assert close(ours(sampler, groups)[1], naive(sampler, groups)[1])


def test_no_tensor_holds_tokens_times_vocabulary(tiny_model):
    engine = tiny.sampler(tiny_model(vocab_size=151_936, hidden_size=16)).policy.engine
    spans = [Span((1, row), tuple(range(10, 110))) for row in range(4)]
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            result = operation(*arguments, **options or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Sizes():
        engine.backward(spans, lambda _, log_probs, entropies: (log_probs + entropies).sum(), 1.0)
    assert 151_936 <= max(sizes) < 400 * 151_936 / 4


def test_the_gap_to_the_sampler_is_corrected_by_a_truncated_weight():
    log_probs = torch.tensor([0.2, 0.2, 0.9]).log().requires_grad_()
    grpo.clipped_loss(
        tiny.recipe(), log_probs, torch.tensor([0.2, 0.4, 0.1]).log(), torch.ones(3), on_policy=True
    ).sum().backward()
    assert log_probs.grad.tolist() == approx([-1, -0.5, -2])


def step(optimiser, policy, value, rate=1e-3):
    """With that value throughout the gradient. Gives its norm, and the loss scale."""

    def backward(scale):
        for weight in policy.weights.values():
            weight.grad = torch.full_like(weight, value)
        return scale

    update = optimiser.step(backward, rate)
    return update.gradient_norm, update.statistics


def test_the_optimiser_is_adamw_on_the_clipped_gradient(tiny_model):
    sampler = tiny.sampler(tiny_model(), warmup_steps=1, decay_from_step=2, lr=0.01)
    copies = [weight.requires_grad_() for weight in sampler.policy.copy_weights().values()]
    ours, plain = Optimiser(sampler.policy, 1.0, 0.01), torch.optim.AdamW(copies)
    for number, (size, lr) in enumerate([(5.0, 0.005), (-0.001, 0.01), (1.0, 0.01 * math.sqrt(2 / 3))], 1):
        for copy in copies:
            copy.grad = torch.full_like(copy, size)
        plain.param_groups[0]["lr"] = lr
        assert step(ours, sampler.policy, size, sampler.recipe.rate(number))[0] == approx(
            float(torch.nn.utils.clip_grad_norm_(copies, 1.0)), rel=1e-4
        )
        plain.step()
    assert all(torch.allclose(a, b, atol=1e-6) for a, b in zip(copies, sampler.policy.weights.values(), strict=True))


def test_an_overflow_is_repeated_at_a_lower_scale_which_is_restored_only_in_the_same_precision(tiny_model):
    def optimiser(dtype):
        sampler = tiny.sampler(tiny_model(), dtype=dtype)
        return sampler.policy, Optimiser(sampler.policy, 1.0, 0.01)

    (policy, half), (_, whole) = optimiser("float16"), optimiser("float32")
    values = [math.inf, 1.0]

    def overflowing_once(scale):
        value = values.pop(0)
        for weight in policy.weights.values():
            weight.grad = torch.full_like(weight, value)
        return scale

    update = half.step(overflowing_once, 1e-3)
    assert update.statistics == 1024 and update.gradient_norm
    for dtype, saved, scale in (("float16", half, 1024), ("float16", whole, 4096), ("float32", half, 1)):
        policy, resumed = optimiser(dtype)
        resumed.load_state(saved.state())
        assert step(resumed, policy, 0.0)[1] == scale


@pytest.mark.parametrize("four_bit", [False, True])
def test_the_default_rate_follows_the_size_of_the_weights(train, tiny_model, four_bit):
    def rate(size):
        run = train(str(size), tiny_model(initializer_range=size), steps=1, lr=None, four_bit=four_bit)
        return RunFolder(run.path).config()["settings"]["lr"]

    assert [rate(0.2), rate(0.02)] == approx([4.5e-4, 1.4e-4], rel=0.06)


@pytest.mark.parametrize(
    ("dtype", "cause"), [("float32", "lower --lr"), ("float16", "fp16 overflows.*--dtype float32")]
)
def test_a_non_finite_gradient_changes_no_weight_and_repeats_stop_the_run(tiny_model, dtype, cause):
    sampler = tiny.sampler(tiny_model(), dtype=dtype)
    optimiser, before = Optimiser(sampler.policy, 1.0, 0.01), sampler.policy.copy_weights()
    with pytest.raises(UserError, match=cause):
        for _ in range(MAX_FAILURES + 6):
            assert step(optimiser, sampler.policy, math.inf)[0] is None
    assert all(torch.equal(before[name], weight) for name, weight in sampler.policy.weights.items())
