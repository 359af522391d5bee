"""A run's data settings, when it is resumed or given rows."""

import pytest
import tiny

import rlpr_lite
from rlpr_lite.errors import UserError
from rlpr_lite.runs.folder import RunFolder
from rlpr_lite.runs.rows import read_for

ROWS = [row | {"unit": "kg", "answer": [row["answer"], "many"], "reasoning": "Add them."} for row in tiny.ROWS]


def test_a_runs_columns_serve_any_rows_but_its_layout_only_its_own(train):
    run = RunFolder(train(data=ROWS, steps=1, context_column="unit", list_answers="any").path)
    assert len(train(data=ROWS, steps=2, resume=True).metrics) == 2
    own = read_for(run, ROWS, {})[0]
    assert (own.question, own.answers, own.reasoning) == ("kg\n\nWhat is 0 + 1?", ("1", "many"), "Add them.")
    assert read_for(run, [{"question": "New?", "unit": "m", "answer": 1}], {})[0].question == "m\n\nNew?"
    assert read_for(run, [{"question": "New?", "answer": 1}], {})[0].question == "New?"
    with pytest.raises(UserError, match="--list-answers"):
        read_for(run, [{"question": "New?", "unit": "m", "answer": ["a", "b"]}], {})


def test_a_column_that_only_the_eval_data_has_can_be_settled(train, tmp_path):
    (path := tmp_path / "eval.csv").write_text("question,facts,answer\nWho pays?,The seller pays for damage.,seller\n")
    with pytest.raises(UserError, match="--context-column facts"):
        train(steps=1, eval_data=path)
    run = RunFolder(train(steps=1, eval_data=path, context_column="facts").path)
    held_out = [line["question"] for line in run.lines("split.jsonl") if line["part"] == "verdict"]
    assert held_out == ["The seller pays for damage.\n\nWho pays?"]


def test_a_scorer_takes_a_list_as_alternatives(tiny_model):
    scorer = rlpr_lite.Scorer(tiny_model())
    assert scorer.score("Where?", ["Rome", "Roma"], "Hmm").rollout.problem.answers == ("Rome", "Roma")
