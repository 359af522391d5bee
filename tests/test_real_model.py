import json
from pathlib import Path

import pytest
import tiny
import torch
from peft import AutoPeftModelForCausalLM
from pytest import approx

import rlpr_lite
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model.fast.engine import FastEngine
from rlpr_lite.model.source import find_model

pytestmark = pytest.mark.hub
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_short_run_whose_adapter_plain_peft_loads(tmp_path):
    data = rlpr_lite.data(Path(__file__).parents[1] / "examples" / "workshop.jsonl")[:8]
    run = rlpr_lite.train(
        MODEL,
        data,
        out=tmp_path / "run",
        steps=2,
        holdout=4,
        prompts_per_step=2,
        group_size=4,
        max_new_tokens=24,
        filter=False,
        min_r=0,
        debias=False,
        template="nothink",
        lr=2e-3,
    )
    assert all(line["r"] > 0 and line["gap"] < 0.1 for line in run.metrics) and "held-out accuracy" in run.verdict

    revision = json.loads((run.path / "config.json").read_text())["revision"]
    assert len(revision) == 40 and find_model(run.adapter).revision == revision

    prepared = prepare(run, {"dtype": "float32", "device": "cpu", "max_new_tokens": 12, "temperature": 1.0})
    sampler = tiny.Loaded(prepared)
    assert isinstance(sampler.policy.engine, FastEngine)
    ((rollout,),) = sampler.groups(tiny.PROBLEMS[:1], [0], 1, answer=False)
    model = AutoPeftModelForCausalLM.from_pretrained(run.adapter, dtype=torch.float32)
    sampled = approx(rollout.completion.log_probs, abs=1e-3)
    assert tiny.plain_log_probs(model, rollout.prompt, rollout.completion.tokens) == sampled
    with model.disable_adapter():
        assert tiny.plain_log_probs(model, rollout.prompt, rollout.completion.tokens) != sampled


def test_right_reasoning_scores_above_wrong_reasoning():
    scorer = rlpr_lite.Scorer(MODEL)
    right, wrong = (scorer.score("What is 17 + 25?", "42", f"17 + 25 = {result}.") for result in (42, 39))
    assert right.r > 2 * wrong.r and right.reward > wrong.reward


@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"])
def test_words_and_labels_are_rewarded_and_a_longer_or_shorter_answer_is_not(model):
    scorer = rlpr_lite.Scorer(model)
    for question, answer, response, right, wrong in (
        ("Which city did Ana fly to?", "Paris", "Ana flew to {}.", "Paris", "Lyon"),
        ("How many pens has Ana?", "three", "Ana has {} pens.", "3", "4"),
        ("How many pens has Ana?", "49", "Ana has {} pens.", "49", "490"),
        ("Which label fits?", "card_arrival", "The label is {}.", "card_arrival", "card"),
        ("Which label fits?", "card", "The label is {}.", "card", "card_arrival"),
    ):
        high, low = (scorer.score(question, answer, response.format(said)).r for said in (right, wrong))
        assert high > 0.1 and low < min(high / 10, 0.05), (answer, high, low)
