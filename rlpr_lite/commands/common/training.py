"""The parts of a trainer, joined: for `train`, and for `check`, which times one of its steps."""

from collections.abc import Callable, Sequence

from rlpr_lite.commands.common.prepare import Prepared
from rlpr_lite.loop import Trainer
from rlpr_lite.model.optimiser import Optimiser
from rlpr_lite.model.policy import Policy
from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Problem
from rlpr_lite.rewards import Mix


def trainer_for(
    prepared: Prepared,
    policy: Policy,
    recipe: Recipe,
    problems: Sequence[Problem],
    mix: Mix,
    before_update: Callable[[], None] = lambda: None,
) -> Trainer:
    optimiser = Optimiser(policy, recipe.max_gradient_norm, recipe.weight_decay, before_update)
    sampler, direct = prepared.sampler(policy), prepared.template.direct
    return Trainer(recipe, problems, prepared.settings.seed, sampler, direct, mix, policy, optimiser)
