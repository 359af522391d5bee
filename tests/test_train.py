import json
import logging
import random
import subprocess
import sys
from dataclasses import asdict, replace

import datasets
import pytest
import tiny
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from pytest import approx
from tiny import outcome
from transformers import AutoModelForCausalLM

import rlpr_lite
from rlpr_lite import UserError, recipe
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.config import Settings
from rlpr_lite.rollout import Sampler
from rlpr_lite.runs.folder import RunFolder


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_run_folder_has_a_plain_peft_adapter_on_every_linear_layer(train, tiny_model, family):
    run = train(model=tiny_model(family), filter=False)
    config = json.loads((run.path / "config.json").read_text())
    assert config["format_version"] == 3 and config["settings"]["rank"] == 4 and "transformers" in config["versions"]
    lines = RunFolder(run.path).lines("metrics.jsonl")
    assert [line["step"] for line in lines] == [1, 2, 3]
    assert all(line["seconds"] > 0 and 8 <= line["completion_tokens"] <= 80 and "reward" in line for line in lines)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model(family)), run.adapter)
    ups = [weight for name, weight in model.named_parameters() if "lora_B" in name]
    assert len(ups) == (8 if family in ("gpt2", "phi3") else 14) and all(weight.any() for weight in ups)
    assert (run.adapter / "tokenizer.json").exists()


def test_a_path_a_list_and_a_dataset_train_alike(train, tmp_path):
    file = tmp_path / "rows.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in tiny.ROWS))
    sources = file, tiny.ROWS, datasets.Dataset.from_list(tiny.ROWS)
    first, *others = (outcome(train(str(number), data=data).path) for number, data in enumerate(sources))
    assert others == [first, first] and outcome(train("other", seed=1).path) != first


TOY = [{"question": f"Say {word}.", "answer": letter} for word, letter in (("1", "w"), ("2", "x"), ("3", "y"))]
TOY_OPTIONS = dict(steps=30, prompts_per_step=3, group_size=16, lr=4e-4, temperature=1.0, max_new_tokens=16)
TOY_OPTIONS |= dict(
    warmup_steps=3, decay_from_step=0, closing_weight=0, reference_weight=0, entropy_bonus=0, replays=0, geometric=True
)


def toy_summary(model):
    return rlpr_lite.eval(
        model, TOY, samples=64, max_new_tokens=16, template="nothink", trained_rows=True, dtype="float32"
    ).summary


@pytest.fixture(scope="module")
def guesser(tiny_model, tmp_path_factory):
    """A model whose reasoning is a letter, the right one two times in five, and whose answer is that letter."""
    source = tiny_model("llama", stops=0, initializer_range=0.08, attention_dropout=0.0)
    prepared, model = prepare(source, {}), AutoModelForCausalLM.from_pretrained(source)
    pairs = [(problem, letter) for problem in rlpr_lite.data(TOY) for letter in "wxyz" + problem.answers[0]]
    encode = prepared.template.response_tokens
    inputs = torch.tensor([(*prepared.template.prompt(p), *encode(f"{c}<answer>{c}</answer>"), 3) for p, c in pairs])
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(250):
        model(inputs, labels=inputs).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder := tmp_path_factory.mktemp("guesser"))
    prepared.source.tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_probability_reward_alone_teaches_a_toy_task_and_shuffled_it_does_not(
    train, guesser, monkeypatch, shuffled
):
    if shuffled:
        draw, advantages = random.Random(0), recipe.advantages
        monkeypatch.setattr(
            recipe, "advantages", lambda own, rewards: draw.sample(advantages(own, rewards), len(rewards))
        )
    after = toy_summary(train(model=guesser, data=TOY, **TOY_OPTIONS)).accuracy
    assert toy_summary(guesser).accuracy == approx(0.4, abs=0.1)
    assert after < 0.55 if shuffled else after > 0.8, after


def test_replays_alone_teach_the_toy_task(train, guesser):
    options = TOY_OPTIONS | dict(replays=3, filter_beta=99.0, steps=9, lr=2e-3)
    assert toy_summary(train(model=guesser, data=TOY, **options)).accuracy > 0.65


def test_r_base_is_computed_once_a_row(train, monkeypatch):
    asked, baselines = [], Sampler.baselines
    monkeypatch.setattr(
        Sampler, "baselines", lambda self, problems: asked.extend(problems) or baselines(self, problems)
    )
    train(data=tiny.ROWS[:3], steps=5)
    assert len(asked) == len(set(asked)) == 3


def test_dropped_groups_are_refilled_up_to_the_bound(train):
    lines = train(filter_beta=1.0, refills=2, steps=6, debias=False).metrics
    assert all(line["groups"] <= 6 for line in lines)
    assert any(line["groups"] > 2 and line["groups"] * (1 - line["filtered"]) == approx(2) for line in lines)
    assert [(line["groups"], line["filtered"]) for line in train("all", filter_beta=99.0, refills=2).metrics] == [
        (6, 1)
    ] * 3
    assert [(line["groups"], line["updates"]) for line in train("off", filter=False, updates_per_step=2).metrics] == [
        (2, 2)
    ] * 3


def test_when_every_response_is_cut_off_learning_goes_on_and_the_setting_is_named(train, tiny_model, caplog):
    lines = train(model=tiny_model("llama", stops=0), max_new_tokens=3).metrics
    assert all(line["cut_off"] > 0.8 and line["r"] > 0 for line in lines) and any(line["updates"] for line in lines)
    assert caplog.text.count("raise --max-new-tokens") == 1


def test_the_paper_recipe_gives_nothing_without_tags_and_stops(train, caplog):
    run = train(recipe="paper", template="think", steps=50, refills=0)
    assert len(run.metrics) == 10 and all(line["r"] == 0 for line in run.metrics)
    assert "every reward has been 0" in caplog.text and "--close" in caplog.text


@pytest.mark.parametrize(
    ("family", "expected"),
    [("qwen2", ("think", 1.0, 0.5)), ("llama", ("nothink", 0.6, 0.9)), ("gemma2", ("nothink", 0.6, 1.0))],
)
def test_the_paper_recipe_by_family(tiny_model, family, expected):
    settings = prepare(tiny_model(family), {"recipe": "paper"}).settings
    assert (settings.template, settings.temperature, settings.filter_beta) == expected
    assert (
        settings.updates_per_step,
        settings.filter_from_step,
        settings.closing_weight,
        settings.reference_weight,
    ) == (4, 11, 0, 0)
    assert (settings.lr, settings.decay_from_step, settings.geometric) == (5e-5, 0, False)


@pytest.mark.parametrize("reward", ["likelihood", "rule", "{file}:right", "rule=1,probability=0.5"])
def test_each_reward_raises_accuracy_on_a_toy_task(train, guesser, tmp_path, reward):
    file = tmp_path / "mine.py"
    file.write_text("def right(rollout): return rollout.answer in rollout.problem.answers")
    run = train(model=guesser, data=TOY, reward=reward.format(file=file), **TOY_OPTIONS)
    assert toy_summary(run).accuracy > 0.65
    assert (run.metrics[0]["r"] is not None) == (reward in ("likelihood", "rule=1,probability=0.5"))


def test_the_majority_reward_needs_no_references_and_makes_answers_agree(train, guesser):
    questions = [{"question": row["question"]} for row in TOY]
    run = train(model=guesser, data=questions, reward="majority", **TOY_OPTIONS | dict(steps=20))
    before, after = (toy_summary(model).answer_entropy for model in (guesser, run))
    assert after < before / 2


def test_the_run_records_every_constant_and_resumes_with_its_own(train):
    file = train(steps=1, filter=False).path / "config.json"
    config = json.loads(file.read_text())
    assert config["recipe"] == asdict(Settings(**tiny.SMALL, filter=False).part(recipe.Recipe))
    config["recipe"]["repeats"] = 0  # so every response repeats itself
    file.write_text(json.dumps(config))
    assert [line["reward"] < -0.8 for line in train(steps=2, resume=True).metrics] == [False, True]


def test_minutes_end_a_run(train):
    assert len(train(steps=None, minutes=1e-6).metrics) == 1


def test_a_fresh_process_gives_the_trained_models_log_probs(train, tiny_model, tmp_path):
    reports = []
    train(steps=3)
    script = f"""
import json, torch, peft
model = peft.AutoPeftModelForCausalLM.from_pretrained({str(tmp_path / "run" / "adapter")!r})
logits = model(torch.tensor([json.loads(input())])).logits[0]
print(json.dumps((logits / 0.5).log_softmax(-1).tolist()))
"""
    train("longer", steps=4, on_step=reports.append)
    rollout = reports[3].groups[0].rollouts[0]  # sampled by the weights of step 3
    temperature = prepare(tiny_model(), {}).settings.temperature
    tokens = [*rollout.prompt, *rollout.completion.tokens]
    script = script.replace("0.5", str(temperature))
    table = json.loads(subprocess.check_output([sys.executable, "-c", script], input=json.dumps(tokens), text=True))
    fresh = [table[index - 1][tokens[index]] for index in range(len(rollout.prompt), len(tokens))]
    assert fresh == approx(rollout.completion.log_probs, abs=1e-4)


@pytest.mark.parametrize("dora", [False, True])
def test_training_from_ones_own_adapter_takes_it_as_the_base(train, tiny_model, tmp_path, dora):
    config = LoraConfig(
        r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, use_dora=dora, lora_dropout=0.5
    )
    tuned = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model()), config)
    tuned.save_pretrained(tmp_path / "sft")
    reports = []
    run = train(model=tmp_path / "sft", on_step=reports.append, holdout=3, samples=2, geometric=True)
    rollout = reports[-1].groups[0].rollouts[0]
    template = prepare(tiny_model(), {}).template
    expected = tiny.plain_r(tuned, template.demonstration(rollout.problem).splice, template.chat.after_answer)
    assert rollout.r_base == approx(expected, rel=1e-3)

    before = [json.loads(line) for line in (run.path / "eval-base-sampled.jsonl").read_text().splitlines()]
    rows = [{"question": line["question"], "answer": line["answers"]} for line in before]
    again = rlpr_lite.eval(
        tmp_path / "sft", rows, samples=2, max_new_tokens=10, template="nothink", trained_rows=True, dtype="float32"
    )
    assert [[each.response for each in result.samples] for result in again.results] == [
        [each["response"] for each in line["samples"]] for line in before
    ]


def test_over_long_rows_are_counted_and_shown(train, caplog):
    caplog.set_level(logging.INFO, "rlpr_lite")
    long = {"question": "word " * 900, "answer": "x"}
    train(data=[*tiny.ROWS[:3], long], steps=1)
    assert "1 over-long rows (4)" in caplog.text and "Training on 3 rows" in caplog.text
    with pytest.raises(UserError, match="Lower --max-new-tokens"):
        train("none", data=[long])


def test_a_model_that_gives_nan_stops_with_the_cause(tiny_model):
    sampler = tiny.sampler(tiny_model())
    next(iter(sampler.policy.weights.values())).data.fill_(torch.nan)
    with pytest.raises(UserError, match="not a number"):
        list(sampler.groups([replace(tiny.PROBLEMS[0])], [0], 2, answer=False))
