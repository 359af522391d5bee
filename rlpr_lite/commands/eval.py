"""`eval`: a model's accuracy, with every sample saved if that is asked for."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlpr_lite.commands.common.grading import Grader
from rlpr_lite.commands.common.measure import OnProgress, measure
from rlpr_lite.commands.common.prepare import Prepared, prepare
from rlpr_lite.commands.common.prompt_search import PromptSearch
from rlpr_lite.config import EVAL_OPTIONS, GraderOptions, given
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.results import Result, Summary, append_results, recover_results, summarise
from rlpr_lite.evaluation.split import overlapping
from rlpr_lite.evaluation.ungraded import Ungraded
from rlpr_lite.model.hardware import releasing_memory
from rlpr_lite.model.source import ModelSource
from rlpr_lite.reader import Source
from rlpr_lite.records import Problem
from rlpr_lite.runs.folder import RunFolder, run_of
from rlpr_lite.runs.holdout import clustered
from rlpr_lite.runs.rows import history, read_for
from rlpr_lite.template import STYLES

logger = logging.getLogger("rlpr_lite")

DEFAULT_SAMPLES = 4


@dataclass(frozen=True)
class Evaluation:
    summary: Summary | Ungraded
    results: list[Result]

    @property
    def accuracy(self) -> float | None:
        """None where the answers cannot be graded."""
        return self.summary.accuracy

    def __repr__(self) -> str:
        summary = self.summary
        if isinstance(summary, Ungraded):
            return str(summary)
        return (
            f"accuracy {summary.accuracy:.1%} (95% CI {summary.low:.1%} to {summary.high:.1%}), "
            f"{summary.problems} problems × {summary.samples} samples"
        )


@releasing_memory
def eval(
    model: str | Path,
    data: Source,
    *,
    out: str | Path | None = None,
    before: bool = False,
    trained_rows: bool = False,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> Evaluation:
    """Measure accuracy. With `out`, every sample is saved there, and an unfinished file is taken up again.

    The rows that a run trained on are left out, unless `trained_rows` asks for them. `before` measures the
    model that the run started from, as its verdict did.
    """
    options = given(options, EVAL_OPTIONS)
    problems = clustered(read_for(run := run_of(Path(model).expanduser()), data, options))
    config = (run and run.config()) or {}
    if before and "before" not in config:
        raise UserError("--before needs a run folder that has a verdict. Give one, or evaluate the base model by name.")
    prepared = prepare(
        config["model"] if before else model, _of_base(config) | options if before else options, config.get("revision")
    )
    prepared.warn_if_exported()
    if before:
        prepared = prepared.asking_as(config.get("before"))
    seen = _trained_on(run, data, problems) if run and not trained_rows else set()
    rows = {str(number): problem for number, problem in prepared.fitting(problems).items() if number not in seen}
    samples = prepared.settings.samples or DEFAULT_SAMPLES
    grader = Grader(prepared.settings.part(GraderOptions), problems)
    fixed = {"model": _identity(prepared.source), "left_out": len(seen) or None, "entailment": grader.entailment_model}
    fixed["best_before"] = config["before"]["prompt"]["name"] if "before" in config else None
    results = [] if out is None else recover_results(out)
    if results:
        prepared = _as_begun(prepared, results[0].settings)
        _refuse_differences(out, results, rows, samples, fixed | prepared.conditions())
        logger.info("%s already has %d of the %d problems.", out, len(results), len(rows))
    if out is not None:
        append_results(out, [])  # fails now if the file cannot be written
        grader.keep_judgements_in(Path(f"{out}.judge.sqlite"))
    done = {result.id for result in results}
    if left := {name: problem for name, problem in rows.items() if name not in done}:
        policy = prepared.load(prepared.placed(list(left.values()), samples))
        if not (results or before):
            search = PromptSearch(prepared, policy, grader, list(rows.values()), (), on_progress, grader.can_grade)
            prepared, _ = search.settled()
            logger.info("Using %s.", prepared.manner)
        label = fixed | prepared.conditions()
        for result in measure(prepared.sampler(policy), grader, left, samples, label, score=not grader.can_grade):
            results.append(result)
            if out is not None:
                append_results(out, [result])
            if on_progress is not None:
                on_progress("Evaluating", len(results), len(rows))
    return Evaluation(summarise(results) if grader.can_grade else Ungraded.of(results), results)


def _of_base(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: config["settings"][name] for name in ("instruction", "prompt_format", "four_bit")}


def _trained_on(run: RunFolder, data: Source, problems: Sequence[Problem]) -> set[int]:
    """By number from 1, the rows that the run trained on or chose its checkpoint by, and those that repeat one."""
    rows = history(run, data, problems)
    held_out = {*rows.verdict} - {*rows.training}
    repeats = zip(problems, overlapping(problems, rows.training + rows.validation), strict=True)
    seen = {number for number, (problem, is_repeat) in enumerate(repeats, 1) if is_repeat and problem not in held_out}
    if len(seen) == len(problems):
        raise UserError(
            f"{run.path} was trained on all these rows. Give others, or add --trained-rows to measure them."
        )
    if seen:
        logger.warning(
            "Leaving out %d of the %d rows: the run trained on them, or on copies.", len(seen), len(problems)
        )
    return seen


def _identity(source: ModelSource) -> str:
    """A folder's weights can change under its name, as when a run goes on."""
    name = source.adapter or source.base
    if not Path(name).is_dir():
        return name
    digest = hashlib.blake2b(digest_size=6)
    for file in sorted(Path(name).glob("*.safetensors")):
        with file.open("rb") as weights:
            weights.seek(file.stat().st_size // 2)
            digest.update(weights.read(2**22))
    return f"{Path(name).name} ({digest.hexdigest()})"


def _as_begun(prepared: Prepared, saved: Mapping[str, Any]) -> Prepared:
    """What the settings leave open is as in the unfinished file."""
    style, settings = prepared.template.style, prepared.settings
    if settings.template == "auto" and (name := saved.get("template")) in STYLES and name != style.name:
        style = prepared.style_named(name)
    return prepared.asking(
        style, prepared.fixed_budget(style) or saved.get("max_new_tokens") or prepared.max_new_tokens
    )


def _refuse_differences(
    out: str | Path | None,
    results: Sequence[Result],
    rows: Mapping[str, Problem],
    samples: int,
    label: Mapping[str, Any],
) -> None:
    for result in results:
        problem = rows.get(result.id)
        same_row = problem is not None and (problem.question, problem.answers) == (
            result.question,
            result.answers,
        )
        differences = [name for name in label if result.settings.get(name) != label[name]]
        differences += ["samples"] * (len(result.correct) != samples) + ["data"] * (not same_row)
        if differences:
            raise UserError(
                f"{out} holds an evaluation that differs in {', '.join(differences)}. Choose another --out."
            )
