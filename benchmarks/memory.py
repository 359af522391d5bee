"""The plan's estimate beside a real step's peak: python benchmarks/memory.py [--shape S] [--tokens N] [SETTING=VALUE …]

The model has random weights, and every response takes its whole budget, as the plan assumes.
"""

import argparse
import ast
import json
import multiprocessing
import resource
import tempfile
from pathlib import Path

import psutil
import random_models
import torch

import rlpr_lite
from rlpr_lite.cli.allocator import reuse_freed_memory
from rlpr_lite.model.hardware import GB

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=random_models.SHAPES, default="135m-151k")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("settings", nargs="*")
    options = parser.parse_args()
    reuse_freed_memory()  # as the command does
    settings = {name: ast.literal_eval(value) for name, value in (each.split("=") for each in options.settings)}
    with tempfile.TemporaryDirectory() as folder:
        model, train = Path(folder, "model"), rlpr_lite.train
        builder = multiprocessing.get_context("spawn").Process(
            target=random_models.build, args=(options.shape, model, 10**9)
        )
        builder.start()  # elsewhere, so that its memory is not counted
        builder.join()
        libraries, peaks = psutil.Process().memory_info().rss, []

        def note_peak(_):
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - libraries
            peaks.append(torch.cuda.max_memory_reserved() if torch.cuda.is_available() else resident)

        work = {"steps": 1, "prompts_per_step": 1, "max_new_tokens": options.tokens, "holdout": 0, "filter": False}
        work |= {"recipe": "paper", "close": True, "template": "nothink"}
        run = train(model, random_models.rows(4), out=Path(folder, "run"), on_step=note_peak, **work | settings)
        print(json.loads((run.path / "config.json").read_text())["plan"] | {"measured_gb": round(peaks[-1] / GB, 2)})
