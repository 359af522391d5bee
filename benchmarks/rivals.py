"""What we are measured against: TRL's GRPO, and plain LoRA fine-tuning. Both get our prompts and adapter shape."""

import itertools
import random
import re
import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainerCallback

from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.config import Settings
from rlpr_lite.evaluation.matching import extract_answer, matches
from rlpr_lite.model.hardware import choose_device, choose_dtype, present_card

DEVICE = choose_device("auto")


def adapted(model):
    """The model with a new adapter, and our tokenizer and template for it."""
    prepared = prepare(model, {})
    dtype = choose_dtype("auto", present_card(DEVICE), prepared.source.config.model_type)
    base = AutoModelForCausalLM.from_pretrained(model, dtype=dtype, device_map={"": DEVICE})
    torch.manual_seed(0)
    config = LoraConfig(r=Settings.rank, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    return get_peft_model(base, config), prepared.source.tokenizer, prepared.template


def run_trl(model, tokenizer, template, problems, reward, callback, *, prompts, group, out, **options):
    """`reward` takes the problems, the texts and the token ids of a step's responses."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    def rewards(row, completions, completion_ids, **_):
        return reward([problems[number] for number in row], completions, completion_ids)

    rows = [{"prompt": tokenizer.decode(template.prompt(each)), "row": row} for row, each in enumerate(problems)]
    settings = GRPOConfig(
        output_dir=out,
        gradient_accumulation_steps=prompts * group // options["per_device_train_batch_size"],
        num_generations=group,
        temperature=Settings.temperature,
        epsilon_high=0.27,
        use_cpu=DEVICE.type == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **{"gradient_checkpointing": False, "bf16": False} | options,
    )
    GRPOTrainer(
        model, rewards, settings, Dataset.from_list(rows), processing_class=tokenizer, callbacks=[callback]
    ).train()


def trl_with_rule_reward(name, problems, out, minutes, max_new_tokens, lr):
    """Gives the steps taken and their minutes."""
    model, tokenizer, template = adapted(name)
    ends = []

    def answer(text):
        # Small models seldom use the tags, so a strict rule would give TRL nothing to learn from.
        return extract_answer(text) or ["", *re.findall(r"-?\d[\d,]*(?:\.\d+)?", text)][-1]

    def reward(asked, texts, _tokens):
        return [float(matches(answer(text), problem)) for problem, text in zip(asked, texts, strict=True)]

    class Deadline(TrainerCallback):
        def on_train_begin(self, *_, **__):
            self.started = time.perf_counter()

        def on_step_end(self, _arguments, _state, control, **_):
            ends.append((time.perf_counter() - self.started) / 60)
            control.should_training_stop = ends[-1] >= minutes

    run_trl(
        *(model, tokenizer, template, problems, reward, Deadline()),
        prompts=Settings.prompts_per_step,
        group=Settings.group_size,
        out=out,
        max_steps=10**6,
        max_completion_length=max_new_tokens,
        learning_rate=lr,
        lr_scheduler_type="constant",
        per_device_train_batch_size=1 if DEVICE.type == "cpu" else 8,
        logging_steps=1,
    )
    model.save_pretrained(out)
    return len(ends), ends[-1]


def supervised(name, problems, out, minutes, lr, batch=8):
    """Question → tagged answer, with no reasoning and a rate that falls to 0. Gives the steps and their minutes."""
    model, _, template = adapted(name)
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr)
    draw, started = random.Random(0), time.perf_counter()
    rows = itertools.chain.from_iterable(draw.sample(problems, len(problems)) for _ in itertools.count())
    steps = 0
    while (spent := (time.perf_counter() - started) / 60) < minutes:
        splices = list(map(template.direct, itertools.islice(rows, batch)))
        targets = [each.opening + each.reference + each.ending for each in splices]
        sequences = [torch.tensor(each.context + own) for each, own in zip(splices, targets, strict=True)]
        tokens = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_side="left").to(DEVICE)
        mask = torch.nn.utils.rnn.pad_sequence([each * 0 + 1 for each in sequences], True, padding_side="left")
        longest = max(map(len, targets))
        labels = torch.tensor([(-100,) * (longest - len(each)) + each for each in targets], device=DEVICE)
        logits = model(tokens, attention_mask=mask.to(DEVICE), logits_to_keep=longest + 1, use_cache=False).logits
        torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.param_groups[0]["lr"] = lr * (1 - spent / minutes)
        optimiser.step()
        optimiser.zero_grad()
        steps += 1
    model.save_pretrained(out)
    return steps, spent
