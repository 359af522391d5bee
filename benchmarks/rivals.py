"""What we are measured against: TRL's GRPO and its fine-tuning. Both get our prompts and adapter shape."""

import json
import re
import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainerCallback

from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.config import Settings
from rlpr_lite.evaluation.matching import extract_answer, matches
from rlpr_lite.model.hardware import choose_device, choose_dtype, present_card
from rlpr_lite.runs.folder import PROMPT_FILE

DEVICE = choose_device("auto")
PLAIN = {"use_cpu": DEVICE.type == "cpu", "gradient_checkpointing": False, "bf16": False}
PLAIN |= {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}


def adapted(model):
    """The model with a new adapter, and our tokenizer and template for it."""
    prepared = prepare(model, {})
    dtype = choose_dtype("auto", present_card(DEVICE))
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
        **PLAIN | options,
    )
    GRPOTrainer(
        model, rewards, settings, Dataset.from_list(rows), processing_class=tokenizer, callbacks=[callback]
    ).train()


class Deadline(TrainerCallback):
    def __init__(self, minutes):
        self._seconds, self._started = 60 * minutes, time.perf_counter()

    @property
    def share_left(self):
        return max(1 - (time.perf_counter() - self._started) / self._seconds, 0)

    def on_step_end(self, _arguments, _state, control, **_):
        control.should_training_stop = not self.share_left


def save(model, prepared, out):
    model.save_pretrained(out)
    (out / PROMPT_FILE).write_text(json.dumps(prepared.as_saved()), encoding="utf-8")


def grpo_with_verifier(prepared, problems, out, minutes, lr):
    deadline, (model, tokenizer, _) = Deadline(minutes), adapted(prepared.source.base)

    def answer(text):
        # Small models seldom use the tags, so a strict rule would give TRL nothing to learn from.
        return extract_answer(text) or ["", *re.findall(r"-?\d[\d,]*(?:\.\d+)?", text)][-1]

    def reward(asked, texts, _tokens):
        return [float(matches(answer(text), row) or matches(text, row)) for row, text in zip(asked, texts, strict=True)]

    run_trl(
        *(model, tokenizer, prepared.template, problems, reward, deadline),
        prompts=Settings.prompts_per_step,
        group=Settings.group_size,
        out=out,
        max_steps=10**6,
        max_completion_length=prepared.max_new_tokens,
        learning_rate=lr,
        lr_scheduler_type="constant",
        per_device_train_batch_size=1 if DEVICE.type == "cpu" else 8,
    )
    save(model, prepared, out)


def supervised(prepared, problems, out, minutes, lr):
    """On the worked solutions if there are any, or else on the answers. The rate falls to 0 at the deadline."""
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    deadline, (model, tokenizer, _), template = Deadline(minutes), adapted(prepared.source.base), prepared.template
    rows = []
    for problem in [each for each in problems if each.reasoning] or problems:
        taught = template.demonstration(problem, template.worked(problem))
        labels = [-100] * len(taught.prompt) + list(taught.response)
        rows.append({"input_ids": list(taught.prompt + taught.response), "labels": labels})
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda _: deadline.share_left)
    settings = SFTConfig(
        out,
        max_steps=10**6,
        per_device_train_batch_size=8,
        max_length=None,
        **PLAIN | {"bf16": model.dtype == torch.bfloat16},
    )
    parts = {"processing_class": tokenizer, "callbacks": [deadline], "optimizers": (optimiser, schedule)}
    SFTTrainer(model, settings, train_dataset=Dataset.from_list(rows), **parts).train()
    save(model, prepared, out)
