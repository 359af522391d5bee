"""The parts of a trainer, joined: for `train`, and for `check`, which times one of its steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlpr_lite.commands.common.prepare import Prepared
from rlpr_lite.loop import FineTuner, Trainer
from rlpr_lite.model.optimiser import Optimiser, default_rate
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Problem
from rlpr_lite.rewards import Mix


def trainer_for(
    method: str,
    prepared: Prepared,
    policy: Policy,
    problems: Sequence[Problem],
    mix: Mix,
    constants: Mapping[str, Any] | None = None,
    before_update: Callable[[], None] = lambda: None,
) -> FineTuner:
    """`constants` are those of the recipe that a resumed run began with."""
    recipe = replace(prepared.recipe(default_rate(policy, method == "sft")), **constants or {})
    recipe = replace(recipe, temperature=1.0) if method == "sft" else recipe  # it samples nothing
    optimiser = Optimiser(policy, recipe.max_gradient_norm, recipe.weight_decay, before_update)
    parts = recipe, problems, prepared.settings.seed, prepared.template, policy, optimiser
    return FineTuner(*parts) if method == "sft" else Trainer(*parts, prepared.sampler(policy), mix)
