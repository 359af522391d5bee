"""`check`: a trial on a sample of the data, to say whether training is likely to help and what it will cost."""

import random
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

from rlpr_lite import rewards
from rlpr_lite.commands.common.grading import Grader
from rlpr_lite.commands.common.measure import OnProgress, result_of
from rlpr_lite.commands.common.method_choice import choose
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.commands.common.prompt_search import PromptSearch, best
from rlpr_lite.commands.common.quality import reward_quality
from rlpr_lite.commands.common.training import trainer_for
from rlpr_lite.config import ALL, GraderOptions, Limits, columns, flag, given
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.advice import Cost, DataFacts, Prospect, Trial, findings, outlook, prompt_table, remarks
from rlpr_lite.evaluation.labels import commonest_answer_hits, label_set
from rlpr_lite.evaluation.results import Result, summarise
from rlpr_lite.evaluation.split import clusters
from rlpr_lite.evaluation.ungraded import Ungraded
from rlpr_lite.loop import FineTuner, State
from rlpr_lite.model.hardware import GB, named_card, releasing_memory
from rlpr_lite.model.planner import Placement
from rlpr_lite.reader import Source, read_problems
from rlpr_lite.recipe import scored_group
from rlpr_lite.records import Problem, Rollout
from rlpr_lite.rollout import Sampler, seed_for
from rlpr_lite.runs.folder import run_of
from rlpr_lite.runs.holdout import divide
from rlpr_lite.runs.rows import history, read_for
from rlpr_lite.template import Template

USABLE_STD = 0.01
EVALUATION_SHARE = 0.2
_ROWS_LOOKED_AT = 2000  # for facts about the references


@dataclass(frozen=True)
class Check:
    outlook: str  # likely, uncertain or unlikely to help
    advice: list[str]
    command: str
    trial: Trial
    data: DataFacts
    cost: Cost
    prompts: list[dict[str, Any]]  # each that was tried, with its accuracy
    prospect: Prospect

    def __repr__(self) -> str:
        table = "\n".join(
            f"{name:31}{value}" for name, value in findings(self.trial, self.data, self.cost, self.prospect)
        )
        return "\n\n".join([*([prompt_table(self.prompts)] if self.prompts else []), table, *self.advice, self.command])


def plan(
    model: str | Path, data: Source, *, card: str | None = None, config: str | Path | None = None, **options: Any
) -> Placement:
    """How `train` would fit this machine, or an absent `card` such as "t4" or "24" (GB). Loads no weights."""
    options = given(options, ALL, config)
    absent = None if card is None else named_card(card)
    problems = read_problems(data, **columns(options))
    prepared = prepare(model, options | {"backend": "transformers"}, training=True)
    return prepared.placed(list(prepared.fitting(problems).values()), None, absent)


@releasing_memory
def check(
    model: str | Path,
    data: Source,
    *,
    rows: int = 24,
    config: str | Path | None = None,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> Check:
    """Try `rows` questions with the settings that `train` would use. Nothing is written."""
    options = given(options, ALL, config)
    if rows < 1:
        raise UserError(f"--rows is {rows}, but must be at least 1.")
    problems = read_for(run := run_of(Path(model).expanduser()), data, options)
    prepared = prepare(model, options | {"num_processes": 1}, training=True)
    settings, problems = prepared.settings, list(prepared.fitting(problems).values())
    earlier = history(run, data, problems) if run else None
    divided = divide(problems, None, settings.holdout, settings.seed, earlier)
    training = divided.training
    sample = random.Random(settings.seed).sample(training, min(len(training), max(rows, _ROWS_LOOKED_AT)))
    grader = Grader(settings.part(GraderOptions), problems)
    mix = rewards.reward_mix(settings.reward, grader if settings.judge else None)
    policy = prepared.load(prepared.placed(problems, samples=None))
    search = PromptSearch(prepared, policy, grader, training, problems, on_progress, grader.can_grade)
    choice = choose(search, divided.validation, rivals=True)
    prepared, candidates = choice.prepared, choice.candidates
    trainer = trainer_for(choice.method, prepared, policy, training, mix)

    facts = _data_facts(prepared.template, problems, sample)
    trial = _trial(trainer, prepared.sampler(policy), mix, grader, sample[:rows], on_progress)
    limits = settings.part(Limits, max_new_tokens=prepared.max_new_tokens)
    cost = _cost(trainer, limits, settings.holdout != 0, replace(policy.placement, work=prepared.work(problems, None)))
    asked = (best(candidates).style.name, best(candidates).accuracy) if candidates else None
    prospect = Prospect(choice.method, asked, choice.trial.accuracy if choice.trial else None)
    likelihood, reason = outlook(trial, facts, prospect)
    if trial.often_cut_off and 4 * prepared.max_new_tokens <= (prepared.source.context_length or 2**31):
        options["max_new_tokens"] = 2 * prepared.max_new_tokens
    prompts = [each.summary | {"chosen": each.style.name == prepared.template.style.name} for each in candidates]
    advice = [reason, *remarks(trial, facts, prospect)]
    return Check(likelihood, advice, _command(model, data, options), trial, facts, cost, prompts, prospect)


def _data_facts(template: Template, problems: Sequence[Problem], sample: Sequence[Problem]) -> DataFacts:
    def gives_answer_away(problem: Problem) -> bool:
        patterns = (rf"(?<![a-z0-9.]){re.escape(answer)}(?![a-z0-9]|[.,]\d)" for answer in problem.answers)
        return not problem.choices and any(re.search(each, problem.question, re.IGNORECASE) for each in patterns)

    groups = len(set(clusters(problems)))
    lengths = [template.reference_tokens(problem) for problem in sample]
    return DataFacts(
        rows=len(problems),
        reference_tokens=(round(median(lengths)), max(lengths)),
        duplicates=len(problems) - groups,
        groups=groups,
        given_away=fmean(map(gives_answer_away, sample)),
        commonest_answer=fmean(commonest_answer_hits([problem.answers for problem in sample])),
        labels=len(label_set(problems)),
        worked=sum(bool(problem.reasoning) for problem in problems),
    )


def _trial(
    trainer: FineTuner,
    sampler: Sampler,
    mix: rewards.Mix,
    grader: Grader,
    problems: Sequence[Problem],
    on_progress: OnProgress | None,
) -> Trial:
    recipe = trainer.recipe
    seeds = [seed_for(trainer.seed, "check", number) for number in range(len(problems))]
    groups = []
    results: list[Result] = []
    labelled: list[tuple[Rollout, None, bool]] = []
    for rollouts in sampler.groups(problems, seeds, recipe.group_size, sampler.baselines(problems), answer=True):
        grades = grader(rollouts)
        groups.append(scored_group(recipe, rollouts, mix.rewards(recipe, rollouts)))
        results.append(result_of(str(len(results)), rollouts, grades, {}))
        labelled += [(each, None, grade) for each, grade in zip(rollouts, grades, strict=True) if grade is not None]
        if on_progress is not None:
            on_progress("Trying questions", len(groups), len(problems))
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    return Trial(
        base=summarise(results) if grader.can_grade else Ungraded.of(results),
        r=fmean(rollout.r for rollout in rollouts),
        r_base=fmean(rollout.r_base for rollout in rollouts),
        lifted=fmean(rollout.r > rollout.r_base for rollout in rollouts),
        usable=fmean(group.reward_std >= USABLE_STD for group in groups),
        reward_auc=reward_quality(recipe, labelled).auc.get("r"),
    )


def _cost(trainer: FineTuner, limits: Limits, evaluates: bool, placement: Placement) -> Cost:
    """By timing the first step. It changes the adapter in memory, so it comes last."""
    started = time.perf_counter()
    trainer.step(State())
    seconds = time.perf_counter() - started
    minutes = min(filter(None, (limits.minutes, limits.step_limit and limits.step_limit * seconds / 60)))
    minutes /= 1 - EVALUATION_SHARE * evaluates
    return Cost(seconds, minutes, placement.peak / GB)


def _command(model: str | Path, data: Source, options: Mapping[str, Any]) -> str:
    sources = data if isinstance(data, list) else [data]
    files = [str(each) for each in sources] if isinstance(sources[0], str | Path) else ["DATA"]
    words = ["rlpr-lite", "train", str(model), *files]
    for name, value in options.items():
        words += [flag(name if value else f"no_{name}")] if isinstance(value, bool) else [flag(name), str(value)]
    return shlex.join(words)
