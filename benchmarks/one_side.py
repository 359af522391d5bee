"""One trainer on one workload, in a process of its own. Reads a job as JSON, and prints its figures as JSON."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from rivals import DEVICE, adapted, run_trl
from transformers import AutoModelForCausalLM, TrainerCallback

import rlpr_lite
from rlpr_lite.cli.allocator import reuse_freed_memory
from rlpr_lite.config import Settings

LR = 1e-5


class Memory:
    """The peak above what was in use once the weights had loaded."""

    def __init__(self):
        load = AutoModelForCausalLM.from_pretrained

        def load_and_note(*arguments, **options):
            loaded = load(*arguments, **options)
            model = loaded[0] if isinstance(loaded, tuple) else loaded
            for weight in model.parameters():
                weight.detach().max()  # mapped weights count only once they are read
            self.loaded = torch.cuda.memory_allocated() if DEVICE.type == "cuda" else psutil.Process().memory_info().rss
            return loaded

        AutoModelForCausalLM.from_pretrained = load_and_note

    def gigabytes(self):
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return ((torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else resident) - self.loaded) / 2**30


def ours(job, out):
    reuse_freed_memory()  # as the command does
    run = rlpr_lite.train(
        job["model"],
        job["rows"],
        out=out,
        steps=job["steps"],
        prompts_per_step=job["prompts"],
        group_size=job["group"],
        max_new_tokens=job["new_tokens"],
        lr=LR,
        recipe="paper",  # every response is trained on, as in TRL
        close=True,
        geometric=True,
        temperature=Settings.temperature,
        updates_per_step=1,
        filter=False,
        template="nothink",
        holdout=0,
        **job["options"],
    )
    return run.metrics


def trl(job, out):
    model, tokenizer, template = adapted(job["model"])
    scorer = rlpr_lite.Scorer(model, tokenizer, memory=job["options"].pop("scorer_memory", None))
    steps = []

    def reward(problems, texts, completion_ids):
        rewards = scorer([each.question for each in problems], texts, answer=[each.answers for each in problems])
        steps[-1]["completion_tokens"] += sum(map(len, completion_ids))
        steps[-1]["rollout_seconds"] = time.perf_counter() - steps[-1]["start"]
        return rewards

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            steps.append({"start": time.perf_counter(), "completion_tokens": 0})

        def on_step_end(self, *_, **__):
            torch.get_device_module(DEVICE).synchronize()
            steps[-1]["seconds"] = time.perf_counter() - steps[-1]["start"]

    run_trl(
        *(model, tokenizer, template, rlpr_lite.data(job["rows"]), reward, Clock()),
        prompts=job["prompts"],
        group=job["group"],
        out=out,
        max_steps=job["steps"],
        max_completion_length=job["new_tokens"],
        learning_rate=LR,
        **job["options"],
    )
    return steps


if __name__ == "__main__":
    job, memory = json.load(sys.stdin), Memory()
    with tempfile.TemporaryDirectory() as folder:
        steps = {"ours": ours, "trl": trl}[job["side"]](job, str(Path(folder, "run")))[job["warm_up"] :]
    totals = {name: sum(step[name] for step in steps) for name in ("seconds", "rollout_seconds", "completion_tokens")}
    print(json.dumps(totals | {"steps": len(steps), "gigabytes": memory.gigabytes()}))
