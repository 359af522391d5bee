"""What the rest of the package asks of a model, and the part that both engines share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

import torch
from torch import Tensor

from rlpr_lite.model import head
from rlpr_lite.model.memory import Plan
from rlpr_lite.records import Completion, Request, Span, Tokens


class Wave(Protocol):
    """Numbered rows that are sampled together, and then scored or continued."""

    def sample(
        self, requests: Mapping[int, Request], temperature: float, stops: Collection[int]
    ) -> dict[int, Completion]: ...

    def log_probs(self, spans: Mapping[int, Span]) -> dict[int, list[float]]: ...


@dataclass(frozen=True)
class Reading:
    """For each target of a span, at temperature 1."""

    log_probs: list[float]
    entropies: list[float]


class Engine(ABC):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @abstractmethod
    def wave(self, prompts: Sequence[Tokens], room: int) -> AbstractContextManager[Wave]:
        """A row for each prompt. Whatever is asked of a row starts with its prompt, and adds at most `room`."""

    @abstractmethod
    def _running(self, checkpointing: bool) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _features(self, spans: Sequence[Span], budget: int) -> Iterator[tuple[list[int], Tensor]]:
        """Micro-batches: which spans, and the [targets, features] that predict their targets."""

    @abstractmethod
    def _logits(self, features: Tensor) -> Tensor: ...

    def _fp32_logits(self, features: Tensor) -> Tensor:
        return self._logits(features)

    @torch.inference_mode()
    def read(self, spans: Sequence[Span]) -> list[Reading]:
        readings: dict[int, Reading] = {}
        with self._running(checkpointing=False):
            for batch, features in self._features(spans, self.plan.read_tokens):
                values = head.read(self._fp32_logits, features, _targets(spans, batch, features), self.plan.head_rows)
                parts = values.cpu().split([len(spans[index].targets) for index in batch], dim=1)
                readings |= {index: Reading(*part.tolist()) for index, part in zip(batch, parts, strict=True)}
        return [readings[index] for index in range(len(spans))]

    def backward(self, spans: Sequence[Span], loss: head.TokenLoss, temperature: float) -> None:
        """Add the gradient of `loss`, which numbers the targets of all spans in a row."""
        starts = [0, *accumulate(len(span.targets) for span in spans)]
        longest = max(len(span.inputs) for span in spans)
        budget, checkpointing = self.plan.update_batch(longest)
        with torch.enable_grad(), self._running(checkpointing):
            for batch, features in self._features(spans, budget):
                numbers = [number for index in batch for number in range(starts[index], starts[index + 1])]
                indices = torch.tensor(numbers, device=features.device)
                targets = _targets(spans, batch, features)
                head.backward(self._logits, features, targets, indices, loss, temperature, self.plan.head_rows)


def _targets(spans: Sequence[Span], batch: list[int], like: Tensor) -> Tensor:
    return torch.tensor([token for index in batch for token in spans[index].targets], device=like.device)
