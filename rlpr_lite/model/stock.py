"""The engine for any causal model: stock `generate` and the model's own forward."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from rlpr_lite.model import head
from rlpr_lite.model.engine import Engine, Reading, Watch, Wave
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.modes import checkpointed, without_dropout
from rlpr_lite.records import Completion, Request, Span, Tokens


def padded(rows: Sequence[Tokens], device: torch.device, side: str = "right") -> Tensor:
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, padding_side=side).to(device)


def left_padded(rows: Sequence[Tokens], device: torch.device) -> tuple[Tensor, Tensor]:
    """And the attention mask."""
    return padded(rows, device, "left"), padded([(1,) * len(row) for row in rows], device, "left")


def padded_draws(requests: Iterable[Request], device: torch.device) -> Tensor:
    """[tokens, rows, 2]."""
    return pad_sequence([head.draws(request) for request in requests]).to(device)


class _Picker(LogitsProcessor):
    """Samples as the fast engine does, and leaves greedy search only that token to take."""

    def __init__(self, uniforms: Tensor, temperature: float, watch: Watch | None) -> None:
        self._uniforms, self._temperature, self._watch = uniforms, temperature, watch
        self.log_probs: list[Tensor] = []

    def __call__(self, tokens: Tensor, logits: Tensor) -> Tensor:
        if self._watch is not None and self.log_probs:
            self._watch(tuple(tokens[0, -len(self.log_probs) :].tolist()))
        token, log_prob = head.pick(logits, self._uniforms[len(self.log_probs)], head.inverse(self._temperature))
        self.log_probs.append(log_prob)
        return torch.full_like(logits, -torch.inf).scatter_(1, token, 0.0)


class StockEngine(Engine):
    """It keeps nothing between calls, so it is its own wave."""

    name = "stock"

    def __init__(self, model: Any, plan: Plan, output: head.Output | None = None) -> None:
        super().__init__(plan, output)
        self._model = model

    @contextmanager
    def wave(self, prompts: Sequence[Tokens], room: int) -> Iterator[Wave]:
        with self._running(checkpointing=False):
            yield self

    @torch.inference_mode()
    def sample(
        self, requests: Mapping[int, Request], temperature: float, stops: Collection[int], watch: Watch | None = None
    ) -> dict[int, Completion]:
        device = self._model.device
        inputs, mask = left_padded([request.context for request in requests.values()], device)
        uniforms = padded_draws(requests.values(), device)
        picker = _Picker(uniforms, temperature, watch)
        output = self._model.generate(
            input_ids=inputs,
            attention_mask=mask,
            generation_config=GenerationConfig(
                max_new_tokens=len(uniforms),
                eos_token_id=sorted(stops) or None,
                pad_token_id=0,
                use_cache=True,
            ),
            logits_processor=LogitsProcessorList([picker]),
        )
        sampled = zip(output[:, inputs.shape[1] :].tolist(), torch.cat(picker.log_probs, dim=1).tolist(), strict=True)
        completions = {}
        for (row, request), (tokens, log_probs) in zip(requests.items(), sampled, strict=True):
            stopped = next((index + 1 for index, token in enumerate(tokens) if token in stops), len(tokens))
            length = min(stopped, request.max_tokens)
            completions[row] = Completion(tuple(tokens[:length]), tuple(log_probs[:length]))
        return completions

    def read_all(self, wanted: Sequence[Sequence[Span]], ends: Tokens = ()) -> dict[Span, Reading]:
        spans = list(dict.fromkeys(span for each in wanted for span in each))
        return dict(zip(spans, self.read(spans, ends), strict=True))

    @contextmanager
    def _running(self, checkpointing: bool) -> Iterator[None]:
        with without_dropout(self._model), checkpointed(self._model) if checkpointing else nullcontext():
            yield

    def _features(self, spans: Sequence[Span], budget: int) -> Iterator[tuple[list[int], Tensor]]:
        # A row at a time: the model may do anything to its logits, so they are held for one response.
        for index, span in enumerate(spans):
            inputs, count = torch.tensor([span.inputs], device=self._model.device), len(span.targets)
            yield [index], self._model(inputs, use_cache=False, logits_to_keep=count).logits[0, -count:]
