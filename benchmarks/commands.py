"""Start-up times, and `eval` beside plain `generate`: python benchmarks/commands.py DATA"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import rlpr_lite
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model.hardware import choose_device, choose_dtype, present_card

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROBLEMS, SAMPLES, NEW_TOKENS, TEMPERATURE = 16, 8, 256, 0.8


def seconds(*words):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "rlpr_lite", *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - started


def start_up(problems, folder):
    results = Path(__file__).parents[1] / "tests" / "fixtures" / "eval-v1.jsonl"
    print(f"--help: {seconds('--help'):.2f} s; compare: {seconds('compare', results, results):.2f} s")
    for count in (100, 100_000):
        file = folder / f"{count}.jsonl"
        with file.open("w") as rows:
            for number in range(count):
                problem = problems[number % len(problems)]
                print(
                    json.dumps({"question": f"{number}. {problem.question}", "answer": problem.answers}),
                    file=rows,
                )
        least = "--steps", 1, "--max-new-tokens", 1, "--holdout", 2, "--out", folder / f"run-{count}"
        reading, training = seconds("data", file), seconds("train", MODEL, file, *least)
        print(f"{count:,} rows: data {reading:.2f} s; train, one small step {training:.1f} s")
        planning = seconds("check", MODEL, file, "--card", "t4")
        print(f"{count:,} rows: check --card {planning:.1f} s", flush=True)


def after_training(run):
    question = "What is 17 + 25?"
    print(f"ask, 32 tokens: {seconds('ask', run, question, '--max-new-tokens', 32):.1f} s")
    print(f"export: {seconds('export', run, '--out', run.with_name('exported')):.1f} s")
    print(f"report, 1 step: {seconds('report', run):.1f} s")
    for log in (run / "metrics.jsonl", run / "samples.jsonl"):
        line = json.loads(log.read_text())
        log.write_text("".join(json.dumps(line | {"step": step}) + "\n" for step in range(1, 10_001)))
    print(f"report, 10,000 steps: {seconds('report', run):.1f} s", flush=True)


def plain_generate(problems):
    """Sampling alone, with no closing or grading, in one batch."""
    prepared, device = prepare(MODEL, {}), choose_device("auto")
    tokenizer = prepared.source.tokenizer
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=choose_dtype("auto", present_card(device))).to(device)
    prompts = {"input_ids": [list(prepared.template.prompt(problem)) for problem in problems]}
    inputs = tokenizer.pad(prompts, padding_side="left", return_tensors="pt").to(device)
    torch.manual_seed(0)
    options = dict(do_sample=True, temperature=TEMPERATURE, top_k=0, max_new_tokens=NEW_TOKENS)
    output = model.generate(**inputs, num_return_sequences=SAMPLES, **options)[:, inputs["input_ids"].shape[1] :]
    return int((output != tokenizer.pad_token_id).sum() + (output == tokenizer.eos_token_id).any(1).sum())


def evaluation(problems):
    options = dict(samples=SAMPLES, max_new_tokens=NEW_TOKENS, temperature=TEMPERATURE, template="nothink")
    return round(rlpr_lite.eval(MODEL, problems, **options).summary.mean_tokens * SAMPLES * len(problems))


if __name__ == "__main__":
    problems = rlpr_lite.data(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        start_up(problems, Path(folder))
        after_training(Path(folder, "run-100"))
    for way in (plain_generate, evaluation):
        started = time.perf_counter()
        tokens = way(problems[:PROBLEMS])
        taken = time.perf_counter() - started
        print(f"{way.__name__}: {tokens:,} tokens in {taken:.1f} s, {tokens / taken:.0f} tokens/s", flush=True)
