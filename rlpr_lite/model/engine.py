"""What the rest of the package asks of a model, and the part that both engines share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Protocol, TypeVar

import torch
from torch import Tensor, nn

from rlpr_lite.errors import UserError, is_out_of_memory
from rlpr_lite.model import head
from rlpr_lite.model.hardware import release_memory
from rlpr_lite.model.memory import Plan
from rlpr_lite.records import Completion, Request, Span, Tokens

logger = logging.getLogger("rlpr_lite")

MOST_HALVINGS = 8  # by then every chunk is a single response
T = TypeVar("T")
R = TypeVar("R")
Watch = Callable[[Tokens], None]  # is shown the tokens that the first row has sampled so far


@dataclass(frozen=True)
class Reading:
    """For each target of a span, at temperature 1."""

    log_probs: list[float]
    entropies: list[float]
    ends: list[float]  # the probability that one of the given tokens stands there instead


class Wave(Protocol):
    """Numbered rows that are sampled together, and then scored or continued."""

    def sample(
        self, requests: Mapping[int, Request], temperature: float, stops: Collection[int], watch: Watch | None = None
    ) -> dict[int, Completion]: ...

    def read_all(self, wanted: Sequence[Sequence[Span]], ends: Tokens = ()) -> dict[Span, Reading]:
        """Each row's spans. Equal ones are read once, so that rounding cannot tell them apart."""
        ...


class Engine(ABC):
    name: str

    def __init__(self, plan: Plan, output: head.Output | None) -> None:
        """`output` turns this engine's features into logits. Without one, they are logits already."""
        self.plan = plan
        self._logits: head.Project = output.logits if output else nn.Identity()
        self._fp32_logits: head.Project = output.fp32_logits if output else nn.Identity()

    @abstractmethod
    def wave(self, prompts: Sequence[Tokens], room: int) -> AbstractContextManager[Wave]:
        """A row for each prompt. Whatever is asked of a row starts with its prompt, and adds at most `room`."""

    @abstractmethod
    def _running(self, checkpointing: bool) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _features(self, spans: Sequence[Span], budget: int) -> Iterator[tuple[list[int], Tensor]]:
        """Micro-batches: which spans, and the [targets, features] that predict their targets."""

    @property
    def description(self) -> dict[str, object]:
        return {"name": self.name}

    def _shrink(self) -> None:
        self.plan = replace(self.plan, halvings=self.plan.halvings + 1)

    def retrying(self, work: Callable[[], T]) -> T:
        """If memory runs out, do it again from its start, with every chunk halved for the rest of the job."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # Here the traceback is gone, and with it the tensors of the failed try.
            if self.plan.halvings == MOST_HALVINGS:
                raise UserError(
                    "Out of memory, even one response at a time. "
                    "Close other programs on the device, add --four-bit, or lower --max-new-tokens."
                )
            logger.warning("Out of memory. Trying again in chunks of half the size, which changes no result.")
            self._shrink()
            release_memory()

    def in_waves(self, work: Callable[[Sequence[T]], list[R]], rows: Sequence[T], length: int) -> Iterator[R]:
        """A result for each row, of at most `length` tokens, from as many at a time as fit."""
        done = 0

        def next_wave() -> list[R]:
            return work(rows[done : done + self.plan.wave_rows(len(rows), length)])

        while done < len(rows):
            results = self.retrying(next_wave)
            done += len(results)
            yield from results

    def read(self, spans: Sequence[Span], ends: Tokens = ()) -> list[Reading]:
        return self.retrying(lambda: self._read(spans, ends))

    @torch.inference_mode()
    def _read(self, spans: Sequence[Span], ends: Tokens) -> list[Reading]:
        readings: dict[int, Reading] = {}
        budget = self.plan.read_budget(max((len(span.inputs) for span in spans), default=0))
        with self._running(checkpointing=False):
            for batch, features in self._features(spans, budget):
                targets = _targets(spans, batch, features)
                values = head.read(self._fp32_logits, features, targets, ends, self.plan.head_rows)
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
