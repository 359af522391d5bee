import runpy
from pathlib import Path

import pytest
import tiny

import rlpr_lite
from rlpr_lite.evaluation.split import clusters

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", ["workshop", "bakery"])
def test_example_data_cannot_be_answered_by_rote(name):
    problems = rlpr_lite.data(EXAMPLES / f"{name}.jsonl")
    answers = [problem.answers[0] for problem in problems]
    assert len({problem.question for problem in problems}) == len(problems) == 600
    assert max(map(answers.count, set(answers))) < 0.08 * len(answers) and len(set(clusters(problems))) > 550


def test_the_scorer_is_a_trl_reward_function(tiny_model, tmp_path):
    pytest.importorskip("trl")
    trainer = runpy.run_path(str(EXAMPLES / "trl_reward.py"))["main"](str(tiny_model()), tiny.ROWS, 2, str(tmp_path))
    logged = [
        line["rewards/probability/mean"] for line in trainer.state.log_history if "rewards/probability/mean" in line
    ]
    assert len(logged) == 2 and max(logged) > 0
    assert any(weight.any() for name, weight in trainer.model.named_parameters() if "lora_B" in name)


def test_reasoning_gym_rewards_and_grades(tiny_model, tmp_path):
    gym = pytest.importorskip("reasoning_gym")
    example = runpy.run_path(str(EXAMPLES / "gym.py"))
    reports = []
    run = example["main"](
        tiny_model(), steps=1, holdout=4, max_new_tokens=4, out=tmp_path / "run", on_step=reports.append
    )
    assert run.comparison.base.problems == 4
    rollout = reports[0].groups[0].rollouts[0]
    right = rlpr_lite.Rollout(**vars(rollout) | {"answer": rollout.problem.answers[0]})
    assert gym and example["gym_score"](right) == 1 > example["gym_score"](rollout)


@pytest.mark.parametrize("name", ["own_data", "own_reward", "several_gpus"])
def test_the_python_examples_run(tiny_model, tmp_path, name):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    run = example["main"](
        tiny_model(), out=tmp_path / "run", **tiny.SMALL | {"holdout": 2, "steps": 1, "filter": False}
    )
    assert run.comparison.base.problems >= 1 and run.metrics[0]["updates"]
