"""`train`: load the model, run the loop, and give the verdict."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rlpr_lite.commands.common.grading import Grader
from rlpr_lite.commands.common.measure import OnProgress
from rlpr_lite.commands.common.method_choice import Choice, choose
from rlpr_lite.commands.common.prepare import Prepared
from rlpr_lite.commands.common.prompt_search import PromptSearch, best
from rlpr_lite.commands.common.training import trainer_for
from rlpr_lite.commands.report import framed, report
from rlpr_lite.commands.train.conclusion import conclude
from rlpr_lite.commands.train.job import Job, define
from rlpr_lite.commands.train.supervisor import OnStep, Supervisor
from rlpr_lite.commands.train.verdict import HeldOut
from rlpr_lite.config import ALL, METHOD_NAMES, GraderOptions, Limits, Settings, given
from rlpr_lite.evaluation.compare import Comparison
from rlpr_lite.model.hardware import choose_device, present_card, releasing_memory, weakest
from rlpr_lite.model.launch import process_group
from rlpr_lite.model.planner import Placement
from rlpr_lite.model.processes import ProcessGroup
from rlpr_lite.reader import Source
from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Problem
from rlpr_lite.rewards import reward_mix
from rlpr_lite.runs.folder import RunFolder
from rlpr_lite.runs.interrupts import Interrupts
from rlpr_lite.runs.rows import as_lines
from rlpr_lite.runs.writer import RunWriter

logger = logging.getLogger("rlpr_lite")


@dataclass(frozen=True)
class Run:
    path: Path
    verdict: str
    comparison: Comparison | None = field(repr=False)  # None if no row was held out, or none can be graded
    metrics: list[dict[str, Any]] = field(repr=False)

    @property
    def adapter(self) -> Path:
        return RunFolder(self.path).adapter

    @property
    def report(self) -> Path:
        return RunFolder(self.path).report

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        return framed(self.report)


@releasing_memory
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
    """Train a LoRA adapter. `options` are the settings of docs/settings.md, and override `config`."""
    options = given(options, ALL, config)
    with process_group(options.get("num_processes"), options.get("device", "auto"), f"{__name__}:follow") as processes:
        if not processes.is_main:
            return follow(processes)
        with processes.failing_together():
            job, prepared = define(model, data, out, resume, options | {"num_processes": processes.size})
        return _perform(processes.once(lambda: job), prepared, processes, on_step, on_progress)


def follow(processes: ProcessGroup) -> Run:
    """The part of every process but the main one."""
    processes.wait()
    return _perform(processes.receive(), None, processes, None, None)


def _perform(
    job: Job, own: Prepared | None, processes: ProcessGroup, on_step: OnStep | None, on_progress: OnProgress | None
) -> Run:
    run, rows = job.run, job.rows
    everything = [*rows.training, *rows.validation, *rows.verdict]
    with processes.failing_together():
        prepared = own or job.prepared()
        settings = prepared.settings
        own_settings, graded = (settings, everything) if processes.is_main else (Settings(), [])  # only it grades
        grader = Grader(own_settings.part(GraderOptions), graded if rows.verdict or settings.template == "auto" else [])
        mix = reward_mix(settings.reward, grader if settings.judge else None, load=processes.is_main)
        mix = replace(mix, functions={name: processes.on_main(each) for name, each in mix.functions.items()})
        card = present_card(choose_device(settings.device), processes.on_this_machine)
    grade, can_grade = processes.on_main(grader), processes.once(lambda: grader.can_grade)
    # One plan for all, or they would train different models.
    placement = prepared.placed(everything, None, weakest(processes.gather(card)))
    with ExitStack() as stack:
        with processes.failing_together():
            if processes.is_main:
                stack.enter_context(job.claimed())
            policy = prepared.load(placement, processes)
        grader.keep_judgements_in(run.path / "judge.sqlite")
        prepared = prepared if job.resumes else _with_usual_system(prepared, rows.training)
        search = PromptSearch(prepared, policy, grade, rows.training, everything, on_progress, can_grade)
        choice, record = _chosen(search, job)
        prepared, start, interrupts = choice.prepared, policy.copy_weights(), Interrupts()
        trainer = trainer_for(choice.method, prepared, policy, rows.training, mix, job.constants, interrupts.hold)
        writer = RunWriter(run, policy, prepared.as_saved(), prepared.source.base)
        record["entailment"] = grader.entailment_model
        record |= _as_settled(prepared, trainer.recipe, replace(policy.placement, work=prepared.work(everything, None)))
        record["engine"] = policy.engine.description
        stack.enter_context(writer.opened(record, as_lines(rows, job.earlier), settings.track))
        count = len(rows.validation) + len(rows.verdict)
        logger.info("Using %s and %s.", METHOD_NAMES[choice.method], prepared.manner)
        logger.info("Training on %d rows, with %d held out, in %s.", len(rows.training), count, run.path)
        before = prepared.asking_as(record.get("before"))
        held_out = HeldOut(rows, policy, choice.method, prepared, before, grade, can_grade, on_progress)
        limits = settings.part(Limits, max_new_tokens=prepared.max_new_tokens)
        supervisor = Supervisor(trainer, held_out, writer, interrupts, limits)
        supervisor.train(on_step)
        result = conclude(supervisor, held_out, writer, record, start)
        processes.once(lambda: report(run.path))
        return Run(run.path, result.line, result.comparison, supervisor.history)


def _with_usual_system(prepared: Prepared, problems: Sequence[Problem]) -> Prepared:
    """A model that was always given one system message is not the measured one without it."""
    usual, *others = {problem.system for problem in problems}
    style = replace(prepared.template.style, usual_system=usual or "")
    return prepared.asking(style, prepared.max_new_tokens) if usual and not others else prepared


def _chosen(search: PromptSearch, job: Job) -> tuple[Choice, dict[str, Any]]:
    """And a record that has the starting model's best prompt: the verdict's "before"."""
    record, rivals = dict(job.record), bool(job.rows.verdict) and "before" not in job.record
    if job.resumes:
        choice = Choice(record["method"], *search.settled(record["method"], rivals))
    else:
        choice = choose(search, job.rows.validation, rivals)
    if choice.candidates:
        before = best(sorted(choice.candidates, key=lambda each: each.style != choice.prepared.template.style))
        record["before"] = choice.prepared.asking(before.style, before.max_new_tokens).as_saved()
        record["prompts"] = [each.summary for each in choice.candidates]
    if choice.trial and choice.tried:
        record["trial"] = asdict(choice.trial) | choice.tried.as_saved()
    return choice, record | {"method": choice.method}


def _as_settled(prepared: Prepared, recipe: Recipe, placement: Placement) -> dict[str, Any]:
    """What was left to us is saved as it came out, for a resumed run and for whatever opens the adapter."""
    style = prepared.template.style
    settled: dict[str, Any] = {"lr": recipe.lr, "four_bit": placement.plan.four_bit}
    settled |= {"template": style.name, "max_new_tokens": prepared.max_new_tokens}
    parts = {"prompt": asdict(style), "recipe": asdict(recipe), "plan": placement.as_dict()}
    return {"settings": asdict(prepared.settings) | settled} | parts
