"""Held-out accuracy of the default recipe, its ablations and its rivals, at equal training time.

    python benchmarks/accuracy.py MODEL TRAIN --test TEST --minutes 15 --out runs/table

Prints a Markdown table. What is in --out already is not done again, and a run that is given more minutes goes on.
"""

import argparse
import json
import shutil
from pathlib import Path

import rivals

import rlpr_lite
from rlpr_lite.evaluation.split import overlapping, split_off

RECIPES = {
    "default": {},
    "paper": {"recipe": "paper"},
    "rule": {"reward": "rule"},
    "likelihood": {"reward": "likelihood"},
    "arithmetic": {"geometric": False},
    "no-debias": {"debias": False},
    "no-filter": {"filter": False},
    # Only the format earns an advantage. The supervised term stays, and no group is dropped for lack of spread.
    "no-probability": {"reward": f"probability=1e-9,{__file__}:well_formed", "filter": False},
}
ARMS = [*RECIPES, "sft", "trl"]


def well_formed(rollout):
    return rollout.well_formed


def as_rows(problems):
    return [{"question": each.question, "answer": list(each.answers)} for each in problems]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def manner(evaluation):
    return f"{evaluation.summary.mean_tokens:.0f}", f"{evaluation.summary.unaided:.0%}"


def train(arm, options, problems, adapter):
    """Writes the adapter. Gives the steps taken and their minutes."""
    if arm == "sft":
        return rivals.supervised(options.model, problems, adapter, options.minutes, options.rival_lr)
    if arm == "trl":
        budget = options.minutes, options.max_new_tokens
        return rivals.trl_with_rule_reward(options.model, problems, adapter, *budget, options.rival_lr)
    run = rlpr_lite.train(
        options.model,
        as_rows(problems),
        out=options.out / arm,
        resume=True,
        holdout=0,
        seed=options.seed,
        minutes=options.minutes,
        max_new_tokens=options.max_new_tokens,
        **RECIPES[arm],
    )
    shutil.copytree(run.adapter, adapter, dirs_exist_ok=True)
    return len(run.metrics), sum(step["seconds"] for step in run.metrics) / 60


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("train")
    parser.add_argument("--test", help="rows to report on; else 120 are held out")
    parser.add_argument("--questions", type=int, help="report on only the first so many")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--samples", type=int, default=2, help="0 to train now and evaluate later")
    parser.add_argument("--greedy", action="store_true", help="evaluate one greedy response, not --samples")
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0, help="of our arms")
    parser.add_argument("--rival-lr", type=float, default=6e-4, help="for sft and trl")
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS)
    options = parser.parse_args()

    problems = rlpr_lite.data(options.train)
    if options.test:
        test = rlpr_lite.data(options.test)
        test = [row for row, seen in zip(test, overlapping(test, problems), strict=True) if not seen]
    else:
        problems, test = split_off(problems, 120, seed=0)
    options.out.mkdir(parents=True, exist_ok=True)
    adapters = {arm: options.out / f"{arm}-{options.minutes:g}min" for arm in options.arms}
    for arm, adapter in adapters.items():
        if not (adapter / "cost.json").exists():
            (adapter / "cost.json").write_text(json.dumps(train(arm, options, problems, adapter)))
    if not options.samples:
        return

    decoding = {"samples": 1, "temperature": 0} if options.greedy else {"samples": options.samples}

    def evaluated(name, model):
        out = options.out / f"{name}-{'greedy' if options.greedy else f'k{options.samples}'}.jsonl"
        rows = as_rows(test[: options.questions])
        return rlpr_lite.eval(model, rows, out=out, max_new_tokens=options.max_new_tokens, **decoding)

    base = evaluated("base", options.model)
    size = f"{base.summary.problems} questions{', greedy' if options.greedy else f' × {options.samples}'}"
    print_row(size, "steps", "minutes", "accuracy", "change, 95% CI", "SRR", "tokens", "unaided")
    print_row(*["---"] * 8)
    print_row("base", "", "", f"{base.accuracy:.0%}", "", "", *manner(base))
    for arm, adapter in adapters.items():
        trained, (steps, minutes) = evaluated(adapter.name, adapter), json.loads((adapter / "cost.json").read_text())
        comparison = rlpr_lite.compare(base.results, trained.results)
        change = "{:+.0f}, {:+.0f} to {:+.0f}".format(*(100 * share for share in comparison.difference))
        srr = "" if comparison.support.srr is None else f"{comparison.support.srr:.2f}"
        print_row(arm, steps, f"{minutes:.1f}", f"{trained.accuracy:.0%}", change, srr, *manner(trained))


if __name__ == "__main__":
    main()
