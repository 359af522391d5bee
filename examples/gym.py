"""Train on a Reasoning Gym task, rewarded and graded by the gym's own scorer.

pip install ".[gym]"
python examples/gym.py MODEL [TASK] [STEPS]
"""

import json
import logging
import sys

import reasoning_gym

import rlpr_lite


def gym_score(rollout):
    """From 0 to 1. As a grader, only 1 counts as right."""
    row = rollout.problem.extra
    return reasoning_gym.get_score_answer_fn(row["task"])(rollout.answer, json.loads(row["entry"]))


def main(model, task="chain_sum", steps=30, **options):
    rows = [
        {
            "question": entry["question"],
            "answer": entry["answer"],
            "task": task,
            "entry": json.dumps(entry, default=str),
        }
        for entry in reasoning_gym.create_dataset(task, size=400, seed=0)
    ]
    scorer = f"{__file__}:gym_score"
    return rlpr_lite.train(
        model,
        rows,
        reward=f"{scorer}=1,probability=0.5",
        grader=scorer,
        ignore_column="entry",
        steps=int(steps),
        **options,
    )


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rlpr_lite").setLevel(logging.INFO)
    print(main(*sys.argv[1:]).verdict)
