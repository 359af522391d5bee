"""Train on every GPU of this machine, from a script or a notebook: python examples/several_gpus.py"""

from pathlib import Path

import torch

import rlpr_lite


def main(model="Qwen/Qwen2.5-1.5B-Instruct", **settings):
    count = max(torch.cuda.device_count(), 1)
    # More processes alone only shorten a step a little. More prompts a step is what keeps each GPU busy.
    usual = {"num_processes": count, "prompts_per_step": 8 * count, "minutes": 20}
    return rlpr_lite.train(model, Path(__file__).with_name("workshop.jsonl"), **usual | settings)


if __name__ == "__main__":
    print(main().verdict)
