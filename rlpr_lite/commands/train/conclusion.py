"""The end of a run: choose the adapter, give its verdict, and write both."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from torch import Tensor

from rlpr_lite.commands.common.method_choice import fine_tune
from rlpr_lite.commands.train.supervisor import Supervisor
from rlpr_lite.commands.train.verdict import HeldOut, Verdict
from rlpr_lite.runs.writer import RunWriter

logger = logging.getLogger("rlpr_lite")


def conclude(
    supervisor: Supervisor, held_out: HeldOut, writer: RunWriter, config: Mapping[str, Any], start: Mapping[str, Tensor]
) -> Verdict:
    """`start` has the adapter's weights from before the first step."""
    run, policy, state = writer.run, held_out.policy, supervisor.state
    writer.adapter(run.path / "last-adapter")
    held_out, chosen, remarks = _best(supervisor, held_out, config.get("trial"), start)
    looks = sorted({*config["verdict_steps"], state.step})
    verdict = held_out.verdict(state.drawn * held_out.trained.settings.group_size, len(looks))
    for name, results in verdict.results:
        writer.evaluation(name, results)
    if verdict.comparison and verdict.comparison.outcome == "worse":
        policy.restart()
        chosen = 0
    remarks += verdict.remarks
    for remark in remarks:
        logger.warning(remark)
    writer.adapter(run.adapter, (held_out.trained if chosen else held_out.before).as_saved())
    summary = {"method": held_out.method, "adapter_step": chosen, "accuracy_by_step": supervisor.progress.accuracies}
    writer.verdict(verdict.record | summary | {"remarks": remarks, "verdict": verdict.line}, looks)
    return verdict


def _best(
    supervisor: Supervisor, held_out: HeldOut, trial: Mapping[str, Any] | None, start: Mapping[str, Tensor]
) -> tuple[HeldOut, int, list[str]]:
    """Load the weights that did best on the validation rows. Gives how to test them, their step, and any remark."""
    policy, progress = held_out.policy, supervisor.progress
    if supervisor.best:
        policy.load_weights(supervisor.best)
    step = progress.best_step or supervisor.state.step
    if not trial or held_out.method == "sft" or not held_out.validation_rows:
        return held_out, step, []
    own = progress.accuracies[step] if step in progress.accuracies else held_out.validation_accuracy()
    if own >= trial["accuracy"]:
        return held_out, step, []
    # The trial is short and seeded, so it is repeated rather than kept in every checkpoint.
    tuned = held_out.trained.asking_as(trial)
    policy.load_weights(start)
    *_, step = islice(fine_tune(tuned, policy, held_out.rows.training), trial["steps"])
    remark = (
        f"On the validation rows RLPR reached {own:.0%}, and a short fine-tuning {trial['accuracy']:.0%}, so that is "
        "the result. Try --recipe sft, or give a few worked solutions."
    )
    return replace(held_out, method="sft", trained=tuned), step, [remark]
