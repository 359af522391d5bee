"""What a run is to do, settled before any weights load: its folder, settings and rows, and whether it may resume."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlpr_lite import __version__
from rlpr_lite.commands.common.prepare import Prepared, prepare
from rlpr_lite.commands.train.resuming import refusal, refuse_differences, resumed_options, saved_config
from rlpr_lite.reader import Source, v2
from rlpr_lite.records import Problem, PromptStyle
from rlpr_lite.rewards import parse_mix
from rlpr_lite.runs.folder import FORMAT_VERSION, RunFolder, default_folder, run_of
from rlpr_lite.runs.holdout import Rows, divide, divide_as_formerly
from rlpr_lite.runs.rows import checksum, eval_rows_of, history, read_for, restored, saved_rows
from rlpr_lite.runs.trackers import tracker_classes


@dataclass(frozen=True)
class Job:
    """Plain data, which the main process sends to the others."""

    run: RunFolder
    options: dict[str, Any]
    style: PromptStyle | None  # that a resumed run began with
    rows: Rows
    earlier: Rows  # of the runs that it goes on from
    record: dict[str, Any]  # config.json
    resumes: bool
    constants: dict[str, Any]  # of the recipe that a resumed run began with

    def prepared(self) -> Prepared:
        return prepare(self.record["model"], self.options, self.record["revision"], training=True, style=self.style)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with self.run.locked():
            if not self.resumes:
                saved_config(self.run, resume=False)  # another process may have come and gone since
            yield


def define(
    model: str | Path, data: Source, out: str | Path | None, resume: bool, options: Mapping[str, Any]
) -> tuple[Job, Prepared]:
    run = RunFolder(Path(out).expanduser() if out is not None else default_folder(model, data, resume))
    saved = saved_config(run, resume)
    options = options if saved is None else resumed_options(saved, options)
    tracker_classes(options.get("track"))
    needs_answers = any(term.name != "majority" for term in parse_mix(options.get("reward", "probability")))
    parent, options = run_of(Path(model).expanduser()), dict(options)
    reader = saved["data"].get("reader") if saved else None
    problems = v2.read(data, options, needs_answers) if reader else read_for(parent, data, options, needs_answers)
    revision = saved["revision"] if saved and saved["model"] == _name(model) else None
    style = PromptStyle.of(saved["prompt"]) if saved else None
    prepared = prepare(model, options, revision, training=True, style=style)
    eval_rows = eval_rows_of(asdict(prepared.settings), reader)
    record: dict[str, Any] = _record(model, prepared) | {"data": {"sha256": checksum(problems, eval_rows or ())}}
    if saved is None:
        prepared.warn_if_exported()
        earlier = history(parent, data, problems) if parent else Rows()
        rows = divide(
            *_fitting(prepared, problems, eval_rows), prepared.settings.holdout, prepared.settings.seed, earlier
        )
    else:
        refuse_differences(run, saved, record)
        rows, earlier = _resumed_rows(run, saved, prepared, problems, eval_rows), saved_rows(run, earlier=True)
        record |= {name: saved[name] for name in ("method", "trial", "before", "prompts") if name in saved}
        record["data"] |= {"reader": reader} if reader else {}
        record["verdict_steps"] = saved.get("verdict_steps", [len(run.lines("metrics.jsonl"))] if run.verdict() else [])
    record["data"] |= {part: len(each) for part, each in vars(rows).items()}
    constants = saved["recipe"] if saved else {}
    return Job(run, options, style, rows, earlier, record, saved is not None, constants), prepared


def _fitting(
    prepared: Prepared, problems: Sequence[Problem], eval_rows: Sequence[Problem] | None
) -> tuple[list[Problem], list[Problem] | None]:
    return list(prepared.fitting(problems).values()), list(prepared.fitting(eval_rows).values()) if eval_rows else None


def _resumed_rows(
    run: RunFolder,
    saved: Mapping[str, Any],
    prepared: Prepared,
    problems: Sequence[Problem],
    eval_rows: Sequence[Problem] | None,
) -> Rows:
    settings, expected = prepared.settings, saved["data"]["sha256"]
    if saved["format_version"] <= 2:
        rows = divide_as_formerly(*_fitting(prepared, problems, eval_rows), settings.holdout, settings.seed)
        if checksum(*vars(rows).values()) == expected:
            return rows
    elif checksum(problems, eval_rows or ()) == expected:
        return restored(run, [*problems, *(eval_rows or ())])
    raise refusal(run, ["the data had other rows"])


def _name(model: str | Path) -> str:
    return str(Path(model).expanduser().resolve()) if Path(model).expanduser().is_dir() else str(model)


def _record(model: str | Path, prepared: Prepared) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "model": _name(model),
        "revision": prepared.source.revision,
        "fingerprint": prepared.source.fingerprint,
        "settings": asdict(prepared.settings),
        "versions": {name: version(name) for name in ("torch", "transformers", "peft")} | {"rlpr-lite": __version__},
        "verdict_steps": [],
    }
