import shlex
from dataclasses import replace

import pytest
import tiny

import rlpr_lite
from rlpr_lite.evaluation.advice import DataFacts, Prospect, Trial, outlook, remarks
from rlpr_lite.evaluation.results import Summary

DATA = DataFacts(rows=500, reference_tokens=(2, 5), duplicates=0, given_away=0.0, commonest_answer=0.02)


def trial(accuracy=0.3, cut_off=0.1, **changes):
    base = Summary(24, 8, accuracy, 0, 1, {1: accuracy}, 1.0, 100, 0.0, cut_off, 0)
    return replace(Trial(base, r=0.4, r_base=0.2, lifted=0.6, usable=0.8, reward_auc=0.9), **changes)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (trial(), "likely"),
        (trial(0.02), "unlikely"),
        (trial(0.98), "unlikely"),
        (trial(usable=0.1), "unlikely"),
        (trial(0.07), "uncertain"),
        (trial(0.07, r=0.1), "unlikely"),
        (trial(r=0.1), "uncertain"),
    ],
)
def test_outlook(found, expected):
    assert outlook(found, DATA, Prospect())[0] == expected


@pytest.mark.parametrize(
    ("prospect", "expected", "words"),
    [
        (Prospect("sft", ("examples", 0.36), 0.6), "likely", "fine-tuning gets 60%"),
        (Prospect("sft", ("examples", 0.5), 0.4), "uncertain", "fine-tuning gets 40%"),
        (Prospect("rlpr", ("worked", 0.5), 0.05), "likely", "your worked solutions"),
        (Prospect("rlpr", ("worked", 1.0), 0.05), "unlikely", "The prompt is enough"),
    ],
)
def test_a_model_that_solves_nothing_unaided(prospect, expected, words):
    found, reason = outlook(trial(0.0), DATA, prospect)
    assert found == expected and words in reason


def test_worked_solutions_are_asked_for_where_little_is_solved():
    cases = (DATA, Prospect()), (replace(DATA, worked=3), Prospect()), (DATA, Prospect("sft"))
    assert ["named reasoning" in "".join(remarks(trial(0.02), *case)) for case in cases] == [True, False, False]


def test_picking_answers_out_can_be_taught_from_nothing():
    assert outlook(trial(0.0), replace(DATA, given_away=1.0), Prospect())[0] == "uncertain"


def test_remarks_come_only_where_they_apply():
    assert not list(remarks(trial(), DATA, Prospect()))
    assert len(list(remarks(trial(cut_off=0.9), DataFacts(50, (40, 90), 10, 0.5, 0.1), Prospect()))) == 5


def test_check_reports_the_data_and_the_command_to_run(tiny_model, tmp_path):
    file = tmp_path / "my rows.csv"
    file.write_text("question,answer\nIs it Paris or Rome?,Paris\nIs 12.5 odd?,12\nWhy?,so\nWhy?,so\n")
    model = tiny_model("llama", stops=0)
    result = rlpr_lite.check(model, file, max_new_tokens=5, filter=False, steps=10, holdout=0, dtype="float32")
    assert (
        result.data.rows,
        result.data.duplicates,
        result.data.given_away,
        result.data.commonest_answer,
    ) == (4, 1, 0.25, 0.5)
    assert result.outlook == "unlikely" and result.trial.base.problems == 4 and result.trial.r > 0
    assert result.cost.minutes == pytest.approx(10 * result.cost.step_seconds / 60) and result.cost.gigabytes > 0
    assert shlex.split(result.command)[:8] == [
        "rlpr-lite",
        "train",
        str(model),
        str(file),
        "--max-new-tokens",
        "10",
        "--no-filter",
        "--steps",
    ]


def test_rows_limits_the_trial(tiny_model):
    assert rlpr_lite.check(tiny_model(), tiny.ROWS, rows=2, max_new_tokens=4).trial.base.problems == 2
