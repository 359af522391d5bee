"""Held-out accuracy of the default beside the best prompt, TRL's SFTTrainer and TRL's GRPO, at equal wall time.

    python benchmarks/accuracy.py --data FOLDER --out runs/table

FOLDER has TASK_train.jsonl and TASK_test.jsonl of the public tasks. What is in --out already is not done again.
A rival gets the default's training rows, its prompt for that kind of training, and its time up to the last step, the
trials of prompts and of fine-tuning included. Its rate is the best of --rates, by shorter runs and the validation rows.
"""

import argparse
import itertools
import json
import random
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import rivals
import trades

import rlpr_lite
from rlpr_lite.cli.allocator import reuse_freed_memory
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.evaluation.results import read_results
from rlpr_lite.rollout import Sampler
from rlpr_lite.runs.folder import RunFolder
from rlpr_lite.runs.rows import restored

MODELS = ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-360M-Instruct"]
MINUTES = {"banking": 3, "xquad": 10, "mawps": 30, "gsm8k": 30} | dict.fromkeys(trades.TRADES, 10)
RIVALS = {"SFTTrainer": rivals.supervised, "GRPOTrainer": rivals.grpo_with_verifier}
OURS = {"default": {}, "shuffled": {"recipe": "rlpr"}} | {name: {"recipe": name} for name in ("rlpr", "sft", "dr-grpo")}


def files(task, options):
    if task not in trades.TRADES:
        return [options.data / f"{task}_{part}.jsonl" for part in ("train", "test")]
    paths = [options.out / f"{task}_{part}.jsonl" for part in ("train", "test")]
    for path, rows in zip(paths, trades.rows(task), strict=True):
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return paths


def shuffling_rewards():
    """Each response of a wave gets the r of another."""
    scored, draw = Sampler._scored, random.Random(0)

    def shuffled(*arguments):
        rollouts = scored(*arguments)
        others = draw.sample([each.best_reference.pooled for each in rollouts], len(rollouts))
        return [
            replace(rollout, references=tuple(replace(each, pooled=other) for each in rollout.references))
            for rollout, other in zip(rollouts, others, strict=True)
        ]

    return patch.object(Sampler, "_scored", shuffled)


def cached(file, work):
    if not file.exists():
        value = work()
        file.write_text(json.dumps(value), encoding="utf-8")
    return json.loads(file.read_text(encoding="utf-8"))


def ours(arm, model, task, cell, options):
    """The run, and its minutes up to the last step."""
    data, test = files(task, options)
    length = {"steps": options.steps} if options.steps else {"minutes": options.minutes or MINUTES[task]}

    def work():
        times = [time.perf_counter()]
        with shuffling_rewards() if arm == "shuffled" else nullcontext():
            settings = {"eval_data": test, "seed": options.seed, "on_step": lambda _: times.append(time.perf_counter())}
            rlpr_lite.train(model, data, out=cell / arm, **settings, **length, **OURS[arm])
        return (times[-1] - times[0]) / 60

    return RunFolder(cell / arm), cached(cell / f"{arm}.json", work)


def rival(arm, model, task, run, minutes, options):
    """Its results on the verdict's rows."""
    rows, config = restored(run, [row for file in files(task, options) for row in rlpr_lite.data(file)]), run.config()
    prepared = prepare(model, {}).asking_as(config.get("trial") if arm == "SFTTrainer" else None)
    if arm == "GRPOTrainer" or any(row.reasoning for row in rows.training):
        reasoning = [each for each in config["prompts"] if each["template"] in ("nothink", "bare")]
        best = max(reasoning, key=lambda each: each["accuracy"])
        prepared = prepared.asking(prepared.style_named(best["template"]), best["max_new_tokens"])

    def results(rate, minutes, tested):
        adapter = run.path.with_name(f"{arm}-{rate:g}-{minutes:.1f}min")
        cached(adapter / "done.json", lambda: RIVALS[arm](prepared, rows.training, adapter, minutes, rate))
        greedy = {"samples": 1, "temperature": 0, "out": adapter / f"eval-{len(tested)}.jsonl"}
        return rlpr_lite.eval(adapter, tested, **greedy)

    rate, *others = options.rates
    if others:
        rate = max(options.rates, key=lambda rate: results(rate, minutes / 3, rows.validation).accuracy)
    return results(rate, minutes, rows.verdict).results, f"rate {rate:g}"


def measured(model, task, options):
    """For each arm: its name, minutes, results and a note."""
    cell = options.out / f"{Path(model).name}-{task}-{options.seed}"
    run, minutes = ours("default", model, task, cell, options)
    yield "best prompt", 0, read_results(run.evaluation("base")), run.verdict()["prompt_before"]
    for arm in dict.fromkeys(["default", *options.arms]):
        if arm in RIVALS:
            yield (
                arm,
                minutes * options.rival_time,
                *rival(arm, model, task, run, minutes * options.rival_time, options),
            )
        else:
            own, spent = ours(arm, model, task, cell, options)
            note = f"{own.verdict()['method']}, {len(own.lines('metrics.jsonl'))} steps"
            yield arm, spent, read_results(own.evaluation("trained")), note


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def figures(results, default):
    comparison = rlpr_lite.compare(results, default)
    lead = "{:+.0f}, {:+.0f} to {:+.0f}".format(*(100 * share for share in comparison.difference))
    return len(results), f"{comparison.base.accuracy:.0%}", lead * (results != default)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--tasks", nargs="+", choices=MINUTES, default=list(MINUTES))
    parser.add_argument("--arms", nargs="*", choices=[*OURS, *RIVALS], default=list(RIVALS), help="beside the default")
    parser.add_argument("--minutes", type=float, help="of our training; by default, 3 to 30 by task")
    parser.add_argument("--steps", type=int, help="in place of --minutes")
    parser.add_argument("--rates", nargs="+", type=float, default=[1e-4, 3e-4, 1e-3])
    parser.add_argument("--rival-time", type=float, default=1.0, help="as a multiple of the default's")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    reuse_freed_memory()  # as the command does; the rivals gain from it too
    options.out.mkdir(parents=True, exist_ok=True)

    print_row("model", "task", "arm", "minutes", "rows", "accuracy", "the default's lead, 95% CI", "")
    print_row(*["---"] * 8)
    pooled = {}
    for model, task in itertools.product(options.models, options.tasks):
        arms = {arm: rest for arm, *rest in measured(model, task, options)}
        groups = [f"{model} {task} {each.cluster}" for each in arms["default"][1]]
        for arm, (minutes, results, note) in arms.items():
            print_row(Path(model).name, task, arm, f"{minutes:.1f}", *figures(results, arms["default"][1]), note)
            pooled.setdefault(arm, []).extend(zip(groups, results, strict=True))
    numbers = {group: number for number, (group, _) in enumerate(pooled["default"])}
    joined = {
        arm: [replace(result, id=str(n), cluster=numbers[group]) for n, (group, result) in enumerate(pairs)]
        for arm, pairs in pooled.items()
    }
    for arm, results in joined.items():
        print_row("pooled", "", arm, "", *figures(results, joined["default"]), "")


if __name__ == "__main__":
    main()
