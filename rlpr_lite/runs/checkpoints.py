"""All that a run needs to go on, and the checkpoint file that holds it."""

import json
import logging
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlpr_lite.errors import UserError
from rlpr_lite.loop import State
from rlpr_lite.recipe import MovingAverage
from rlpr_lite.records import Pooled
from rlpr_lite.replay import Buffer, Solution
from rlpr_lite.runs.files import written_whole

logger = logging.getLogger("rlpr_lite")

KEPT_CHECKPOINTS = 2
_FORMER_NAMES = {"usual_spread": "usual_std", "evaluated_at": "validated_at"}  # in formats 1 and 2
Tensors = Mapping[str, Mapping[str, Tensor]]  # named sets of named tensors


@dataclass(frozen=True)
class Progress:
    seconds: float = 0.0  # of training
    validated_at: int = 0  # prompts drawn by the last validation
    accuracies: dict[int, float] = field(default_factory=dict)  # by step, on the validation rows
    result_step: int | None = None  # of the verdict that the run has had

    @property
    def best_step(self) -> int | None:
        """Of the trained adapters that were validated; the later one where they tie, but not to a finished result."""
        tried = [(accuracy, step) for step, accuracy in self.accuracies.items() if step]
        return max(tried, key=lambda pair: (pair[0], pair[1] == self.result_step, pair[1]))[1] if tried else None


class Checkpoint(NamedTuple):
    state: State
    progress: Progress
    tensors: Tensors


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    state, progress, sets = checkpoint
    tensors = {f"{kind}/{name}": tensor.detach().cpu() for kind in sets for name, tensor in sets[kind].items()}
    text = json.dumps(asdict(state) | asdict(progress))
    with written_whole(folder / f"step-{state.step:06d}.safetensors") as partial:
        save_file(tensors, partial, {"state": text, "checksum": _checksum(text, tensors)})
    for old in _checkpoints(folder)[KEPT_CHECKPOINTS:]:
        old.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest that is whole."""
    paths = _checkpoints(folder)
    for index, path in enumerate(paths):
        try:
            found = _read(path)
        except (SafetensorError, OSError, ValueError, KeyError, TypeError):
            logger.warning("%s is damaged; trying the checkpoint before it.", path)
            continue
        for damaged in paths[:index]:
            damaged.replace(damaged.with_suffix(".damaged"))
        return found
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged. Restore one, or start a new run with another --out.")
    return None


def has_checkpoint(folder: Path) -> bool:
    return bool(_checkpoints(folder))


def _checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), reverse=True)


def _read(path: Path) -> Checkpoint:
    with safe_open(path, "pt") as file:
        metadata, tensors = (
            file.metadata(),
            {name: file.get_tensor(name).clone() for name in list(file.keys())},
        )
    if _checksum(metadata["state"], tensors) != metadata["checksum"]:
        raise ValueError("the checksum differs")
    values = {_FORMER_NAMES.get(name, name): value for name, value in json.loads(metadata["state"]).items()}
    baselines = {int(row): _baseline(each) for row, each in values["baselines"].items()}
    state = State(values["step"], values["drawn"], MovingAverage(**values["usual_std"]), baselines, _buffer(values))
    accuracies = {int(step): accuracy for step, accuracy in values["accuracies"].items()}
    sets: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        kind, _, name = key.partition("/")
        sets.setdefault(kind, {})[name] = tensor
    return Checkpoint(state, Progress(values["seconds"], values["validated_at"], accuracies), sets)


def _buffer(values: Mapping[str, Any]) -> Buffer:
    saved = values.get("buffer", asdict(Buffer()))  # formats 1 and 2 have none
    solutions = (Solution(**each | {"response": tuple(each["response"])}) for each in saved["solutions"])
    return Buffer(tuple(solutions), tuple(saved["unsolved"]))


def _baseline(saved: list[Any]) -> Pooled:
    if not isinstance(saved[0], list):
        return Pooled(*saved)
    # Formats 1 and 2 have each answer's token probabilities.
    pooled = [(math.prod(each), geometric_mean(each) if all(each) else 0.0, fmean(each)) for each in saved]
    return Pooled(*map(max, zip(*pooled, strict=True)))


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].float().contiguous().numpy().data, checksum)
    return str(checksum)
