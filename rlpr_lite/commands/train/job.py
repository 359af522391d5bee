"""What a run is to do, settled before any weights load: its folder, settings and rows, and whether it may resume."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlpr_lite import __version__
from rlpr_lite.commands.common.prepare import Prepared, prepare
from rlpr_lite.config import HARDWARE, columns, flag, names_in
from rlpr_lite.errors import UserError
from rlpr_lite.reader import Source, read_problems
from rlpr_lite.records import Problem, PromptStyle
from rlpr_lite.rewards import parse_mix
from rlpr_lite.runs.folder import FORMAT_VERSION, RunFolder, default_folder
from rlpr_lite.runs.holdout import Rows, divide
from rlpr_lite.runs.trackers import tracker_classes

logger = logging.getLogger("rlpr_lite")

_FREE_ON_RESUME = ("steps", "minutes", "samples", "judge_url", "eval_data", "track", *names_in(HARDWARE))


@dataclass(frozen=True)
class Job:
    run: RunFolder
    prepared: Prepared
    rows: Rows
    record: dict[str, Any]  # config.json
    resumes: bool
    constants: dict[str, Any]  # of the recipe that a resumed run began with

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with self.run.locked():
            if not self.resumes:
                _saved_config(self.run, resume=False)  # another process may have come and gone since
            yield


def define(model: str | Path, data: Source, out: str | Path | None, resume: bool, options: Mapping[str, Any]) -> Job:
    run = RunFolder(Path(out).expanduser() if out is not None else default_folder(model, data, resume))
    saved = _saved_config(run, resume)
    if saved is not None:
        new_length = {"steps": None, "minutes": None} if options.keys() & {"steps", "minutes"} else {}
        options = (
            saved["settings"]
            | new_length
            | {name: value for name, value in options.items() if value != "auto" or name in _FREE_ON_RESUME}
        )
    tracker_classes(options.get("track"))
    needs_answers = any(term.name != "majority" for term in parse_mix(options.get("reward", "probability")))
    problems = read_problems(data, need_answers=needs_answers, **columns(options))
    same_model = saved is not None and saved["model"] == _name(model)
    revision, style = (saved["revision"], PromptStyle.of(saved["prompt"])) if saved and same_model else (None, None)
    prepared = prepare(model, options, revision, training=True, style=style)
    rows = _rows(prepared, problems)
    record = _record(model, prepared, rows)
    if saved is not None:
        _refuse_differences(run, saved, record)
    return Job(run, prepared, rows, record, resumes=saved is not None, constants=saved["recipe"] if saved else {})


def _rows(prepared: Prepared, problems: Sequence[Problem]) -> Rows:
    settings, eval_rows = prepared.settings, None
    if settings.eval_data is not None:
        read = read_problems(settings.eval_data, **columns(asdict(settings) | {"split": None}))
        eval_rows = list(prepared.fitting(read).values())
    return divide(list(prepared.fitting(problems).values()), eval_rows, settings.holdout, settings.seed)


def _saved_config(run: RunFolder, resume: bool) -> dict[str, Any] | None:
    saved = None if run.is_empty else run.config()
    if saved is not None and not resume:
        raise UserError(f"{run.path} already holds a run. Add --resume to go on with it, or choose another --out.")
    if saved is None and not run.is_empty:
        raise UserError(f"{run.path} is not a run folder, and not empty. Choose another --out.")
    if saved is None and resume:
        logger.info("There is no run in %s to resume, so one starts.", run.path)
    return saved


def _name(model: str | Path) -> str:
    return str(Path(model).expanduser().resolve()) if Path(model).expanduser().is_dir() else str(model)


def _record(model: str | Path, prepared: Prepared, rows: Rows) -> dict[str, Any]:
    parts = vars(rows)
    content = [[(each.system, each.question, each.answers) for each in part] for part in parts.values()]
    return {
        "format_version": FORMAT_VERSION,
        "model": _name(model),
        "revision": prepared.source.revision,
        "data": {name: len(part) for name, part in parts.items()}
        | {"sha256": hashlib.sha256(json.dumps(content).encode()).hexdigest()},
        "settings": asdict(prepared.settings),
        "versions": {name: version(name) for name in ("torch", "transformers", "peft")} | {"rlpr-lite": __version__},
    }


def _refuse_differences(run: RunFolder, saved: Mapping[str, Any], record: Mapping[str, Any]) -> None:
    old, new = saved["settings"], record["settings"]
    differences = [
        f"{flag(name)} was {old[name]}, not {new[name]}"
        for name in old
        if name not in _FREE_ON_RESUME and old[name] != new[name]
    ]
    if saved["model"] != record["model"]:
        differences.append(f"the model was {saved['model']}")
    if not differences and saved["data"] != record["data"]:
        differences.append("the data had other rows")
    if differences:
        raise UserError(
            f"Cannot resume {run.path}: {'; '.join(differences)}. Repeat its command, or choose another --out."
        )
