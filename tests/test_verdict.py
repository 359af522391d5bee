import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest
import tiny
from safetensors.torch import load_file

import rlpr_lite
from rlpr_lite import Problem, UserError
from rlpr_lite.commands.common.grading import Grader
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.commands.train import verdict
from rlpr_lite.config import Limits, Settings
from rlpr_lite.evaluation.results import read_results
from rlpr_lite.model.policy import Policy
from rlpr_lite.runs.alerts import alerts
from rlpr_lite.runs.folder import RunFolder
from rlpr_lite.runs.holdout import divide

PROBLEMS = [Problem(f"What is {n} + {7 * n}?", (str(8 * n),)) for n in range(400)]
SMALL = dict(prompts_per_step=2, group_size=4, max_new_tokens=6, rank=4, dtype="float32", device="cpu", lr=1e-2)
SMALL |= dict(template="nothink", min_r=0.0)


def test_three_sets_of_rows_that_share_nothing():
    rows = divide(PROBLEMS + PROBLEMS[:50], None, None, 0)
    sets = [set(part) for part in (rows.training, rows.validation, rows.verdict)]
    assert sum(map(len, sets)) == len(set.union(*sets)) == 400
    assert (len(rows.training), len(rows.validation), len(rows.verdict)) == (338, 28, 84)


@pytest.mark.parametrize(
    ("count", "wanted", "sizes"), [(3, None, (3, 0, 0)), (40, None, (30, 0, 10)), (400, 0, (400, 0, 0))]
)
def test_few_rows_or_none_held_out(count, wanted, sizes):
    assert tuple(map(len, vars(divide(PROBLEMS[:count], None, wanted, 0)).values())) == sizes


def test_eval_data_gives_the_verdict_without_the_rows_that_training_has(caplog):
    rows = divide(PROBLEMS[:300], PROBLEMS[290:], None, 0)
    assert rows.verdict == PROBLEMS[300:] and set(rows.validation) < set(PROBLEMS[:300]) and "10 rows" in caplog.text
    with pytest.raises(UserError, match="repeats a training row"):
        divide(PROBLEMS, PROBLEMS[:5], None, 0)


def weights(folder):
    return {name: weight.tolist() for name, weight in load_file(folder / "adapter_model.safetensors").items()}


def test_a_constant_answer_is_not_called_better_and_the_files_agree(tiny_model, tmp_path):
    rows = [{"question": row.question, "answer": "Paris" if n % 2 else n} for n, row in enumerate(PROBLEMS[:100])]
    options = SMALL | dict(steps=40, holdout=50, template="answer", max_new_tokens=16)
    run = rlpr_lite.train(tiny_model(), rows, out=tmp_path / "run", **options)
    assert run.comparison.difference.low > 0 and run.comparison.outcome == "no better than the commonest answer"
    from_files = rlpr_lite.compare(run.path / "eval-base.jsonl", run.path / "eval-trained.jsonl")
    assert (from_files.outcome, from_files.difference) == (run.comparison.outcome, run.comparison.difference)
    assert json.loads((run.path / "verdict.json").read_text())["verdict"] == run.verdict
    assert run.comparison.outcome in run.report.read_text(encoding="utf-8")


@pytest.fixture
def graded(train, monkeypatch):
    """A run in which `right(side, prompt, row number)` says what is right. The side is "base" or "trained"."""
    sides = []
    as_started = Policy.as_started

    @contextmanager
    def noted(policy):
        sides.append("base")
        with as_started(policy):
            yield
        sides.pop()

    def run(right, **options):
        tokenizer = tiny.tokenizer("bos")

        def grade(_grader, rollouts):
            texts = [tokenizer.decode(each.prompt) for each in rollouts]
            names = ["nothink" if "step by step" in text else "answer" if "Do not" in text else "" for text in texts]
            rows = [PROBLEMS.index(each.problem) for each in rollouts]
            return [right("base" if sides else "trained", *pair) for pair in zip(names, rows, strict=True)]

        monkeypatch.setattr(Policy, "as_started", noted)
        monkeypatch.setattr(Grader, "__call__", grade)
        return train(**dict(data=PROBLEMS[:100], holdout=40, steps=1, filter=False) | options)

    return run


def test_before_is_the_untrained_models_best_prompt_and_both_sides_are_greedy(graded):
    run = graded(lambda side, prompt, row: side == "trained" or (prompt == "answer" and row % 4 == 0))
    saved = json.loads((run.path / "verdict.json").read_text())
    assert saved["outcome"] == "better" and saved["prompt_before"] == "answer" and "(answer)" in run.verdict
    assert 0.1 < saved["base"]["accuracy"] < 0.4 and saved["trained"]["accuracy"] == 1
    for side, prompt in (("base", "answer"), ("trained", "nothink")):
        result = read_results(run.path / f"eval-{side}.jsonl")[0]
        assert (result.settings["template"], result.settings["temperature"], len(result.samples)) == (prompt, 0, 1)
        reply = rlpr_lite.ask(run, result.question, compare=True, dtype="float32")
        assert (reply.base if side == "base" else reply).text == result.samples[0].response


def test_a_gain_that_the_best_prompt_gives_is_no_gain(graded):
    run = graded(lambda side, prompt, row: (side == "trained" or prompt == "answer") and row % 4 != 0)
    assert run.comparison.outcome == "no detectable change" and run.comparison.base.accuracy > 0.6


def test_a_badly_chosen_before_does_not_make_a_gain(graded):
    tried = set(divide(PROBLEMS[:100], None, 40, 0).training)
    run = graded(lambda _, prompt, row: prompt == ("answer" if PROBLEMS[row] in tried else "nothink"))
    assert run.comparison.difference.low > 0 and run.comparison.outcome.startswith("no better than the untrained")


def test_samples_come_beside_the_greedy_verdict(graded):
    run = graded(lambda side, _, row: side == "trained" or row % 2 == 0, samples=3)
    saved = json.loads((run.path / "verdict.json").read_text())
    assert (saved["samples"], saved["sampled"]["samples"], saved["sampled"]["srr"]) == (1, 3, 1)
    assert read_results(run.path / "eval-trained-sampled.jsonl")[0].settings["temperature"] == 0.8


def test_a_thinker_whose_maker_has_it_sample_is_measured_asked_and_exported_so(train, tiny_model, tmp_path):
    run = train(model=tiny_model("qwen3"), template="think-user", steps=1, holdout=3)
    exported = json.loads((rlpr_lite.export(run, out=tmp_path / "model") / "generation_config.json").read_text())
    assert read_results(run.path / "eval-trained.jsonl")[0].settings["temperature"] == 1 and exported["do_sample"]
    assert rlpr_lite.ask(run, "Why?").text == rlpr_lite.ask(run, "Why?", temperature=1.0).text


def test_each_further_verdict_on_the_same_rows_has_a_wider_interval(train):
    runs = [train(steps=steps, holdout=3, resume=True) for steps in (1, 1, 2, 3)]
    assert [run.comparison.confidence for run in runs] == pytest.approx([0.95, 0.95, 1 - 0.05 / 4, 1 - 0.05 / 9])
    assert "98.75% CI" in runs[2].verdict


def test_a_short_run_has_a_smaller_verdict(train):
    run = train(data=PROBLEMS, holdout=None, steps=1, max_new_tokens=1)
    assert run.comparison.base.problems == 60 < RunFolder(run.path).config()["data"]["verdict"]


def test_a_run_that_loses_to_a_prompt_hands_over_that_prompt(graded):
    run = graded(lambda side, prompt, _: (side, prompt) == ("base", "answer"))
    styles = [prepare(model, {}).template.style.name for model in (run, run.path / "last-adapter")]
    assert run.comparison.outcome == "worse" and styles == ["answer", "nothink"]


def test_eval_and_compare_do_not_credit_training_with_what_the_prompt_gives(graded, tiny_model, monkeypatch):
    run = graded(lambda *_: True, instruction="In digits.")
    monkeypatch.setattr(Grader, "__call__", lambda _, rollouts: ["digits" in decode(each.prompt) for each in rollouts])
    decode = prepare(tiny_model(), {}).chat.decode
    base, before, after = (
        rlpr_lite.eval(model, PROBLEMS[150:190], samples=1, max_new_tokens=2, **more).results
        for model, more in ((tiny_model(), {}), (run, {"before": True}), (run, {}))
    )
    assert rlpr_lite.compare(base, after).outcome.startswith("better, but the base lacked the instruction")
    assert rlpr_lite.compare(before, after).outcome == "no detectable change"


def questions(run, part):
    return {line["question"] for line in RunFolder(run.path).lines("split.jsonl") if line["part"] == part}


def test_eval_leaves_out_the_rows_that_a_run_trained_on_and_compare_follows(train, tiny_model, tmp_path, caplog):
    run, small = train(data=PROBLEMS[:20], holdout=5, steps=1), dict(samples=1, max_new_tokens=2)
    copies = [replace(row, question=f"  {row.question.upper()}") for row in PROBLEMS[:20]]
    for data in (PROBLEMS[:22], copies + PROBLEMS[20:22]):
        results = rlpr_lite.eval(run, data, **small).results
        assert len(results) == 7 and "Leaving out 15 of the 22 rows" in caplog.text
    assert rlpr_lite.compare(rlpr_lite.eval(tiny_model(), data, **small).results, results).base.problems == 7
    with pytest.raises(UserError, match="problems differ"):  # an unfinished file
        rlpr_lite.compare(rlpr_lite.eval(tiny_model(), data, **small).results, results[:-1])
    trained_on = [row for row in PROBLEMS if row.question in questions(run, "training")]
    with pytest.raises(UserError, match="--trained-rows"):
        rlpr_lite.eval(run.adapter, trained_on, **small)
    assert len(rlpr_lite.eval(run, trained_on, trained_rows=True, **small).results) == 15


def test_training_on_from_a_run_keeps_every_row_on_its_side(train):
    first = train("first", data=PROBLEMS[:40], holdout=10, steps=1)
    second = train("second", first, PROBLEMS[20:60], holdout=15, steps=1, seed=1)
    third = train("third", second, PROBLEMS[:60], holdout=0, steps=1, seed=2)
    for earlier, later in ((first, second), (second, third)):
        for part in ("training", "verdict"):
            assert questions(earlier, part) <= questions(later, part)
        assert questions(later, "training").isdisjoint(questions(later, "verdict"))
    assert second.comparison.base.problems == 15


def test_a_group_column_keeps_its_rows_together_and_intervals_count_groups(train, tiny_model):
    rows = [{"question": row.question, "answer": row.answers[0], "Case": n // 5} for n, row in enumerate(PROBLEMS[:60])]
    run = train(data=rows, holdout=20, steps=1, group_column="case")
    held_out = [row["Case"] for row in rows if row["question"] in questions(run, "verdict")]
    assert Counter(Counter(held_out).values()) == {5: 4} and run.comparison.clusters == 4
    assert rlpr_lite.check(tiny_model(), rows, rows=1, max_new_tokens=2, group_column="Case").data.groups == 12
    assert train("next", run, rows, holdout=20, steps=1).comparison.clusters == 4
    with pytest.raises(UserError, match="--group-column"):
        train("other", data=rows, group_column="customer")


def test_rows_whose_varying_text_is_the_system_message_give_a_test_set():
    rows = [Problem("What is the sum?", row.answers, system=row.question) for row in PROBLEMS]
    assert len(divide(rows, None, None, 0).verdict) == 75


def test_eval_data_may_ask_new_questions_on_known_passages():
    passages = [" ".join(f"word{n}x{number}" for number in range(80)) for n in range(20)]
    known, new = (
        [Problem(f"{text}\n\n{asked}", (f"word{n}x{place}",)) for n, text in enumerate(passages)]
        for asked, place in (("Which comes first?", 0), ("Name the term that ends it.", 79))
    )
    assert divide(known, new, 0, 0).verdict == new


def test_too_few_rows_is_said(tiny_model, tmp_path):
    assert rlpr_lite.train(tiny_model(), tiny.ROWS, out=tmp_path / "run", steps=1, **SMALL).verdict.endswith(
        "too few rows to tell"
    )


def test_the_best_adapter_is_kept_beside_the_last(tiny_model, tmp_path, monkeypatch):
    accuracies = iter([0.9, 0.2, 0.6, 0.3])
    monkeypatch.setattr(verdict.HeldOut, "validation_accuracy", lambda _: next(accuracies))
    monkeypatch.setattr(verdict, "VALIDATION_SHARE", 1.0)  # every second step

    def train(name, steps):
        return rlpr_lite.train(
            tiny_model(), PROBLEMS[:100], out=tmp_path / name, steps=steps, holdout=60, filter=False, **SMALL
        )

    run = train("run", 6)
    assert json.loads((run.path / "verdict.json").read_text())["accuracy_by_step"] == {
        "0": 0.9,
        "2": 0.2,
        "4": 0.6,
        "6": 0.3,
    }
    accuracies = iter([0.0] * 9)
    assert weights(run.adapter) == weights(train("shorter", 4).adapter) != weights(run.path / "last-adapter")


@pytest.mark.parametrize(("lost", "outcome"), [(2, "worse"), (25, "no detectable change")])
def test_only_a_worse_adapter_is_withheld(graded, lost, outcome):
    run = graded(lambda side, _, row: side == "base" or row % lost != 1)

    def changes_the_model(folder):
        return any(any(map(any, rows)) for name, rows in weights(folder).items() if "lora_B" in name)

    assert run.verdict.endswith(outcome) and run.comparison.difference.value < 0
    assert ("does better as it was" in run.report.read_text(encoding="utf-8")) == (outcome == "worse")
    assert changes_the_model(run.path / "last-adapter") and changes_the_model(run.adapter) == (outcome != "worse")


HEALTHY = {"cut_off": 0.1, "spread": 0.1, "reward": 0.2, "r": 0.3, "length": 100, "entropy": 1.0, "groups": 8}


@pytest.mark.parametrize(
    ("later", "accuracies", "expected"),
    [
        ({"reward": 0.4}, [0.2, 0.2, 0.3], {}),
        ({"length": 6}, [], {"short": False}),
        ({"length": None, "groups": 0}, [], {}),
        ({"entropy": 0.05}, [], {"entropy": False}),
        ({"cut_off": 0.9}, [], {"cut off": False}),
        ({"spread": 0.0, "r": 1.0}, [], {"idle": True}),
        ({"spread": 0.0, "reward": 0.0, "r": None}, [], {"idle": True}),
        ({"spread": 0.0, "replayed": 2}, [], {}),
        ({"spread": 0.0}, [], {"idle": True}),
        ({"reward": 0.4}, [0.2, 0.2, 0.1], {"hollow": False}),
        ({"reward": 0.4}, [0.2, 0.2, 0.1, 0.2, 0.1], {"hollow": True}),
    ],
)
def test_alerts(later, accuracies, expected):
    found = alerts(
        [HEALTHY] * 5 + [HEALTHY | later] * 10, dict(enumerate(accuracies)), Settings().part(Limits), tiny.recipe()
    )
    assert {alert.name: alert.stop for alert in found} == expected
