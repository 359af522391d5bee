from dataclasses import replace

import pytest
import tiny
from pytest import approx

from rlpr_lite import Problem, Rollout, UserError, recipe, rewards
from rlpr_lite.records import Completion, Group, Pooled, Reference, Rewards, Splice

PLAIN = tiny.recipe(**recipe.CONSTANTS["paper"])
BARE = Rollout(Problem("?", ("4",)), (1,), Completion((2,), (0.0,)), "text", False, True, False, True, "4")


def rollout(*references, baseline=(0.03, 0.1, 0.2), **changes):
    """Each reference is its product, its geometric mean and its arithmetic mean."""
    scored = tuple(Reference(Splice((), (), (), (), (), 1), Pooled(*each), (), ()) for each in references)
    return replace(BARE, references=scored, baseline=Pooled(*baseline), **changes)


def values(name, group, **changes):
    return rewards.reward_mix(name, None).rewards(tiny.recipe(**changes), group)[0].values


def test_a_reward_is_the_best_references_lift_plus_format():
    group = [rollout((0.1, 0.4, 0.9), (0.45, 0.6, 0.7)), rollout((0, 0, 0.1), well_formed=True), rollout()]
    assert values("probability", group) == approx([0.9 * 0.5, 0.1, 0])
    assert values("probability", group, geometric=False) == approx([0.9 * 0.7, 0.1, 0])
    assert values("probability", group, geometric=False, debias=False) == approx([0.9 * 0.9, 0.9 * 0.1 + 0.1, 0])
    assert values("likelihood", group) == approx([0.9 * (0.45 - 0.03), 0.1, 0])


@pytest.mark.parametrize(("times", "penalty"), [(5, 0), (6, 1)])
def test_ten_words_six_times_cost_one(times, penalty):
    text = " ".join(f"a b c d e f g h i j {number}" for number in range(times))
    assert values("probability", [rollout((0, 0.1, 0), text=text)]) == approx([-penalty])


@pytest.mark.parametrize(("r", "ranked"), [(0.04, False), (0.06, True)])
def test_format_earns_no_advantage_where_no_response_is_near_the_reference(r, ranked):
    rollouts = [rollout((0, r, 0)), rollout((0, 0.001, 0), well_formed=True)]
    group = recipe.scored_group(PLAIN, rollouts, rewards.reward_mix("probability", None).rewards(PLAIN, rollouts))
    assert group.rewards[1] > group.rewards[0] and any(group.advantages) == bool(group.reward_std) == ranked
    mixed = recipe.scored_group(PLAIN, rollouts, [Rewards(1, [0, 1], True), Rewards(1, [1, 0])])
    assert (mixed.advantages[0] > 0.5) != ranked


def test_weights_do_not_move_the_std_that_the_filter_sees():
    mixes = ([Rewards(1, [0, 0, 0]), Rewards(weight, [0.0, 0.3, 0.6])] for weight in (1e-3, 1, 50))
    assert [recipe.scored_group(PLAIN, [BARE] * 3, mix).reward_std for mix in mixes] == approx([0.3] * 3)


def test_rule_and_majority():
    group = [replace(BARE, answer=answer) for answer in ("5", "5.0", "4", None, None, None)]
    assert rewards.rule(group) == [False, False, True, False, False, False]
    assert rewards.majority(group) == [True, True, False, False, False, False]


def test_advantages_use_the_sample_deviation():
    assert recipe.advantages(PLAIN, [0.0, 1.0, 2.0]) == approx([-1, 0, 1], abs=1e-5)


def test_rewards_that_differ_by_rounding_give_no_advantage():
    assert recipe.advantages(PLAIN, [0.3, 0.1 + 0.2, 0.3 + 6e-8]) == [0, 0, 0]


def test_a_mix_sums_advantages_by_weight_whatever_the_scales():
    group = recipe.scored_group(PLAIN, [BARE] * 3, [Rewards(1.0, [0, 100, 200]), Rewards(0.5, [0.2, 0.1, 0.0])])
    assert group.advantages == approx([-0.5, 0, 0.5], abs=1e-4)


def test_a_failed_judgement_gives_no_advantage_either_way():
    group = recipe.scored_group(PLAIN, [BARE] * 3, [Rewards(1.0, [True, None, False])])
    assert group.advantages == approx([0.5**0.5, 0, -(0.5**0.5)], abs=1e-4)
    assert recipe.scored_group(PLAIN, [BARE] * 3, [Rewards(1.0, [True, None, True])]).reward_std == 0


def test_the_usual_std_starts_at_the_first_step_and_decays():
    def groups(*stds):
        return [Group((), (), (), std) for std in stds]

    usual = recipe.MovingAverage().after([0.0, 0.4], 0.99)
    assert usual.value == approx(0.2)
    assert usual.after([0.1], 0.99).value == approx((0.99 * 0.2 + 0.1) / 1.99)
    assert recipe.filtered(PLAIN, groups(0.0, 0.05, 0.1, 0.4), 0.2, step=1) == groups(0.1, 0.4)
    assert recipe.filtered(replace(PLAIN, filter_from_step=2), groups(0.0, 0.05), 0.2, step=1) == groups(0.05)


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("probabilty", "no reward 'probabilty'"),
        ("rule=much", "weight of rule"),
        ("rule=-1", "weight of rule"),
        ("judge", "needs a judge"),
        ("missing.py:f", "Cannot find"),
    ],
)
def test_bad_rewards_are_named(reward, message):
    with pytest.raises(UserError, match=message):
        rewards.reward_mix(reward, None)


def test_a_users_function(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def size(r): return len(r.text)\ndef word(r): return 'yes'\ndef broken(r): return 1 / 0\n")
    assert rewards.user_function(f"{file}:size")([BARE]) == [4.0]
    for name, message in (
        ("word", "finite number"),
        ("broken", "ZeroDivisionError"),
        ("absent", "no function"),
    ):
        with pytest.raises(UserError, match=message):
            rewards.user_function(f"{file}:{name}")([BARE])
