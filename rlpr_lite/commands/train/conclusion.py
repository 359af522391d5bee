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
from rlpr_lite.evaluation.compare import compare
from rlpr_lite.evaluation.results import read_results
from rlpr_lite.runs.writer import RunWriter

logger = logging.getLogger("rlpr_lite")


def conclude(
    supervisor: Supervisor, held_out: HeldOut, writer: RunWriter, config: Mapping[str, Any], start: Mapping[str, Tensor]
) -> Verdict:
    """`start` has the adapter's weights from before the first step."""
    policy, state, earlier = held_out.policy, supervisor.state, writer.earlier_verdict()
    writer.adapter("last-adapter")
    held_out, chosen, remarks = _best(supervisor, held_out, config.get("trial"), start)
    if earlier and _stands(earlier, held_out, chosen):
        return _kept(writer, earlier, "Nothing has beaten it on the validation rows" * bool(held_out.validation_rows))
    looks = sorted({*config["verdict_steps"], state.step})
    verdict = held_out.verdict(state.drawn * held_out.trained.settings.group_size, len(looks))
    writer.count_look(looks)
    if verdict.comparison and verdict.comparison.outcome == "worse":
        if earlier and earlier["adapter_step"]:
            return _kept(writer, earlier, f"The later steps gave: {verdict.line}")
        policy.restart()
        chosen = 0
    remarks += verdict.remarks
    for remark in remarks:
        logger.warning(remark)
    summary = {"method": held_out.method, "adapter_step": chosen, "accuracy_by_step": supervisor.progress.accuracies}
    record = verdict.record | summary | {"remarks": remarks, "verdict": verdict.line}
    writer.result(record, verdict.results, (held_out.trained if chosen else held_out.before).as_saved())
    return verdict


def _stands(earlier: Mapping[str, Any], held_out: HeldOut, chosen: int) -> bool:
    """The same weights are not tested again, unless for other --samples."""
    samples = earlier.get("sampled", earlier).get("samples") or 1
    is_same = (earlier.get("method", held_out.method), earlier["adapter_step"]) == (held_out.method, chosen)
    return is_same and (samples == (held_out.trained.settings.samples or 1) or not held_out.rows.verdict)


def _kept(writer: RunWriter, earlier: Mapping[str, Any], reason: str) -> Verdict:
    logger.warning("The result of step %d stays. %s", earlier["adapter_step"], reason and f"{reason}.")
    files = writer.run.evaluation("base"), writer.run.evaluation("trained")
    sides = writer.processes.once(lambda: [read_results(file) for file in files if "difference" in earlier])
    comparison = compare(sides[0], sides[1], earlier.get("confidence", 0.95)) if sides else None
    if comparison and (rival := earlier["outcome"].partition("no better than ")[2]):
        comparison = replace(comparison, rival=rival)
    return Verdict(earlier["verdict"], dict(earlier), [], comparison)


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
