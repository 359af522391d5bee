"""A whole training step, ours beside TRL's GRPOTrainer. docs/performance.md describes the method.

python benchmarks/speed.py --data gsm8k_train.jsonl    the CPU table
python benchmarks/speed.py --gpu                       random weights of real shapes, with no network
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import random_models
from limits import Ceilings

import rlpr_lite
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model.memory import Shape

SMOL = "HuggingFaceTB/SmolLM2-{}-Instruct"


def micro_batch(size, **more):
    return {"per_device_train_batch_size": size, "bf16": True, **more}


@dataclass(frozen=True)
class Work:
    model: str  # a hub name, or a shape of random_models
    new_tokens: int
    trl: dict  # its best setting, of those that --sweep tries
    prompt_tokens: int = 0  # lengthen the prompts to this
    prompts: int = 4
    ours: dict = field(default_factory=dict)


LEANEST = micro_batch(1, gradient_checkpointing=True, steps_per_generation=8, scorer_memory=0.2)
CPU = {
    "135m": Work(SMOL.format("135M"), 256, micro_batch(2)),
    "360m": Work(SMOL.format("360M"), 256, micro_batch(1)),
    "short": Work(SMOL.format("135M"), 32, micro_batch(4)),
    "long-prompts": Work(SMOL.format("135M"), 64, micro_batch(1), prompt_tokens=1000),
    "lfm2": Work("lfm2-350m", 64, micro_batch(2), prompts=2),
    "qwen3.5": Work("qwen3.5-0.8b", 64, micro_batch(2), prompts=2),
    "memory": Work("135m-151k", 1024, LEANEST, prompts=1, ours={"memory": 0.65}),
}
GPU = {
    "1.5b": Work("qwen2.5-1.5b", 512, micro_batch(8)),
    "7b": Work("qwen2.5-7b", 512, micro_batch(4)),
    "1.5b-memory": Work("qwen2.5-1.5b", 1024, LEANEST, prompts=1, ours={"memory": 1.2}),
}
SWEEP = [
    *(micro_batch(size) for size in (1, 2, 4, 8)),
    micro_batch(2, bf16=False),
    micro_batch(2, cache_implementation="static"),
    micro_batch(2, use_transformers_continuous_batching=True),
]


def run(side, options, job):
    command = [sys.executable, str(Path(__file__).with_name("one_side.py"))]
    done = subprocess.run(
        command, input=json.dumps(job | {"side": side, "options": options}), text=True, capture_output=True
    )
    if done.returncode:
        print(f"{side} {options} failed: {done.stderr[-600:]}", file=sys.stderr)
        return None
    figures = json.loads(done.stdout.splitlines()[-1])
    figures["rate"] = figures["completion_tokens"] / figures["seconds"]
    print(side, options, figures, file=sys.stderr, flush=True)
    return figures


def rows_for(work, data, template, count):
    if work.model in random_models.SHAPES:
        return random_models.rows(count)
    problems = rlpr_lite.data(data)
    others, rows = iter(problems[count:]), []
    for problem in problems[:count]:
        question = problem.question
        while len(template.prompt(rlpr_lite.Problem(question, ()))) < work.prompt_tokens - 30:
            question = f"{next(others).question}\n{question}"
        rows.append({"question": question, "answer": problem.answers[0]})
    return rows


def measure(name, work, arguments, ceilings, folder):
    model, lean = work.model, work.trl is LEANEST
    if model in random_models.SHAPES:
        model = str(folder)
        random_models.build(work.model, folder, mean_length=10**5 if lean else work.new_tokens / 2)
    prepared = prepare(model, {})
    # Both sides see the same prompts in every step, the untimed ones too.
    rows = rows_for(work, arguments.data, prepared.template, work.prompts)
    warm_up = 0 if lean else arguments.warm_up
    job = {"model": model, "rows": rows, "prompts": work.prompts, "group": 8, "new_tokens": work.new_tokens}
    job |= {"steps": warm_up + (1 if lean else arguments.steps), "warm_up": warm_up}
    # Our steps are shorter, so we take more, and a burst of noise weighs the same on both sides.
    ours = run("ours", work.ours, job | {"steps": job["steps"] if lean else warm_up + 3 * arguments.steps})
    rivals = {"": [run("trl", each, job) for each in (SWEEP if arguments.sweep and not lean else [work.trl])]}
    if arguments.gpu and not lean and importlib.util.find_spec("vllm"):
        rivals[", vLLM"] = [run("trl", work.trl | {"use_vllm": True, "vllm_mode": "colocate"}, job)]
    if ours is None:
        return
    prompt_tokens = fmean(len(prepared.template.prompt(each)) for each in rlpr_lite.data(rows))
    steps = ours["steps"]
    least = ceilings.step_seconds(
        Shape.of(prepared.source.config),
        work.prompts * steps,
        prompt_tokens,
        ours["completion_tokens"],
        work.new_tokens * steps,
    )
    shares = least[0] / ours["rollout_seconds"], least[1] / (ours["seconds"] - ours["rollout_seconds"])
    for label, results in rivals.items():
        if trl := max(filter(None, results), key=lambda each: each["rate"], default=None):
            print(
                f"| {name}{label} | {ours['rate']:.0f} | {trl['rate']:.1f} | {ours['rate'] / trl['rate']:.1f}× "
                f"| {ours['gigabytes']:.2f} | {trl['gigabytes']:.2f} | {shares[0]:.0%} | {shares[1]:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", help="GSM8K's training rows")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*CPU, *GPU])
    parser.add_argument("--steps", type=int, default=1, help="timed steps of TRL")
    parser.add_argument("--warm-up", type=int, default=1, help="steps before those")
    parser.add_argument("--sweep", action="store_true", help="try several TRL settings, and take the fastest")
    arguments = parser.parse_args()
    works = {name: (CPU | GPU)[name] for name in arguments.only or (GPU if arguments.gpu else CPU)}
    if arguments.data is None and any(work.model not in random_models.SHAPES for work in works.values()):
        parser.error("give --data or --gpu")
    ceilings = Ceilings.measure()
    print(f"Ceilings: {ceilings.flops / 1e9:,.0f} GFLOP/s, {ceilings.bandwidth / 1e9:,.0f} GB/s\n")
    print("| work | tokens/s | TRL | ratio | GB | TRL GB | rollout, of its limit | update, of its limit |")
    print("|---" * 8 + "|", flush=True)
    for name, work in works.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(name, work, arguments, ceilings, Path(folder))
