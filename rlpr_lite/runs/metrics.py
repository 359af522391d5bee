"""What is recorded of a step."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import timedelta
from statistics import fmean
from typing import Any

from rlpr_lite.grpo import LossStatistics
from rlpr_lite.loop import Step
from rlpr_lite.model.optimiser import Update
from rlpr_lite.records import Group

_OF_SAMPLING = "r", "r_base", "spread", "length", "format", "cut_off", "filtered"


@dataclass(frozen=True)
class StepReport:
    """What `on_step` receives."""

    metrics: dict[str, Any]  # the step's line of metrics.jsonl
    groups: list[Group]  # all that were sampled; none in fine-tuning
    progress: float  # of the run, from 0 to 1
    seconds: float  # of training so far
    memory: int  # bytes in use
    history: list[dict[str, Any]]  # the metrics of every step so far
    accuracies: dict[int, float]  # by step, on the validation rows

    @property
    def status(self) -> str:
        left = timedelta(seconds=round(self.seconds * (1 / self.progress - 1)))
        return f"step {self.metrics['step']}  {self.progress:.0%}  ETA {left}"


def step_metrics(step: Step, seconds: float) -> dict[str, Any]:
    """A line of metrics.jsonl."""
    updates = _update_metrics(step.updates)
    if step.sampled:
        sampling = _rollout_metrics(step)
    else:
        reward = 0.0 if updates["loss"] is None else math.exp(-updates["loss"])  # the taught tokens' probability
        sampling = dict.fromkeys(_OF_SAMPLING) | {"completion_tokens": 0, "reward": reward, "groups": 0}
    return {
        "step": step.state.step,
        "seconds": seconds,
        "rollout_seconds": seconds - sum(update.seconds for update in step.updates),
        **sampling,
        **updates,
        "direct_rows": 0 if step.sampled else sum(len(batch.examples) for batch in step.batches),
        "replayed": step.replayed,
        "retried": len(step.retried),
    }


def _rollout_metrics(step: Step) -> dict[str, Any]:
    sampled, kept = step.sampled, step.kept
    rollouts = [rollout for group in sampled for rollout in group.rollouts]
    tokens = sum(len(rollout.completion.tokens) for rollout in rollouts)
    scored = any(rollout.baseline for rollout in rollouts)
    return {
        "completion_tokens": tokens + sum(len(rollout.completion.tokens) for rollout in step.retried),
        "reward": fmean(reward for group in sampled for reward in group.rewards),
        "r": fmean(rollout.r for rollout in rollouts) if scored else None,
        "r_base": fmean(rollout.r_base for rollout in rollouts) if scored else None,
        "spread": fmean(group.reward_std for group in sampled),
        "length": tokens / len(rollouts),
        "format": fmean(rollout.well_formed for rollout in rollouts),
        "cut_off": fmean(rollout.cut_off for rollout in rollouts),
        "groups": len(sampled),
        "filtered": 1 - len(kept) / len(sampled),
    }


def _update_metrics(updates: Sequence[Update[LossStatistics]]) -> dict[str, Any]:
    """Means over the updates that were applied; None if there was none."""
    applied = [
        asdict(update.statistics) | {"gradient_norm": update.gradient_norm}
        for update in updates
        if update.gradient_norm is not None
    ]
    names = [*(field.name for field in fields(LossStatistics)), "gradient_norm"]
    known = {name: [update[name] for update in applied if update[name] is not None] for name in names}
    means = {name: fmean(values) if values else None for name, values in known.items()}
    # Later updates see a policy that has moved, which is no gap to the sampler.
    return means | {"gap": applied[0]["gap"] if applied else None, "updates": len(applied)}


def sample_record(step: int, group: Group, tokenizer: Any) -> dict[str, Any]:
    responses = []
    for rollout, reward, advantage in zip(group.rollouts, group.rewards, group.advantages, strict=True):
        best = rollout.best_reference
        tokens = [] if best is None else best.pieces(tokenizer.decode)
        responses.append(
            {"text": rollout.text, "r": rollout.r, "reward": reward, "advantage": advantage, "reference": tokens}
        )
    first = group.rollouts[0]
    problem = {"question": first.problem.question, "answers": first.problem.answers, "r_base": first.r_base}
    return {"step": step, **problem, "responses": responses}
