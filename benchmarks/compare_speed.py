"""Time `compare` on two synthetic eval files.

python benchmarks/compare_speed.py [--response-characters 200]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from rlpr_lite.evaluation.compare import compare
from rlpr_lite.evaluation.results import Result, Sample, append_results


def write(path: Path, problems: int, samples: int, characters: int, seed: int) -> None:
    generator = np.random.default_rng(seed)
    saved = (Sample("x" * characters, "1", characters // 4, True, False),) * samples if characters else ()
    for index, chance in enumerate(generator.beta(0.3, 0.7, problems)):
        grades = tuple((generator.random(samples) < chance).tolist())
        append_results(path, [Result(str(index), grades, f"Question {index}", ("1",), saved)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--response-characters", type=int, default=0, help="0 saves grades only")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("base.jsonl", "trained.jsonl")]
        for seed, path in enumerate(paths):
            write(path, arguments.problems, arguments.samples, arguments.response_characters, seed)
        start = time.perf_counter()
        verdict = compare(*paths).verdict
        seconds = time.perf_counter() - start
        print(f"{verdict}\n{seconds:.1f} s for two files of {paths[0].stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
