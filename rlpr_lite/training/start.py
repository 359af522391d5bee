"""`train`: check the inputs, set up the run folder, run the loop, and give the verdict."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlpr_lite import __version__
from rlpr_lite.config import ALL, HARDWARE, columns, flag, given, names_in
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.compare import Comparison
from rlpr_lite.evaluation.evaluate import OnProgress
from rlpr_lite.evaluation.grading import Grader
from rlpr_lite.prepare import Prepared, prepare
from rlpr_lite.reader import Source, read_problems
from rlpr_lite.records import Problem
from rlpr_lite.rewards import parse_mix, reward_mix
from rlpr_lite.rollout import Sampler
from rlpr_lite.run import FORMAT_VERSION, RunFolder, default_folder
from rlpr_lite.training.collect import Collector
from rlpr_lite.training.holdout import Examiner, Rows, divide
from rlpr_lite.training.loop import OnStep, Trainer

logger = logging.getLogger("rlpr_lite")

_FREE_ON_RESUME = ("steps", "minutes", "samples", "judge_url", "eval_data", *names_in(HARDWARE))


@dataclass(frozen=True)
class Run:
    path: Path
    verdict: str
    comparison: Comparison | None = field(repr=False)  # None if no row was held out
    metrics: list[dict[str, Any]] = field(repr=False)

    @property
    def adapter(self) -> Path:
        return RunFolder(self.path).adapter

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    model: str | Path,
    data: Source,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    on_step: OnStep | None = None,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> Run:
    """Train a LoRA adapter with RLPR. `options` are the settings of docs/settings.md, and override `config`."""
    options = given(options, ALL, config)
    run = RunFolder(Path(out).expanduser() if out is not None else default_folder(model, data, resume))
    saved = _saved_config(run, resume)
    if saved is not None:
        new_length = {"steps": None, "minutes": None} if options.keys() & {"steps", "minutes"} else {}
        options = saved["settings"] | new_length | options
    needs_answers = any(term.name != "majority" for term in parse_mix(options.get("reward", "probability")))
    problems = read_problems(data, need_answers=needs_answers, **columns(options))
    same_model = saved is not None and saved["model"] == _name(model)
    prepared = prepare(model, options, saved["revision"] if saved and same_model else None, training=True)
    settings = prepared.settings
    rows = _rows(prepared, problems)
    record = _record(model, prepared, rows)
    if saved is not None:
        _refuse_differences(run, saved, record)
    grader = Grader(settings)
    mix = reward_mix(settings, grader)

    with run.locked():
        if saved is None:
            _saved_config(run, resume=False)  # another process may have come and gone since
        sampler = prepared.load(trainable=True)
        run.write_json("config.json", record)
        (run.path / "verdict.json").unlink(missing_ok=True)
        grader.keep_judgements_in(run.path / "judge.sqlite")
        held_out = len(rows.choosing) + len(rows.verdict)
        logger.info("Training on %d rows, with %d held out, in %s.", len(rows.training), held_out, run.path)
        examiner = Examiner(sampler, grader, rows, on_progress)
        trainer = Trainer(sampler, Collector(sampler, rows.training, mix), examiner, run)
        trainer.train(on_step)
        return _conclude(trainer, examiner, sampler, run)


def _conclude(trainer: Trainer, examiner: Examiner, sampler: Sampler, run: RunFolder) -> Run:
    if trainer.best:  # with one candidate there is nothing to choose
        trainer.examine()
        trainer.save()
    trainer.save_adapter(run.path / "last-adapter")
    chosen = trainer.state.best_step
    if trainer.best:
        sampler.policy.load_weights(trainer.best)
    comparison = examiner.verdict(trainer.state.drawn, run) if examiner.rows.verdict else None
    verdict = (
        "no held-out rows, so whether the model improved is unknown"
        if comparison is None
        else f"held-out {comparison.verdict}"
    )
    if comparison is not None and comparison.outcome == "worse":
        logger.warning("Training did harm, so adapter/ leaves the model as it was. The trained one is last-adapter/.")
        sampler.policy.restart()
        chosen = 0
    trainer.save_adapter(run.adapter)
    summary = {"adapter_step": chosen, "accuracy_by_step": trainer.state.accuracies}
    run.write_json("verdict.json", (comparison.as_dict() if comparison else {}) | summary | {"verdict": verdict})
    return Run(run.path, verdict, comparison, trainer.history)


def _rows(prepared: Prepared, problems: Sequence[Problem]) -> Rows:
    settings, eval_rows = prepared.settings, None
    if settings.eval_data is not None:
        read = read_problems(settings.eval_data, **columns(asdict(settings) | {"split": None}))
        eval_rows = list(prepared.fitting(read).values())
    return divide(list(prepared.fitting(problems).values()), eval_rows, settings)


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
