"""How often a trained adapter reasons, answers in the tags and stops, under transformers' own `generate`.

python benchmarks/plain_generate.py ADAPTER DATA
"""

import argparse
from statistics import fmean

import torch
from peft import AutoPeftModelForCausalLM
from rivals import DEVICE

import rlpr_lite
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.model.splice import ANSWER, END_ANSWER

REASONING_WORDS, BATCH = 10, 50

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("adapter")
parser.add_argument("data")
parser.add_argument("--questions", type=int, default=100)
options = parser.parse_args()

prepared = prepare(options.adapter, {})
template, tokenizer, settings = prepared.template, prepared.source.tokenizer, prepared.settings
model = AutoPeftModelForCausalLM.from_pretrained(options.adapter, dtype=torch.float32).merge_and_unload().to(DEVICE)
prompts = [list(template.prompt(each)) for each in rlpr_lite.data(options.data)[: options.questions]]
sampling = {"do_sample": True, "temperature": settings.temperature, "top_k": 0, "top_p": 1.0}
torch.manual_seed(0)
checks = []
for start in range(0, len(prompts), BATCH):
    batch = tokenizer.pad({"input_ids": prompts[start : start + BATCH]}, padding_side="left", return_tensors="pt")
    output = model.generate(**batch.to(DEVICE), **sampling, max_new_tokens=prepared.max_new_tokens)
    for tokens in output[:, batch["input_ids"].shape[1] :].tolist():
        end = next((at for at, token in enumerate(tokens) if token in template.chat.stops), None)
        text = tokenizer.decode(tokens[:end]).strip()
        reasons = len(text.partition(ANSWER)[0].split()) >= REASONING_WORDS
        checks.append((reasons, template.is_well_formed(text), end is not None and text.endswith(END_ANSWER)))

names = f"reasons for {REASONING_WORDS} words", "answers in the tags", "stops at the closing tag"
for name, passed in zip(names, zip(*checks, strict=True), strict=True):
    print(f"{name}: {fmean(passed):.0%}")
print(f"all three: {fmean(map(all, checks)):.0%} of {len(checks)} samples")
