"""Train on rows made in Python, watch each step, and use the result: python examples/own_data.py"""

import random

import rlpr_lite


def rows(count=400):
    """Any list of dicts will do, as will a file's path or a `datasets.Dataset`."""
    draw = random.Random(0)
    for _ in range(count):
        crates, each, lost = draw.randint(3, 9), draw.randint(8, 20), draw.randint(2, 15)
        question = f"We sent {crates} crates of {each} plates to a banquet, and {lost} broke. How many came back?"
        yield {"question": question, "answer": crates * each - lost}


def show(step: rlpr_lite.StepReport):
    print(step.status, f"reward {step.metrics['reward']:.2f}")


def main(model="HuggingFaceTB/SmolLM2-360M-Instruct", **settings):
    run = rlpr_lite.train(model, list(rows()), on_step=show, **{"minutes": 20} | settings)
    print(run.verdict, run.report, sep="\n")
    print(rlpr_lite.ask(run, "We sent 12 crates of 6 cups to a gala, and 5 broke. How many came back?").answer)
    return run


if __name__ == "__main__":
    main()
