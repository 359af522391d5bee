"""The engine for a model whose logits we can make from its hidden states: padded batches, and the head in chunks."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rlpr_lite.model import head
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.stock import StockEngine, padded
from rlpr_lite.records import Span


class PaddedEngine(StockEngine):
    name = "padded"

    def __init__(self, model: Any, plan: Plan) -> None:
        self._output = head.Output(model, plan.pack)
        super().__init__(model, plan, self._output)

    def _hidden(self, tokens: Tensor) -> Tensor:
        """Padding on the right needs no mask: no real token sees it."""
        return self._model.get_decoder()(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)[0]

    def _features(self, spans: Sequence[Span], budget: int) -> Iterator[tuple[list[int], Tensor]]:
        order = sorted(range(len(spans)), key=lambda index: -len(spans[index].inputs))
        while order:
            size = max(budget // len(spans[order[0]].inputs), 1)
            batch, order = order[:size], order[size:]
            own = [spans[index] for index in batch]
            yield batch, at_targets(own, self._hidden(padded([span.inputs for span in own], self._model.device)))


def at_targets(spans: Sequence[Span], hidden: Tensor) -> Tensor:
    """Of [spans, padded inputs, features], those that predict the targets."""
    return torch.cat([row[len(span.context) - 1 : len(span.inputs)] for span, row in zip(spans, hidden, strict=True)])
