"""A loaded model with its adapter. Its processes share out the work, and each gets all the results."""

import logging
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor

from rlpr_lite.config import ModelOptions
from rlpr_lite.model.adapters import added_vocabulary
from rlpr_lite.model.choice import choose_engine
from rlpr_lite.model.engine import Engine, Reading, Wave
from rlpr_lite.model.loading import load_model, unwrapped
from rlpr_lite.model.planner import Placement
from rlpr_lite.model.processes import ONE_PROCESS, ProcessGroup
from rlpr_lite.model.source import ModelSource
from rlpr_lite.model.unsloth_engine import load_with_unsloth
from rlpr_lite.records import Span, Tokens

logger = logging.getLogger("rlpr_lite")

_LAYERS_SIZED = 31
T = TypeVar("T")
R = TypeVar("R")
# (which targets, their log-probabilities, their entropies) → their share of the loss, and any sums to report
LossAndSums = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


class Policy:
    def __init__(
        self, model: Any, source: ModelSource, placement: Placement, engine: Engine, processes: ProcessGroup
    ) -> None:
        self.model, self.tokenizer, self.engine, self.processes = model, source.tokenizer, engine, processes
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.placement, self.context_length = placement, source.context_length or 2**31
        self._has_added_tokens = bool(added_vocabulary(source))
        self._fresh = source.adapter is None or not placement.work.trained  # it starts as the model without its adapter
        self._start = {} if self._fresh else self.copy_weights()
        self.inner = unwrapped(model)
        self.device: torch.device = self.inner.device

    def in_waves(self, work: Callable[[Sequence[T]], list[R]], rows: Sequence[T], length: int) -> Iterable[R]:
        """A result for each row, of at most `length` tokens. `work` gets as many as fit in one `wave`."""
        return self.processes.map(lambda own: self.engine.in_waves(work, own, length), rows)

    def wave(self, prompts: Sequence[Tokens], room: int) -> AbstractContextManager[Wave]:
        return self.engine.wave(prompts, room)

    def read(self, spans: Sequence[Span], ends: Tokens = ()) -> list[Reading]:
        return list(self.processes.map(lambda own: self.engine.read(own, ends), spans))

    def backward(self, spans: Sequence[Span], loss: LossAndSums, temperature: float) -> list[float]:
        """Set the gradient of `loss`, which numbers the targets of all spans in a row. Gives its sums' totals."""
        share = self.processes.share(range(len(spans)))
        first = sum(len(span.targets) for span in spans[: share[0]]) if share else 0
        sums: list[Tensor] = []

        def own_loss(targets: Tensor, log_probs: Tensor, entropies: Tensor) -> Tensor:
            value, parts = loss(targets + first, log_probs, entropies)
            sums.append(parts)
            return value

        def attempt() -> Tensor:
            """From zero, as a try that ran out of memory leaves part of its gradient. One buffer makes one message."""
            sums.clear()
            self.model.zero_grad()
            sizes = [weight.numel() for weight in self.weights.values()]
            gradient = torch.zeros(sum(sizes), device=self.device)
            for weight, part in zip(self.weights.values(), gradient.split(sizes), strict=True):
                weight.grad = part.view_as(weight)
            if share:
                self.engine.backward([spans[index] for index in share], own_loss, temperature)
            return gradient

        with self.processes.failing_together():
            gradient = self.engine.retrying(attempt)
        self.processes.add_up(gradient)
        totals = self.processes.gather(torch.stack(sums).sum(0).tolist() if sums else [])
        return [sum(column) for column in zip(*filter(None, totals), strict=True)]

    @contextmanager
    def as_started(self) -> Iterator[None]:
        """The model that the user started from: for r′, and for "before"."""
        if not self._fresh:
            with self.using(self._start):
                yield
        elif isinstance(self.model, PeftModel):
            with self.model.disable_adapter():
                yield
        else:
            yield

    @contextmanager
    def using(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        current = self.copy_weights()
        try:
            self.load_weights(weights)
            yield
        finally:
            self.load_weights(current)

    @torch.no_grad()
    def restart(self) -> None:
        """Make the adapter give the starting model again."""
        zeroed = {name: weight * ("lora_B" not in name) for name, weight in self.weights.items()}
        self.load_weights(zeroed if self._fresh else self._start)

    @torch.no_grad()
    def typical_weight(self) -> float:
        """The root mean square of an adapted layer's frozen weights: the median of some, spread over the model."""
        layers = [layer.get_base_layer() for layer in self.model.modules() if isinstance(layer, LoraLayer)]
        weights = map(dequantize_module_weight, random.Random(0).sample(layers, min(len(layers), _LAYERS_SIZED)))
        return median(float(weight.float().square().mean().sqrt()) for weight in weights)

    def copy_weights(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder, save_embedding_layers=self._has_added_tokens)
        (folder / "README.md").unlink(missing_ok=True)  # peft's model card is an empty form
        self.tokenizer.save_pretrained(folder)


def load_policy(
    source: ModelSource, options: ModelOptions, placement: Placement, processes: ProcessGroup = ONE_PROCESS
) -> Policy:
    training = bool(placement.work.trained)
    if source.loaded is None:
        logger.info("%r\nLoading %s.", placement, source.adapter or source.base)
    if options.backend == "unsloth" and training:
        with redirect_stdout(sys.stderr):  # its banners
            model, engine = load_with_unsloth(source, options, placement)
    else:
        model = load_model(source, options, placement) if source.loaded is None else source.loaded
        engine = choose_engine(unwrapped(model), placement.plan, source.tokenizer)
    return Policy(model, source, placement, engine, processes)
