from dataclasses import replace

import pytest
import tiny
from pytest import approx
from tiny import outcome

from rlpr_lite import recipe
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.records import Pooled, Problem, Rewards


def scored(model, rewards, problem=tiny.PROBLEMS[1], **options):
    sampler = tiny.sampler(model, closing_weight=0.5, reference_weight=0.25, **options)
    (rollouts,) = sampler.groups([problem], [0], len(rewards), [Pooled()], answer=False)
    finished = [replace(rollout, cut_off=False) for rollout in rollouts]
    return sampler, recipe.scored_group(sampler.recipe, finished, [Rewards(1.0, rewards)])


def by_weight(example, sampler):
    pairs = list(zip(example.span.targets, example.weights, strict=True))
    return {weight: sampler.policy.tokenizer.decode([t for t, w in pairs if w == weight]) for weight in example.weights}


def test_only_the_best_and_the_worst_response_are_reinforced_and_equally(tiny_model):
    sampler, group = scored(tiny_model(stops=0), [0.2, 1.0, 0.0, 0.2])
    push = 0.5 / (0.4435 + 0.1)
    assert group.advantages == approx((0, push, -push, 0), abs=1e-3)
    (batch,) = recipe.examples(sampler.recipe, [group], [group], [])
    reinforced = [example.span.targets for example in batch.examples if example.sampled_log_probs]
    assert reinforced == [each.completion.tokens for each in group.rollouts[1:3]] and batch.tokens == 80


def test_rewards_that_hardly_differ_get_small_advantages(tiny_model):
    assert max(scored(tiny_model(), [0.001, 0.002, 0.0, 0.0])[1].advantages) < 0.02
    assert max(scored(tiny_model(), [0.001, 0.002, 0.0, 0.0], recipe="paper")[1].advantages) > 1


def test_dr_grpo_divides_by_neither_the_std_nor_the_length(tiny_model):
    sampler, group = scored(tiny_model(), [1.0, 0.0, 0.0, 0.0], recipe="dr-grpo")
    (batch,) = recipe.examples(sampler.recipe, [group], [group], [])
    assert group.advantages == (0.75, -0.25, -0.25, -0.25)
    assert batch.tokens == 4 * 20 > sum(len(each.completion.tokens) for each in group.rollouts)
    settings = prepare(tiny_model(), {"recipe": "dr-grpo"}).settings
    assert (settings.reward, settings.filter, settings.entropy_bonus, settings.replays) == ("rule", False, 0, 0)


def test_the_best_response_is_taught_the_format_and_its_reference_as_far_as_it_leads_there(tiny_model):
    sampler, group = scored(tiny_model(stops=0), [0.0, 0.0, 0.1], Problem("Why?", ("Z~Z~Z~Z~", "so")))
    best = group.rollouts[2]
    ((example,),) = (batch.examples for batch in recipe.examples(sampler.recipe, [group], [], []))
    assert example.span.context == best.prompt + best.completion.tokens and not any(example.advantages)
    taught = by_weight(example, sampler)
    assert taught[0.5].endswith("<answer></answer><end>") and taught[0.25 * best.r] == "so"


@pytest.mark.parametrize("fact", ["well_formed", "cut_off"])
def test_a_dropped_group_with_the_format_or_with_no_end_teaches_nothing(tiny_model, fact):
    sampler, group = scored(tiny_model(stops=0), [0.0, 0.0])
    group = replace(group, rollouts=tuple(replace(each, **{fact: True}) for each in group.rollouts))
    assert list(recipe.examples(sampler.recipe, [group], [], [])) == []


def test_replays_are_shared_among_the_updates_and_taught_whole(tiny_model):
    sampler, group = scored(tiny_model(stops=0), [0.0, 1.0])
    template = sampler.template
    taught = template.demonstration(tiny.PROBLEMS[0], template.response_tokens("Add them."))
    batches = list(recipe.examples(sampler.recipe, [group], [group], [taught] * 8))
    assert [sum(each.span.context == taught.prompt for each in batch.examples) for batch in batches] == [2] * 4
    assert [batch.on_policy for batch in batches] == [True, False, False, False]
    assert by_weight(batches[1].examples[0], sampler) == {1: "Add them.", 0.5: "\n\n<answer></answer><end>", 0.25: "4"}


def test_a_run_in_which_nothing_comes_near_the_reference_ranks_nothing_and_says_why(train, tiny_model, caplog):
    run = train(model=tiny_model(stops=0), min_r=None, steps=30)
    assert [line["filtered"] for line in run.metrics] == [1] * 10 and "near its reference" in caplog.text


def test_the_scale_of_a_mix_changes_nothing(train):
    first, second = (outcome(train(name, reward=f"probability={name}").path) for name in ("1", "0.001"))
    assert first == second
