"""All that goes on around the step: the clock, signals, validation, alerts, the log and checkpoints."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from rlpr_lite.commands.train.verdict import HeldOut
from rlpr_lite.config import Limits
from rlpr_lite.loop import FineTuner
from rlpr_lite.model.hardware import used_bytes
from rlpr_lite.runs.alerts import alerts
from rlpr_lite.runs.checkpoints import Checkpoint
from rlpr_lite.runs.interrupts import Interrupts
from rlpr_lite.runs.metrics import StepReport, sample_record, step_metrics
from rlpr_lite.runs.writer import RunWriter

logger = logging.getLogger("rlpr_lite")

OnStep = Callable[[StepReport], None]


class Supervisor:
    def __init__(
        self, trainer: FineTuner, held_out: HeldOut, writer: RunWriter, interrupts: Interrupts, limits: Limits
    ) -> None:
        """The trainer's optimiser must hold `interrupts` before it changes a weight."""
        self._trainer, self._policy, self._held_out, self._writer = trainer, trainer.policy, held_out, writer
        self._interrupts, self._limits = interrupts, limits
        self._warned: set[str] = set()
        (self.state, self.progress, tensors), self.history = writer.restore()
        self._policy.load_weights(tensors["adapter"])
        self.best: dict[str, Tensor] = dict(tensors.get("best", {}))  # the weights that did best in validation
        if self.state.step:
            trainer.optimiser.load_state(tensors["optimiser"])
            logger.info("Resuming after step %d.", self.state.step)
        self.progress = replace(self.progress, result_step=(writer.earlier_verdict() or {}).get("adapter_step"))
        self._saved_at = time.monotonic()

    def train(self, on_step: OnStep | None) -> None:
        try:
            with self._interrupts:
                # Later steps must beat a finished result, so it needs its figure.
                if self._share_done < 1 and self.state.step == self.progress.result_step:
                    self._validate()
                while self._share_done < 1 and not self._is_futile():
                    prompts = self.state.drawn - self.progress.validated_at
                    if not self.progress.accuracies or self._held_out.is_due(prompts * self._trainer.recipe.group_size):
                        self._validate()
                    report = self._recorded_step()
                    if on_step is not None:
                        on_step(report)
                    if time.monotonic() - self._saved_at >= 60 * self._limits.checkpoint_minutes:
                        self._save()
        finally:
            if not self._interrupts.held:  # else the weights are part of the way through a step
                self._save()
        if self.best and self.state.step not in self.progress.accuracies:  # a lone candidate needs no trial
            self._validate()
            self._save()

    def _recorded_step(self) -> StepReport:
        started = time.perf_counter()
        step = self._trainer.step(self.state)
        seconds = self._policy.processes.once(lambda: time.perf_counter() - started)  # all run out of time together
        self._interrupts.hold()
        self.state, self.progress = step.state, replace(self.progress, seconds=self.progress.seconds + seconds)
        metrics, accuracies = step_metrics(step, seconds), self.progress.accuracies
        self.history.append(metrics)
        groups = list(step.kept or step.sampled)
        sample = sample_record(self.state.step, groups[0], self._policy.tokenizer) if groups else None
        self._writer.step(metrics, sample, accuracies.get(self.state.step - 1))
        self._interrupts.release()
        done, memory = self._share_done, used_bytes(self._policy.device)
        return StepReport(metrics, list(step.sampled), done, self.progress.seconds, memory, self.history, accuracies)

    def _validate(self) -> None:
        """Try the present weights on the validation rows, and keep them if they are the best so far."""
        step, rows = self.state.step, self._held_out.validation_rows
        if not rows or step in self.progress.accuracies:
            return
        accuracy = self._held_out.validation_accuracy()
        logger.info("Step %d: %.0f%% right on the %d validation rows.", step, 100 * accuracy, rows)
        self._interrupts.hold()
        accuracies = self.progress.accuracies | {step: accuracy}
        self.progress = replace(self.progress, validated_at=self.state.drawn, accuracies=accuracies)
        if self.progress.best_step == step:
            self.best = self._policy.copy_weights()
        self._interrupts.release()

    @property
    def _share_done(self) -> float:
        steps, minutes = self._limits.step_limit, self._limits.minutes
        shares = self.state.step / steps if steps else 0, self.progress.seconds / 60 / minutes if minutes else 0
        return min(max(shares), 1)

    def _is_futile(self) -> bool:
        recipe = self._trainer.recipe
        found = list(alerts(self.history, self.progress.accuracies, self._limits, recipe)) if self.history else []
        for alert in found:
            if alert.stop or alert.name not in self._warned:
                logger.warning("%s%s", "Stopping early. " * alert.stop, alert.message)
            self._warned.add(alert.name)
        return any(alert.stop for alert in found)

    def _save(self) -> None:
        if self.state.step:
            tensors = {"adapter": self._policy.weights, "optimiser": self._trainer.optimiser.state(), "best": self.best}
            self._writer.checkpoint(Checkpoint(self.state, self.progress, tensors))
        self._saved_at = time.monotonic()
