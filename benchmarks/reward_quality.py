"""ROC-AUC of the rewards on labelled responses: python benchmarks/reward_quality.py FILE... [--models NAME...]"""

import argparse
import json
import time
from pathlib import Path

import rlpr_lite

MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]
KINDS = "r", "probability", "product", "likelihood", "rule", "majority"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--questions", type=int, default=80, help="the first so many of each file")
    arguments = parser.parse_args()
    print("| model | file | questions |", " | ".join(KINDS), "| r with length | r with entropy | seconds |")
    print("|---" * (len(KINDS) + 6) + "|")
    for model in arguments.models:
        for file in arguments.files:
            rows = [json.loads(line) for line in file.open(encoding="utf-8")]
            asked = list(dict.fromkeys(row["question"] for row in rows))[: arguments.questions]
            started = time.perf_counter()
            quality = rlpr_lite.score(model, [row for row in rows if row["question"] in asked]).quality
            figures = [*map(quality.auc.get, KINDS), quality.length_correlation, quality.entropy_correlation]
            cells = [Path(model).name, file.stem, quality.questions, *(f"{value:.3f}" for value in figures)]
            print("|", " | ".join(map(str, cells)), f"| {time.perf_counter() - started:.0f} |", flush=True)
