from dataclasses import replace

import pytest
import tiny
from tiny import outcome

import rlpr_lite
from rlpr_lite import recipe
from rlpr_lite.loop import Trainer
from rlpr_lite.records import Pooled, Problem, Rewards


def dropped_group(model, tokens):
    sampler = tiny.sampler(model, closing_weight=0.5, reference_weight=0.25, group_size=4, max_new_tokens=tokens)
    (rollouts,) = sampler.groups(tiny.PROBLEMS[1:2], [0], 4, [Pooled()], answer=False)
    return sampler, recipe.scored_group(sampler.recipe, rollouts, [Rewards(1.0, [0] * 4)])


def batches(sampler, sampled, kept=(), unsampled=(), **changes):
    own = replace(sampler.recipe, **changes)
    return list(recipe.examples(own, sampled, kept, unsampled, sampler.template.direct, step=1))


def by_weight(example, sampler):
    pairs = list(zip(example.span.targets, example.weights, strict=True))
    return {weight: sampler.policy.tokenizer.decode([t for t, w in pairs if w == weight]) for weight in example.weights}


def test_a_dropped_group_teaches_its_reference_only_if_the_model_answers_at_once(tiny_model):
    sampler, group = dropped_group(tiny_model(stops=0), 20)
    assert batches(sampler, [group]) == []
    sampler, group = dropped_group(tiny_model(stops=0), 1)
    (example,) = batches(sampler, [group])[0].examples
    assert example.span.context == group.rollouts[0].prompt and not any(example.advantages)
    assert by_weight(example, sampler) == {0: "<answer>", 1: "Paris", 0.5: "</answer><end>"}


def test_an_unsampled_row_teaches_its_answer_but_not_to_skip_reasoning(tiny_model):
    sampler, group = dropped_group(tiny_model(stops=0), 1)
    own, other = batches(sampler, [group], unsampled=[tiny.PROBLEMS[2:]])[1].examples
    assert by_weight(own, sampler) == {0.5: "<answer></answer><end>", 0: "Paris"}
    assert by_weight(other, sampler) == {0: "<answer>", 0.25: "because it is so</answer><end>"}
    assert other.span.context == sampler.template.prompt(tiny.PROBLEMS[2])


def test_only_a_group_with_no_reasoning_and_a_small_reward_std_loses_its_advantages(tiny_model):
    (sampler, brief), (_, long) = (dropped_group(tiny_model(stops=0), tokens) for tokens in (1, 20))

    def is_reinforced(group, std, **changes):
        groups = [replace(group, reward_std=std)]
        return any(example.sampled_log_probs for example in batches(sampler, groups, groups, **changes)[0].examples)

    assert [is_reinforced(brief, 0.04), is_reinforced(brief, 0.3), is_reinforced(long, 0.04)] == [False, True, True]
    assert is_reinforced(brief, 0.04, reference_weight=0)


def test_one_group_that_reasons_or_was_not_scored_is_enough_to_go_on_as_usual(tiny_model):
    (sampler, brief), (_, long) = (dropped_group(tiny_model(stops=0), tokens) for tokens in (1, 20))
    unscored = replace(brief, rollouts=tuple(replace(each, references=()) for each in brief.rollouts))
    found = [batches(sampler, [brief, other], unsampled=[tiny.PROBLEMS]) for other in (brief, long, unscored)]
    assert [sum(batch.unsampled_rows for batch in each) for each in found] == [3, 0, 0]


@pytest.mark.parametrize(
    ("options", "rows"),
    [({}, 8), ({"max_new_tokens": 20}, 0), ({"reference_weight": 0}, 0), ({"reward": "rule"}, 0)],
)
def test_rows_are_taught_directly_only_where_the_reference_is_taught_and_reasoning_has_stopped(
    train, tiny_model, caplog, options, rows
):
    lines = train(model=tiny_model(stops=0), **{"max_new_tokens": 1} | options).metrics
    assert [line["direct_rows"] for line in lines] == [rows] * 3
    assert caplog.text.count("teach more rows directly") == bool(rows)


def test_direct_examples_cover_the_training_rows_evenly_and_no_held_out_row(train, tiny_model, monkeypatch):
    taught = []

    fine_tuning = recipe._fine_tuning

    def noted(own, group, rows, direct):
        taught.extend(row.question for row in rows)
        return fine_tuning(own, group, rows, direct)

    monkeypatch.setattr(recipe, "_fine_tuning", noted)
    rows = [{"question": f"{letter * 9}?", "answer": letter} for letter in "abcdefghijklmnop"]
    run = train(model=tiny_model(stops=0), data=rows, max_new_tokens=1, holdout=4)
    held_out = (run.path / "eval-base.jsonl").read_text()
    assert sorted(taught) == sorted(2 * [row["question"] for row in rows if row["question"] not in held_out])
    assert len(taught) == 24


def test_direct_examples_raise_the_reference_faster_than_sampled_rows_alone(train, tiny_model, monkeypatch):
    def r_after(name):
        run = train(name, model=tiny_model(stops=0), max_new_tokens=1, steps=8)
        scores = rlpr_lite.score(run, [row | {"response": ""} for row in tiny.ROWS], dtype="float32").rows
        return sum(each.r for each in scores)

    direct = r_after("direct")
    monkeypatch.setattr(Trainer, "_unsampled", lambda *_: [])
    assert direct > 2 * r_after("sampled")


def test_a_run_with_direct_examples_resumes_exactly(train, tiny_model):
    options = dict(model=tiny_model(stops=0), max_new_tokens=1)
    train("parts", steps=1, **options)
    assert outcome(train("parts", resume=True, **options).path) == outcome(train("whole", **options).path)


def test_the_answer_that_is_taught_is_the_one_that_was_rewarded(tiny_model):
    sampler, problem = tiny.sampler(tiny_model(stops=0), max_new_tokens=1), Problem("Why?", ("Z~Z~Z~Z~", "so"))
    (rollouts,) = sampler.groups([problem], [0], 2, [Pooled()], answer=False)
    group = recipe.scored_group(sampler.recipe, rollouts, [Rewards(1.0, [0, 1])])
    for kept in ([], [group]):
        supervised = [each for each in batches(sampler, [group], kept)[0].examples if any(each.weights)]
        texts = {sampler.policy.tokenizer.decode(each.span.targets).partition("<answer>")[2] for each in supervised}
        assert texts == {"so</answer><end>"}


def test_a_run_in_which_nothing_comes_near_the_reference_learns_no_format_and_says_why(train, tiny_model, caplog):
    run = train(model=tiny_model(stops=0), min_r=None, steps=30)
    assert [line["updates"] for line in run.metrics] == [0] * 10 and "near its reference" in caplog.text


def test_the_scale_of_a_mix_changes_nothing(train):
    first, second = (outcome(train(name, reward=f"probability={name}").path) for name in ("1", "0.001"))
    assert first == second
