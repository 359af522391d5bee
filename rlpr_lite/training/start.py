"""`train`: form the team, load the model, run the loop, and give the verdict."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rlpr_lite.config import ALL, Settings, given
from rlpr_lite.evaluating import OnProgress
from rlpr_lite.evaluation.compare import Comparison, compare
from rlpr_lite.grading import Grader
from rlpr_lite.model.hardware import choose_device, present_card, releasing_memory, weakest
from rlpr_lite.model.policy import Policy
from rlpr_lite.reader import Source
from rlpr_lite.reporting.page import framed
from rlpr_lite.rewards import reward_mix
from rlpr_lite.run import RunFolder
from rlpr_lite.team import Team
from rlpr_lite.training.collect import Collector
from rlpr_lite.training.holdout import Examiner
from rlpr_lite.training.job import Job, define
from rlpr_lite.training.journal import Journal
from rlpr_lite.training.launch import assembled
from rlpr_lite.training.loop import OnStep, Trainer
from rlpr_lite.training.optimiser import highest_rate

logger = logging.getLogger("rlpr_lite")


@dataclass(frozen=True)
class Run:
    path: Path
    verdict: str
    comparison: Comparison | None = field(repr=False)  # None if no row was held out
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
    """Train a LoRA adapter with RLPR. `options` are the settings of docs/settings.md, and override `config`."""
    options = given(options, ALL, config)
    with assembled(options.get("num_processes"), options.get("device", "auto")) as team:
        if not team.leads:
            return follow(team)
        job = team.once(lambda: define(model, data, out, resume, options | {"num_processes": team.size}))
        return _perform(job, team, on_step, on_progress)


def follow(team: Team) -> Run:
    """The part of every member but the leader."""
    return _perform(team.receive(), team, None, None)


def _perform(job: Job, team: Team, on_step: OnStep | None, on_progress: OnProgress | None) -> Run:
    run, rows, settings = job.run, job.rows, job.prepared.settings
    with team.failing_together():
        grader = Grader(settings if team.leads else Settings())  # only the leader grades
        mix = reward_mix(settings, grader)
        own = present_card(choose_device(settings.device), team.on_this_machine)
    # One plan for all, or they would train different models.
    placement = job.prepared.placed([*rows.training, *rows.choosing, *rows.verdict], None, weakest(team.gather(own)))
    with ExitStack() as stack:
        with team.failing_together():
            if team.leads:
                stack.enter_context(job.claimed())
            sampler = job.prepared.load(placement, team)
        # What was left to us is now fixed, for a resumed run and for whatever opens the adapter.
        fixed: dict[str, Any] = {
            "lr": team.once(lambda: highest_rate(settings, sampler.policy)),
            "four_bit": placement.plan.four_bit,
        }
        sampler.settings = settings = replace(settings, **fixed)
        journal = Journal(run, team, sampler.policy)
        stack.enter_context(journal.opened(job.record | {"plan": placement.as_dict()}, settings))
        grader.keep_judgements_in(run.path / "judge.sqlite")
        held_out = len(rows.choosing) + len(rows.verdict)
        logger.info("Training on %d rows, with %d held out, in %s.", len(rows.training), held_out, run.path)
        examiner = Examiner(sampler, grader, rows, on_progress)
        trainer = Trainer(sampler, Collector(sampler, rows.training, mix), examiner, journal)
        trainer.train(on_step)
        return _conclude(trainer, examiner, sampler.policy, journal)


def _conclude(trainer: Trainer, examiner: Examiner, policy: Policy, journal: Journal) -> Run:
    if trainer.best and trainer.state.step not in trainer.state.accuracies:  # a lone candidate needs no trial
        trainer.examine()
        trainer.save()
    run, chosen = journal.run, trainer.state.best_step
    journal.adapter(run.path / "last-adapter")
    if trainer.best:
        policy.load_weights(trainer.best)
    comparison, verdict = None, "no held-out rows, so whether the model improved is unknown"
    if examiner.rows.verdict:
        before, after = examiner.verdict(trainer.state.drawn)
        journal.evaluation("base", before)
        journal.evaluation("trained", after)
        comparison = compare(before, after)
        verdict = f"held-out {comparison.verdict}"
    remarks = list(examiner.remarks(comparison)) if comparison else []
    if comparison and comparison.difference.value < 0 and comparison.outcome != "too few rows to tell":
        remarks.append("Accuracy fell, so adapter/ leaves the model as it was. The trained one is last-adapter/.")
        policy.restart()
        chosen = 0
    for remark in remarks:
        logger.warning(remark)
    journal.adapter(run.adapter)
    summary = {"adapter_step": chosen, "accuracy_by_step": trainer.state.accuracies, "remarks": remarks}
    journal.end((comparison.as_dict() if comparison else {}) | summary | {"verdict": verdict})
    return Run(run.path, verdict, comparison, trainer.history)
