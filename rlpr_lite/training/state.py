"""All that a run needs to go on, and the checkpoint file that holds it."""

import json
import logging
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlpr_lite.errors import UserError
from rlpr_lite.grpo import UsualSpread
from rlpr_lite.records import Baselines
from rlpr_lite.run import written_whole

logger = logging.getLogger("rlpr_lite")

KEPT_CHECKPOINTS = 2
Tensors = Mapping[str, Mapping[str, Tensor]]  # named sets of named tensors


@dataclass(frozen=True)
class State:
    step: int = 0
    drawn: int = 0  # prompts so far, which fixes the order of rows and every seed
    seconds: float = 0.0  # of training
    usual_spread: UsualSpread = field(default_factory=UsualSpread)
    baselines: dict[int, Baselines] = field(default_factory=dict)  # by row
    evaluated_at: int = 0  # `drawn`, at the last evaluation
    accuracies: dict[int, float] = field(default_factory=dict)  # by step, on the rows that choose the adapter

    @property
    def best_step(self) -> int:
        """Of the trained adapters; the later one where they tie."""
        tried = [(accuracy, step) for step, accuracy in self.accuracies.items() if step]
        return max(tried)[1] if tried else self.step


def save_checkpoint(folder: Path, state: State, sets: Tensors) -> None:
    tensors = {f"{kind}/{name}": tensor.detach().cpu() for kind in sets for name, tensor in sets[kind].items()}
    text = json.dumps(asdict(state))
    folder.mkdir(exist_ok=True)
    with written_whole(folder / f"step-{state.step:06d}.safetensors") as partial:
        try:
            save_file(tensors, partial, {"state": text, "checksum": _checksum(text, tensors)})
        except SafetensorError as error:
            raise OSError(str(error)) from error
    for old in _checkpoints(folder)[KEPT_CHECKPOINTS:]:
        old.unlink()


def load_checkpoint(folder: Path) -> tuple[State, Tensors] | None:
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


def _checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), reverse=True)


def _read(path: Path) -> tuple[State, Tensors]:
    with safe_open(path, "pt") as file:
        metadata, tensors = (
            file.metadata(),
            {name: file.get_tensor(name).clone() for name in list(file.keys())},
        )
    if _checksum(metadata["state"], tensors) != metadata["checksum"]:
        raise ValueError("the checksum differs")
    values = json.loads(metadata["state"])
    values["usual_spread"] = UsualSpread(**values["usual_spread"])
    values["baselines"] = {int(row): tuple(map(tuple, each)) for row, each in values["baselines"].items()}
    values["accuracies"] = {int(step): accuracy for step, accuracy in values["accuracies"].items()}
    sets: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        kind, _, name = key.partition("/")
        sets.setdefault(kind, {})[name] = tensor
    return State(**values), sets


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].float().contiguous().numpy().data, checksum)
    return str(checksum)
