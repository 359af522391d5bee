"""`--recipe sft`, and the default's choice between it and RLPR."""

import json
from dataclasses import replace
from itertools import chain
from statistics import fmean

import pytest
import tiny
from tiny import outcome

import rlpr_lite
from rlpr_lite import Problem
from rlpr_lite.commands.common import method_choice
from rlpr_lite.commands.common.method_choice import FineTuningTrial
from rlpr_lite.commands.train.verdict import HeldOut
from rlpr_lite.loop import FineTuner, State
from rlpr_lite.model.optimiser import Optimiser
from rlpr_lite.runs.folder import RunFolder

SUMS = [Problem(f"What is {n} + {7 * n}?", (str(8 * n),)) for n in range(100)]
AUTO = dict(template="auto", data=SUMS, holdout=60, steps=2, max_new_tokens=4)


def tuner(model, problems, **options):
    sampler = tiny.sampler(
        model, **dict(template="answer", temperature=1.0, prompts_per_step=2, group_size=4) | options
    )
    optimiser = Optimiser(sampler.policy, 1.0, 0.0)
    return FineTuner(sampler.recipe, problems, 0, sampler.template, sampler.policy, optimiser)


def test_packed_rows_have_the_loss_of_one_plain_pass_each(tiny_model):
    trainer = tuner(tiny_model(), SUMS[:8])
    taught = [trainer.template.demonstration(row) for row in SUMS[:8]]
    plain = [tiny.plain_log_probs(trainer.policy.model, each.prompt, each.response) for each in taught]
    (update,) = trainer.step(State()).updates
    assert update.statistics.loss == pytest.approx(-fmean(chain(*plain)), rel=1e-4)


@pytest.mark.parametrize(("template", "start"), [("answer", "<answer>"), ("nothink", "Add.\n\n<answer>")])
def test_an_epoch_teaches_each_row_once_with_its_reasoning_if_the_prompt_asks(tiny_model, template, start):
    trainer, state, taught = (
        tuner(tiny_model(), [replace(r, reasoning="Add.") for r in SUMS[:16]], template=template),
        State(),
        [],
    )
    for _ in range(2):
        state = (step := trainer.step(state)).state
        taught += [trainer.policy.tokenizer.decode(each.span.targets) for each in step.batches[0].examples]
    assert sorted(taught) == sorted(f"{start}{8 * n}</answer><end>" for n in range(16))


def test_fine_tuning_learns_resumes_exactly_and_is_named(train, tiny_model, tmp_path):
    rows = [{"question": f"Say {n}.", "answer": letter} for n, letter in enumerate("wxyz")]
    model = tiny_model(stops=0, initializer_range=0.2)
    options = dict(model=model, data=rows, recipe="sft", template="auto", lr=2e-2, steps=80, decay_from_step=0)
    train("parts", **options | {"steps": 3})
    run = train("whole", **options)
    assert outcome(train("parts", resume=True, **options).path) == outcome(run.path)
    assert not any(line["completion_tokens"] for line in run.metrics)
    assert run.metrics[-1]["reward"] > 10 * run.metrics[0]["reward"]
    tested = train("tested", recipe="sft", template="auto", holdout=3)
    card = (rlpr_lite.export(tested, out=tmp_path / "model") / "README.md").read_text(encoding="utf-8")
    assert "fine-tuning against" in tested.verdict and "with fine-tuning" in card
    assert "fine-tuning against" in tested.report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("tuned", "reasoning", "commonest", "pays"),
    [
        (0.6, 0.2, 0.05, True),  # labels
        (0.5, 0.53, 0.01, True),  # reading
        (0.3, 0.5, 0.05, False),  # word problems
        (0.09, 0.02, 0.02, False),  # a calculation
        (0.55, 0.5, 0.5, False),  # yes or no, by guessing
    ],
)
def test_fine_tuning_pays_where_it_learns_and_reasoning_is_no_better(tuned, reasoning, commonest, pays):
    assert FineTuningTrial(4, 48, tuned, reasoning, commonest).pays == pays


@pytest.mark.parametrize(("tuned", "method", "template"), [(0.9, "sft", "answer"), (0.0, "rlpr", "nothink")])
def test_the_default_is_the_recipe_that_it_chose_and_check_agrees(
    train, tiny_model, monkeypatch, tuned, method, template
):
    monkeypatch.setattr(method_choice, "accuracy_on", lambda *_: tuned)
    run = train(**AUTO)
    config = RunFolder(run.path).config()
    assert config["method"] == RunFolder(run.path).verdict()["method"] == method
    assert (config["prompt"]["name"], config["trial"]["steps"]) == (template, 2)
    assert outcome(run.path) == outcome(train("given", recipe=method, **AUTO).path)
    options = {name: value for name, value in (tiny.SMALL | AUTO).items() if name != "data"}
    assert rlpr_lite.check(tiny_model(), SUMS, rows=1, **options).prospect.method == method
    monkeypatch.setattr(method_choice, "accuracy_on", None)  # a resumed run does not choose again
    assert RunFolder(train(resume=True, **AUTO | {"steps": 3}).path).config()["method"] == method


@pytest.mark.parametrize(("holdout", "count"), [(60, 15), (0, 32)])
def test_the_trial_is_tested_on_rows_that_it_did_not_see_and_never_on_the_verdicts(train, monkeypatch, holdout, count):
    tested, taught, fine_tune = [], [], method_choice.fine_tune
    monkeypatch.setattr(method_choice, "accuracy_on", lambda rows, *_: tested.extend(rows) or 0.0)
    monkeypatch.setattr(method_choice, "fine_tune", lambda *given: taught.extend(given[2]) or fine_tune(*given))
    lines = RunFolder(train(**AUTO | {"holdout": holdout}).path).lines("split.jsonl")
    verdict = {line["question"] for line in lines if line["part"] == "verdict"}
    assert len(tested) == count and taught and set(tested).isdisjoint(taught)
    assert verdict.isdisjoint(row.question for row in tested + taught)


def test_the_trial_is_handed_over_if_rlpr_ends_below_it(train, monkeypatch):
    monkeypatch.setattr(method_choice, "accuracy_on", lambda *_: 0.1)
    monkeypatch.setattr(HeldOut, "validation_accuracy", lambda _: 0.05)
    run = train(**AUTO)
    assert "fine-tuning against" in run.verdict and run.metrics[0]["groups"]
    assert json.loads((run.adapter / "rlpr_lite.json").read_text())["prompt"]["name"] == "answer"
    assert outcome(run.path)[0] == outcome(train("sft", recipe="sft", **AUTO).path)[0]
    assert outcome(train(resume=True, **AUTO).path)[0] == outcome(run.path.with_name("sft"))[0]


@pytest.mark.parametrize(
    ("options", "method"),
    [({"reward": "rule"}, "rlpr"), ({"template": "bare"}, "rlpr"), ({"template": "answer"}, "sft")],
)
def test_a_given_reward_or_template_settles_the_method(train, monkeypatch, options, method):
    monkeypatch.setattr(method_choice, "fine_tune", None)
    assert RunFolder(train(**AUTO | options).path).config()["method"] == method
