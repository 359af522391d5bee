from dataclasses import replace
from types import SimpleNamespace

import pytest
import tiny
from tiny import outcome

from rlpr_lite import Problem, replay
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.loop import Trainer
from rlpr_lite.replay import Buffer, Solution
from rlpr_lite.runs.holdout import divide

RECIPE = tiny.recipe(replays=2)
SUMS = [Problem(f"What is {n} + {7 * n}?", (str(8 * n),)) for n in range(60)]
WORKED = [replace(row, reasoning="Add them.") if n < 3 else row for n, row in enumerate(SUMS)]


def response(token, r, cut_off=False):
    completion = SimpleNamespace(tokens=(token,))
    return SimpleNamespace(r=r, cut_off=cut_off, completion=completion, references=["a", "b"], best_reference="b")


def test_a_row_keeps_its_best_finished_solution_or_is_unsolved():
    ranked = {
        0: [response(1, 0.9, cut_off=True), response(2, 0.8), response(3, 0.7), response(4, 0.1)],
        1: [response(5, 0.4)],
        2: [response(6, 0.0)],
    }
    retried = [(3, response(7, 0.9)), (4, response(8, 0.2))]
    before = Buffer((Solution(0, (9,), taught=3), Solution(5, (10,))), unsolved=(3, 4))
    after = before.after(RECIPE, ranked, retried, lambda row: (11,) * (row == 2))
    assert after.solutions == (Solution(5, (10,)), Solution(3, (7,), 1), Solution(0, (2,), 1, 0.5), Solution(2, (11,)))
    assert after.unsolved == (1,)
    assert before.after(replace(RECIPE, buffer_size=2), ranked, retried, lambda _: ()).solutions == after.solutions[1:3]


def test_hard_rows_are_replayed_first_and_none_for_ever_and_easy_ones_never():
    buffer, rows = Buffer(tuple(Solution(row, (1,), 0, hard) for row, hard in enumerate((1.0, 0.75, 0.25, 0.0)))), []
    for _ in range(12):
        chosen, buffer = buffer.replayed(RECIPE)
        rows.append([each.row for each in chosen])
    assert (
        rows[0] == [0, 1]
        and rows[-1] == []
        and sorted(row for step in rows for row in step) == [0] * 4 + [1] * 4 + [2] * 4
    )


def test_a_few_worked_solutions_are_never_held_out_but_many_are():
    assert all(set(WORKED[:3]) <= set(divide(WORKED, None, 50, seed).training) for seed in range(5))
    assert len(divide([replace(row, reasoning="Add.") for row in SUMS], None, 20, 0).verdict) == 20


@pytest.fixture
def steps(monkeypatch):
    taken, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *arguments: taken.append(step(*arguments)) or taken[-1])
    return taken


def test_worked_solutions_are_taught_first_and_then_shown_before_unsolved_rows(train, tiny_model, steps):
    run = train(data=WORKED, steps=2, max_new_tokens=12)
    decode = prepare(tiny_model(), {}).chat.decode
    taught = {decode(example.span.targets) for batch in steps[0].batches for example in batch.examples}
    assert {f"Add them.\n\n<answer>{answer}</answer><end>" for answer in (0, 8, 16)} <= taught
    unsolved = [group.problem for group in steps[0].sampled]
    assert not steps[0].retried and [each.problem for each in steps[1].retried] == unsolved * 2
    assert all("Add them.\n\n<answer>" in decode(each.prompt) for each in steps[1].retried)
    assert [(line["replayed"], line["retried"]) for line in run.metrics] == [(3, 0), (3, 4)]


def test_a_retry_that_succeeds_is_taught_without_its_example(train, tiny_model, steps, monkeypatch):
    decode = prepare(tiny_model(), {}).chat.decode
    monkeypatch.setattr(replay, "_solves", lambda _, rollout: "Add them." in decode(rollout.prompt))
    train(data=WORKED, steps=2, max_new_tokens=12)
    contexts = [decode(example.span.context) for batch in steps[1].batches for example in batch.examples]
    assert all(any(each.problem.question in text for text in contexts) for each in steps[1].retried)
    assert steps[1].replayed == 5 and not any("Add them." in text for text in contexts)


def test_an_example_that_would_pass_the_context_is_not_shown(train, tiny_model, steps):
    rows = [replace(row, question=row.question + " " + "~" * 230) for row in WORKED[:8]]
    train(model=tiny_model("gpt2"), data=rows, steps=3, max_new_tokens=12)
    assert steps[0].replayed and steps[0].state.buffer.unsolved and not any(step.retried for step in steps)


@pytest.mark.parametrize("options", [{"replays": 0}, {"reward": "rule"}, {"recipe": "paper"}, {"max_new_tokens": 2}])
def test_nothing_is_replayed_without_the_probability_or_beyond_the_budget(train, options):
    lines = train(data=WORKED, steps=2, **{"max_new_tokens": 12} | options).metrics
    assert not any(line["replayed"] or line["retried"] for line in lines)


def test_a_run_with_a_buffer_resumes_exactly(train):
    train("parts", data=WORKED, steps=1, max_new_tokens=12)
    parts, whole = (train(name, data=WORKED, resume=True, max_new_tokens=12) for name in ("parts", "whole"))
    assert outcome(parts.path) == outcome(whole.path) and whole.metrics[1]["retried"]


@pytest.mark.parametrize(("family", "style"), [("qwen3", "think-user"), ("llama", "think"), ("gpt2", "nothink")])
def test_a_worked_solution_becomes_a_well_formed_response(tiny_model, family, style):
    template = prepare(tiny_model(family), {"template": style}).template
    taught = template.demonstration(WORKED[1], template.worked(WORKED[1]))
    assert template.is_well_formed(template.text(taught.response))
    assert template.as_turn(WORKED[1], taught)[1].split() == ["Add", "them.", "<answer>8</answer>"]
