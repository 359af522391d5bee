"""Mix a reward of your own with the probability reward: python examples/own_reward.py"""

from pathlib import Path

import rlpr_lite


def brief(rollout: rlpr_lite.Rollout):
    """Only the order and the gaps within a group matter, not the scale."""
    return -len(rollout.text)


def main(model="HuggingFaceTB/SmolLM2-135M-Instruct", **settings):
    data = Path(__file__).with_name("workshop.jsonl")
    return rlpr_lite.train(model, data, reward=f"probability=1,{__file__}:brief=0.2", **{"minutes": 5} | settings)


if __name__ == "__main__":  # the file is loaded again for its function
    print(main().verdict)
