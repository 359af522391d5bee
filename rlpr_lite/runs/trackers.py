"""TensorBoard and Weights & Biases, through accelerate. They get numbers and settings, never a row or a response."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS

from rlpr_lite.config import METHOD, names_in
from rlpr_lite.errors import UserError
from rlpr_lite.rewards import parse_mix

_OFFERED = ("tensorboard", "wandb")
# Left to itself, W&B uploads the terminal's text, the notebook and the command line, which show rows and paths.
_DISCREET = {"console": "off", "save_code": False, "disable_code": True, "disable_git": True, "x_disable_meta": True}


@dataclass(frozen=True)
class Trackers:
    each: Sequence[Any] = ()

    def log(self, metrics: Mapping[str, Any]) -> None:
        for tracker in self.each:
            tracker.log({name: value for name, value in metrics.items() if value is not None}, step=metrics["step"])


def tracker_classes(track: str | None) -> dict[str, Any]:
    names = [name.strip() for name in track.split(",")] if track else []
    for name in names:
        if name not in _OFFERED:
            raise UserError(f"There is no tracker {name!r}. Give --track tensorboard, wandb, or both with a comma.")
        if find_spec(name) is None:
            raise UserError(f"--track {name} needs that package. Run `pip install {name}`.")
    return {name: LOGGER_TYPE_TO_CLASS[name] for name in names}


@contextmanager
def tracking(track: str | None, settings: Mapping[str, Any], folder: Path) -> Iterator[Trackers]:
    arguments: dict[str, dict[str, Any]] = {
        "tensorboard": {"run_name": "tensorboard", "logging_dir": folder},
        "wandb": {"run_name": "rlpr-lite", "name": folder.name, "settings": _DISCREET},
    }
    method = {name: settings[name] for name in names_in(METHOD)}
    method["reward"] = ",".join(f"{Path(term.name).name}={term.weight:g}" for term in parse_mix(settings["reward"]))
    with ExitStack() as stack:
        trackers = [kind(**arguments[name]) for name, kind in tracker_classes(track).items()]
        for tracker in trackers:
            tracker.start()
            stack.callback(tracker.finish)
            tracker.store_init_configuration(method)
        yield Trackers(trackers)
