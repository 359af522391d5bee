"""Whether a folder may take a new run, or go on with the one that it holds."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlpr_lite.config import HARDWARE, flag, names_in
from rlpr_lite.errors import UserError
from rlpr_lite.runs.checkpoints import has_checkpoint
from rlpr_lite.runs.folder import RunFolder

logger = logging.getLogger("rlpr_lite")

# Other weights would not match the r′ and the accuracies that the run has kept.
_FREE = {"steps", "minutes", "samples", "judge_url", "eval_data", "track", *names_in(HARDWARE)} - {"four_bit"}


def saved_config(run: RunFolder, resume: bool) -> dict[str, Any] | None:
    saved = None if run.is_empty else run.config()
    if saved is not None and not resume:
        raise UserError(f"{run.path} already holds a run. Add --resume to go on with it, or choose another --out.")
    if saved is None and not run.is_empty:
        raise UserError(f"{run.path} is not a run folder, and not empty. Choose another --out.")
    if saved is None and resume:
        logger.info("There is no run in %s to resume, so one starts.", run.path)
    if saved is not None and run.adapter.exists() and not has_checkpoint(run.checkpoints):
        raise UserError(
            f"Cannot resume {run.path}: its checkpoints are gone. "
            f"To train on from its adapter, give {run.path} as the model, with another --out."
        )
    return saved


def resumed_options(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    new_length = {"steps": None, "minutes": None} if given.keys() & {"steps", "minutes"} else {}
    changes = {name: value for name, value in given.items() if value != "auto" or name in _FREE}
    return saved["settings"] | {"base_model": None} | new_length | changes


def refuse_differences(run: RunFolder, saved: Mapping[str, Any], record: Mapping[str, Any]) -> None:
    old, new = saved["settings"], record["settings"]
    differences = [
        f"{flag(name)} was {old[name]}, not {new[name]}" for name in old if name not in _FREE and old[name] != new[name]
    ]
    if not _is_same_model(saved, record):
        changed = saved["model"] == record["model"]
        differences.append(
            f"the files of {saved['model']} have changed" if changed else f"the model was {saved['model']}"
        )
    if differences:
        raise refusal(run, differences)


def _is_same_model(saved: Mapping[str, Any], record: Mapping[str, Any]) -> bool:
    if saved.get("fingerprint"):
        return saved["fingerprint"] == record["fingerprint"]
    # Formats 1 and 2 know a local model only by its path.
    was, now = Path(saved["model"]), Path(record["model"])
    return was == now or (was.is_absolute() and not was.exists() and was.name == now.name)


def refusal(run: RunFolder, differences: Sequence[str]) -> UserError:
    return UserError(
        f"Cannot resume {run.path}: {'; '.join(differences)}. Repeat its command, or choose another --out."
    )
