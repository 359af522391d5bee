"""`check`: a trial on a sample of the data, to say whether training is likely to help and what it will cost."""

import random
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

from rlpr_lite import grpo, rewards
from rlpr_lite.config import ALL, columns, flag, given
from rlpr_lite.errors import UserError
from rlpr_lite.evaluating import OnProgress, result_of
from rlpr_lite.evaluation.advice import Cost, DataFacts, Trial, commonest_share, findings, outlook, remarks
from rlpr_lite.evaluation.results import Result, summarise
from rlpr_lite.evaluation.split import count_duplicates
from rlpr_lite.grading import Grader
from rlpr_lite.model.hardware import GB, named_card, releasing_memory
from rlpr_lite.model.planner import Placement
from rlpr_lite.prepare import prepare
from rlpr_lite.quality import reward_quality
from rlpr_lite.reader import Source, read_problems
from rlpr_lite.records import Problem, Rollout
from rlpr_lite.rollout import Sampler, longest_reference, seed_for
from rlpr_lite.template import Template
from rlpr_lite.training.collect import Collector
from rlpr_lite.training.state import State
from rlpr_lite.training.teaching import lessons
from rlpr_lite.training.update import accumulate_gradient

USABLE_SPREAD = 0.01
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

    def __repr__(self) -> str:
        table = "\n".join(f"{name:31}{value}" for name, value in findings(self.trial, self.data, self.cost))
        return "\n\n".join([table, *self.advice, self.command])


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
    """Try `rows` questions with the settings that `train` would use. Nothing is trained or written."""
    options = given(options, ALL, config)
    if rows < 1:
        raise UserError(f"--rows is {rows}, but must be at least 1.")
    problems = read_problems(data, **columns(options))
    prepared = prepare(model, options | {"num_processes": 1}, training=True)
    settings, problems = prepared.settings, list(prepared.fitting(problems).values())
    sample = random.Random(settings.seed).sample(problems, min(len(problems), max(rows, _ROWS_LOOKED_AT)))
    grader = Grader(settings)
    mix = rewards.reward_mix(settings, grader)
    placement = prepared.placed(problems, samples=None)
    sampler = prepared.load(placement)

    facts = _data_facts(prepared.template, problems, sample)
    trial = _trial(sampler, grader, mix, sample[:rows], on_progress)
    cost = _cost(sampler, Collector(sampler, problems, mix), placement)
    likelihood, reason = outlook(trial, facts)
    if trial.often_cut_off and 4 * settings.max_new_tokens <= (prepared.source.context_length or 2**31):
        options["max_new_tokens"] = 2 * settings.max_new_tokens
    return Check(likelihood, [reason, *remarks(trial, facts)], _command(model, data, options), trial, facts, cost)


def _data_facts(template: Template, problems: Sequence[Problem], sample: Sequence[Problem]) -> DataFacts:
    def gives_answer_away(problem: Problem) -> bool:
        patterns = (rf"(?<![a-z0-9.]){re.escape(answer)}(?![a-z0-9]|[.,]\d)" for answer in problem.answers)
        return not problem.choices and any(re.search(each, problem.question, re.IGNORECASE) for each in patterns)

    lengths = [longest_reference(template, problem) for problem in sample]
    return DataFacts(
        rows=len(problems),
        reference_tokens=(round(median(lengths)), max(lengths)),
        duplicates=count_duplicates(problems),
        given_away=fmean(map(gives_answer_away, sample)),
        commonest_answer=commonest_share(sample),
    )


def _trial(
    sampler: Sampler, grader: Grader, mix: rewards.Mix, problems: Sequence[Problem], on_progress: OnProgress | None
) -> Trial:
    settings = sampler.settings
    seeds = [seed_for(settings.seed, "check", number) for number in range(len(problems))]
    groups = []
    results: list[Result] = []
    labelled: list[tuple[Rollout, None, bool]] = []
    for rollouts in sampler.groups(problems, seeds, settings.group_size, sampler.baselines(problems), answer=True):
        grades = grader(rollouts)
        groups.append(grpo.scored_group(rollouts, rewards.weighted_rewards(mix, rollouts)))
        results.append(result_of(str(len(results)), rollouts, grades, {}))
        labelled += [(each, None, grade) for each, grade in zip(rollouts, grades, strict=True) if grade is not None]
        if on_progress is not None:
            on_progress("Trying questions", len(groups), len(problems))
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    return Trial(
        base=summarise(results),
        r=fmean(rollout.r for rollout in rollouts),
        r_base=fmean(rollout.r_base for rollout in rollouts),
        lifted=fmean(rollout.r > rollout.r_base for rollout in rollouts),
        usable=len(grpo.informative(groups, USABLE_SPREAD)) / len(groups),
        reward_auc=reward_quality(labelled).auc.get("r"),
    )


def _cost(sampler: Sampler, collector: Collector, placement: Placement) -> Cost:
    """By timing a real step, short of changing the weights."""
    settings, policy = sampler.settings, sampler.policy
    started = time.perf_counter()
    sampled, kept, _ = collector.collect(State())
    groups = kept or sampled
    taught = lessons(groups, [], sampler.template, settings, step=1)
    accumulate_gradient(policy, groups, taught, settings, on_policy=True, scale=lambda loss: loss)
    seconds = time.perf_counter() - started
    limits = settings.minutes, settings.step_limit and settings.step_limit * seconds / 60
    minutes = min(filter(None, limits)) / (1 - EVALUATION_SHARE * (settings.holdout != 0))
    return Cost(seconds, minutes, placement.peak / GB)


def _command(model: str | Path, data: Source, options: Mapping[str, Any]) -> str:
    sources = data if isinstance(data, list) else [data]
    files = [str(each) for each in sources] if isinstance(sources[0], str | Path) else ["DATA"]
    words = ["rlpr-lite", "train", str(model), *files]
    for name, value in options.items():
        words += [flag(name if value else f"no_{name}")] if isinstance(value, bool) else [flag(name), str(value)]
    return shlex.join(words)
