"""AdamW on the adapter, with clipping, loss scaling for fp16, and no step on a non-finite gradient."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from rlpr_lite.errors import UserError
from rlpr_lite.model.policy import Policy

RATE, FINE_TUNING_RATE = 1e-3, 2.5e-3  # times the root of a typical weight
MAX_FAILURES = 5  # in a row, once there is no loss scale left to lower
_FIRST_SCALE, _STEPS_TO_GROW = 2.0**12, 200
T = TypeVar("T")


@dataclass(frozen=True)
class Update(Generic[T]):
    statistics: T  # what the backward pass gave
    gradient_norm: float | None  # None if it was not finite, and so changed nothing
    seconds: float


def default_rate(policy: Policy, fine_tuning: bool) -> float:
    """Adam moves a weight by about the rate, whatever its size, and sizes differ tenfold between model families."""
    rate = FINE_TUNING_RATE if fine_tuning else RATE
    return policy.processes.once(lambda: float(f"{rate * math.sqrt(policy.typical_weight()):.2g}"))


class Optimiser:
    def __init__(
        self, policy: Policy, max_norm: float, weight_decay: float, before_update: Callable[[], None] = lambda: None
    ) -> None:
        self._weights, self._max_norm, self._before_update = policy.weights, max_norm, before_update
        self._adam = torch.optim.AdamW(policy.weights.values(), weight_decay=weight_decay, fused=True)
        self._scaled = policy.inner.dtype == torch.float16
        self._scale = _FIRST_SCALE if self._scaled else 1.0
        self._streak = 0  # good updates in a row if positive, failed ones if negative

    def step(self, backward: Callable[[float], T], rate: float) -> Update[T]:
        """`backward` sets the gradient of its loss times the given scale. That is then applied, and cleared."""
        started = time.perf_counter()
        while True:
            statistics = backward(self._scale)
            self._before_update()
            gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
            norm = float(torch.nn.utils.get_total_norm(gradients)) / self._scale
            if (finite := math.isfinite(norm)) or self._scale == 1:
                break
            # The responses cost more than another backward pass does.
            self._scale, self._streak = max(self._scale / 4, 1.0), 0
        if finite and gradients:
            torch._foreach_mul_(gradients, min(self._max_norm / (norm + 1e-6), 1.0) / self._scale)
            self._adam.param_groups[0]["lr"] = rate
            self._adam.step()
        self._adam.zero_grad()
        self._adapt(finite)
        return Update(statistics, norm if finite else None, time.perf_counter() - started)

    def _adapt(self, finite: bool) -> None:
        if finite:
            self._streak = max(self._streak, 0) + 1
            if self._scaled and self._streak % _STEPS_TO_GROW == 0:
                self._scale *= 2
        else:
            self._streak = min(self._streak, 0) - 1
        if self._streak <= -MAX_FAILURES:
            cause, remedy = (
                ("fp16 overflows on this model", "--dtype float32")
                if self._scaled
                else ("training diverged", "a lower --lr")
            )
            raise UserError(f"{MAX_FAILURES} gradients in a row were not finite: {cause}. Start again with {remedy}.")

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{kind}/{name}": value
            for name, weight in self._weights.items()
            for kind, value in self._adam.state.get(weight, {}).items()
        }
        return moments | {"scaling": torch.tensor([self._scale, self._streak, self._scaled])}

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        scale, streak, *was_scaled = tensors["scaling"].tolist()  # a version 1 checkpoint has two numbers
        if self._scaled == bool(was_scaled[0] if was_scaled else scale > 1):  # the run may have moved to another card
            self._scale, self._streak = scale, int(streak)
        for name, weight in self._weights.items():
            if f"step/{name}" in tensors:
                kinds = "step", "exp_avg", "exp_avg_sq"
                self._adam.state[weight] = {
                    kind: tensors[f"{kind}/{name}"].to(weight.device, copy=True) for kind in kinds
                }
