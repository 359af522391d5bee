"""The training loop: RLPR, in the order of docs/method.md."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from rlpr_lite.model.hardware import used_bytes
from rlpr_lite.records import Group
from rlpr_lite.rollout import Sampler
from rlpr_lite.training.alerts import alerts
from rlpr_lite.training.collect import Collector
from rlpr_lite.training.holdout import Examiner
from rlpr_lite.training.interrupts import Interrupts
from rlpr_lite.training.journal import Journal
from rlpr_lite.training.metrics import StepReport, rollout_metrics, sample_record, update_metrics
from rlpr_lite.training.optimiser import Optimiser
from rlpr_lite.training.teaching import Lesson, direct_lessons, has_stopped_reasoning, is_left_to_lessons, lessons
from rlpr_lite.training.update import Measures, accumulate_gradient

logger = logging.getLogger("rlpr_lite")

OnStep = Callable[[StepReport], None]
Update = tuple[Measures, float | None]  # with its gradient's norm


class Trainer:
    def __init__(self, sampler: Sampler, collector: Collector, examiner: Examiner, journal: Journal) -> None:
        self._policy, self._settings, self._team = sampler.policy, sampler.settings, sampler.team
        self._collector, self._examiner, self._journal, self._template = collector, examiner, journal, sampler.template
        self._optimiser = Optimiser(self._policy, self._settings)
        self._interrupts = Interrupts()
        self._warned: set[str] = set()
        self.state, tensors, self.history = journal.restore()
        self._policy.load_weights(tensors["adapter"])
        self.best: dict[str, Tensor] = dict(tensors.get("best", {}))  # the weights that did best on the choosing rows
        if self.state.step:
            self._optimiser.load_state(tensors["optimiser"])
            logger.info("Resuming after step %d.", self.state.step)
        self._saved_at = time.monotonic()

    def train(self, on_step: OnStep | None) -> None:
        try:
            with self._interrupts:
                while self._progress < 1 and not self._is_futile():
                    if not self.state.accuracies or self._examiner.is_due(self.state.drawn - self.state.evaluated_at):
                        self.examine()
                    report = self._step()
                    if on_step is not None:
                        on_step(report)
                    if time.monotonic() - self._saved_at >= 60 * self._settings.checkpoint_minutes:
                        self.save()
        finally:
            if not self._interrupts.held:  # else the weights are part of the way through a step
                self.save()

    def _step(self) -> StepReport:
        started = time.perf_counter()
        sampled, kept, state = self._collector.collect(self.state)
        collected = time.perf_counter()
        updates = self._update(kept, [group for group in sampled if group not in kept])
        direct = self._teach_directly(sampled)
        seconds = self._team.once(lambda: time.perf_counter() - started)  # all must run out of --minutes together

        self._interrupts.hold()
        self.state = replace(state, step=state.step + 1, seconds=state.seconds + seconds)
        metrics: dict[str, Any] = {"step": self.state.step, "seconds": seconds, "rollout_seconds": collected - started}
        metrics |= rollout_metrics(sampled, kept) | update_metrics(updates + direct)
        metrics["direct_rows"] = len(direct) * self._settings.group_size
        self.history.append(metrics)
        sample = sample_record(self.state.step, (kept or sampled)[0], self._policy.tokenizer)
        self._journal.step(metrics, sample, state.accuracies.get(state.step))
        self._interrupts.release()
        memory = used_bytes(self._policy.device)
        return StepReport(metrics, sampled, self._progress, self.state.seconds, memory, self.history, state.accuracies)

    def _update(self, kept: list[Group], dropped: list[Group]) -> list[Update]:
        updates, settings, step = [], self._settings, self.state.step + 1
        count = min(settings.updates_per_step, len(kept) or len(dropped), settings.prompts_per_step)
        unreplaced = dropped[: settings.prompts_per_step - len(kept)]
        for number in range(count):
            groups, empty = kept[number::count], unreplaced[number::count]
            taught = lessons(groups, dropped[number::count], self._template, settings, step)
            ranked = [group for group in groups if not is_left_to_lessons(group, settings)]
            empty += [group for group in groups if is_left_to_lessons(group, settings)]
            if ranked or taught:
                updates.append(self._apply(ranked, taught, empty, on_policy=number == 0))
        return updates

    def _teach_directly(self, sampled: list[Group]) -> list[Update]:
        """With no reasoning left to rank, sampling is most of the cost of a row and adds nothing."""
        updates, settings = [], self._settings
        if settings.reference_weight and has_stopped_reasoning(sampled):
            first = self.state.step * settings.prompts_per_step
            for batch, group in enumerate(sampled[: settings.prompts_per_step], first):
                taught = direct_lessons(group, self._collector.unsampled(batch), self._template, settings)
                updates.append(self._apply([], taught, [group], on_policy=False))
        return updates

    def _apply(self, groups: list[Group], taught: list[Lesson], empty: list[Group], on_policy: bool) -> Update:
        settings, scale = self._settings, self._optimiser.scale
        measures = accumulate_gradient(self._policy, groups, taught, settings, on_policy, scale, self._team, empty)
        self._interrupts.hold()
        return measures, self._optimiser.step(self.state.step + 1)

    def examine(self) -> None:
        """Try the present weights on the choosing rows, and keep them if they are the best so far."""
        state = self.state
        if not self._examiner.rows.choosing or state.step in state.accuracies:
            return
        accuracy = self._examiner.accuracy()
        rows = len(self._examiner.rows.choosing)
        logger.info("Step %d: %.0f%% right on the %d rows that choose the adapter.", state.step, 100 * accuracy, rows)
        self._interrupts.hold()
        self.state = replace(state, evaluated_at=state.drawn, accuracies=state.accuracies | {state.step: accuracy})
        if self.state.best_step == state.step > 0:
            self.best = self._policy.copy_weights()
        self._interrupts.release()

    @property
    def _progress(self) -> float:
        steps, minutes = self._settings.step_limit, self._settings.minutes
        shares = self.state.step / steps if steps else 0, self.state.seconds / 60 / minutes if minutes else 0
        return min(max(shares), 1)

    def _is_futile(self) -> bool:
        found = list(alerts(self.history, self.state.accuracies, self._settings)) if self.history else []
        for alert in found:
            if alert.stop or alert.name not in self._warned:
                logger.warning("%s%s", "Stopping early. " * alert.stop, alert.message)
            self._warned.add(alert.name)
        return any(alert.stop for alert in found)

    def save(self) -> None:
        if self.state.step:
            tensors = {"adapter": self._policy.weights, "optimiser": self._optimiser.state(), "best": self.best}
            self._journal.checkpoint(self.state, tensors)
        self._saved_at = time.monotonic()
