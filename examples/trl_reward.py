"""The probability reward in TRL's GRPOTrainer: python examples/trl_reward.py MODEL DATA [STEPS]"""

import sys

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

import rlpr_lite

REQUEST = "Reason step by step, then give only the final answer between <answer> and </answer>."


def main(name, data, steps=20, out="runs/trl"):
    tokenizer = AutoTokenizer.from_pretrained(name)
    adapter = LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(name), adapter)
    rows = [
        {"prompt": [{"role": "user", "content": f"{row.question}\n\n{REQUEST}"}], "answer": row.answers}
        for row in rlpr_lite.data(data)
    ]
    settings = GRPOConfig(
        output_dir=out,
        max_steps=int(steps),
        learning_rate=1e-4,
        max_completion_length=96,
        logging_steps=1,
        use_cpu=not torch.accelerator.is_available(),
    )
    # Given the model that is being trained, r follows the policy, and r′ is taken with its adapter off.
    reward = rlpr_lite.Scorer(model, tokenizer)
    trainer = GRPOTrainer(model, reward, settings, Dataset.from_list(rows), processing_class=tokenizer)
    trainer.train()
    return trainer


if __name__ == "__main__":
    main(*sys.argv[1:])
