import json

import pytest
import tiny
from safetensors.torch import load_file

import rlpr_lite
from rlpr_lite import Problem, UserError
from rlpr_lite.commands.train import verdict
from rlpr_lite.config import Limits, Settings
from rlpr_lite.runs.alerts import alerts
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


def test_a_model_that_learns_is_called_better_and_the_files_agree(tiny_model, tmp_path):
    rows = [{"question": problem.question, "answer": "Paris"} for problem in PROBLEMS[:100]]
    run = rlpr_lite.train(
        tiny_model(),
        rows,
        out=tmp_path / "run",
        steps=60,
        closing_weight=5,
        reference_weight=5,
        filter=False,
        **SMALL | {"max_new_tokens": 10},
    )
    assert run.comparison.outcome == "better" and run.verdict.startswith("held-out accuracy ")
    assert run.verdict.endswith(
        rlpr_lite.compare(run.path / "eval-base.jsonl", run.path / "eval-trained.jsonl").verdict
    )
    assert json.loads((run.path / "verdict.json").read_text())["verdict"] == run.verdict
    assert "commonest answer would score 100%" in run.report.read_text(encoding="utf-8")


def test_too_few_rows_is_said(tiny_model, tmp_path):
    assert rlpr_lite.train(tiny_model(), tiny.ROWS, out=tmp_path / "run", steps=1, **SMALL).verdict.endswith(
        "too few rows to tell"
    )


def test_the_best_adapter_is_kept_beside_the_last(tiny_model, tmp_path, monkeypatch):
    accuracies = iter([0.9, 0.2, 0.6, 0.3])
    monkeypatch.setattr(verdict.HeldOut, "validation_accuracy", lambda _: next(accuracies))
    monkeypatch.setattr(verdict, "VALIDATION_SHARE", 2.0)  # every second step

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


@pytest.mark.parametrize(("right_before", "outcome"), [(30, "worse"), (1, "no detectable change")])
def test_a_worse_adapter_is_not_handed_over(tiny_model, tmp_path, right_before, outcome):
    grader = tmp_path / "grader.py"
    grader.write_text(f"calls = []\ndef fading(_):\n    calls.append(1)\n    return len(calls) <= {right_before}\n")
    run = rlpr_lite.train(
        tiny_model(),
        PROBLEMS[:40],
        holdout=30,
        out=tmp_path / "run",
        steps=2,
        samples=1,
        grader=f"{grader}:fading",
        filter=False,
        **SMALL,
    )

    def changes_the_model(folder):
        return any(any(map(any, rows)) for name, rows in weights(folder).items() if "lora_B" in name)

    assert run.verdict.endswith(outcome) and "Accuracy fell" in run.report.read_text(encoding="utf-8")
    assert changes_the_model(run.path / "last-adapter") and not changes_the_model(run.adapter)


HEALTHY = {"cut_off": 0.1, "spread": 0.1, "reward": 0.2, "r": 0.3, "length": 100, "entropy": 1.0, "updates": 1}


@pytest.mark.parametrize(
    ("later", "accuracies", "expected"),
    [
        ({"reward": 0.4}, [0.2, 0.2, 0.3], {}),
        ({"length": 6}, [], {"short": False}),
        ({"length": 6, "direct_rows": 32}, [], {"direct": False}),
        ({"entropy": 0.05}, [], {"entropy": False}),
        ({"cut_off": 0.9}, [], {"cut off": False}),
        ({"spread": 0.0, "r": 1.0}, [], {"idle": True}),
        ({"spread": 0.0, "reward": 0.0, "r": None}, [], {"idle": True}),
        ({"spread": 0.0}, [], {}),
        ({"spread": 0.0, "updates": 0}, [], {"idle": True}),
        ({"reward": 0.4}, [0.2, 0.2, 0.1], {"hollow": False}),
        ({"reward": 0.4}, [0.2, 0.2, 0.1, 0.2, 0.1], {"hollow": True}),
    ],
)
def test_alerts(later, accuracies, expected):
    found = alerts(
        [HEALTHY] * 5 + [HEALTHY | later] * 10, dict(enumerate(accuracies)), Settings().part(Limits), tiny.recipe()
    )
    assert {alert.name: alert.stop for alert in found} == expected
