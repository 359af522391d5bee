"""The engine for layers that cannot rewind, such as recurrent ones: the model's own cache is copied instead."""

import copy
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from rlpr_lite.model import head
from rlpr_lite.model.engine import Watch
from rlpr_lite.model.fast.attention import rounded_rows
from rlpr_lite.model.fast.linear import Linears
from rlpr_lite.model.fast.tree import shared_length
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.padded import PaddedEngine, at_targets
from rlpr_lite.model.stock import left_padded, padded, padded_draws
from rlpr_lite.records import Completion, Request, Span, Tokens

_LONGEST_BRANCH = 24  # tokens of context that a span may have beyond what it shares with others


@dataclass
class Rows:
    """The model's cache after some sequences, which are padded on the left."""

    decoder: Any
    mask: Tensor
    cache: Any = None

    def fed(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        self.mask = torch.cat([self.mask, torch.ones_like(tokens) if mask is None else mask], dim=1)
        positions = (self.mask.cumsum(1)[:, -tokens.shape[1] :] - 1).clamp_min(0)
        name = (
            "cache_params"
            if "cache_params" in inspect.signature(self.decoder.forward).parameters
            else "past_key_values"
        )
        inputs = {"input_ids": tokens, "attention_mask": self.mask, "position_ids": positions, name: self.cache}
        output = self.decoder(**inputs, use_cache=True)
        self.cache = output[name]
        return output.last_hidden_state

    def keep(self, rows: Sequence[int]) -> "Rows":
        """In place. A row may be named more than once."""
        indices = torch.tensor(rows, device=self.mask.device)
        self.mask = self.mask[indices]
        if self.cache is not None:
            self.cache.reorder_cache(indices)
        return self

    def copied(self, rows: Sequence[int]) -> "Rows":
        return Rows(self.decoder, self.mask, copy.deepcopy(self.cache)).keep(rows)


class StateEngine(PaddedEngine):
    name = "state"

    def __init__(self, model: Any, plan: Plan) -> None:
        super().__init__(model, plan)
        self._linears = Linears(model.get_decoder(), model.get_input_embeddings().weight.dtype, plan.pack)

    @contextmanager
    def wave(self, prompts: Sequence[Tokens], room: int) -> Iterator["StateEngine"]:
        with torch.inference_mode(), self._running(checkpointing=False):
            yield self

    @contextmanager
    def _running(self, checkpointing: bool) -> Iterator[None]:
        with self._linears.running(), super()._running(checkpointing):
            yield

    def sample(
        self, requests: Mapping[int, Request], temperature: float, stops: Collection[int], watch: Watch | None = None
    ) -> dict[int, Completion]:
        asked, device = list(requests.values()), self._model.device
        prompts = {prompt: number for number, prompt in enumerate(dict.fromkeys(each.context[:-1] for each in asked))}
        rows = self._after(list(prompts)).keep([prompts[each.context[:-1]] for each in asked])
        sampled: list[list[tuple[int, float]]] = [[] for _ in asked]

        def decode(_model: Any, last: Tensor, **_unused: Any) -> Tensor:
            for row, token, log_prob in self._decoded(rows, last, asked, temperature, stops):
                sampled[row].append((token, log_prob))
                if watch is not None and row == 0:
                    watch(tuple(token for token, _ in sampled[0]))
            return last

        last = torch.tensor([each.context[-1:] for each in asked], device=device)
        settings = GenerationConfig(max_new_tokens=1, use_cache=False)
        self._model.generate(
            last, attention_mask=torch.ones_like(last), generation_config=settings, custom_generate=decode
        )
        return {row: Completion(*zip(*own, strict=True)) for row, own in zip(requests, sampled, strict=True)}

    def _decoded(
        self, rows: Rows, last: Tensor, asked: Sequence[Request], temperature: float, stops: Collection[int]
    ) -> Iterator[tuple[int, int, float]]:
        """Each row's next token, until all have ended. Those that have are dropped a few at a time."""
        uniforms = padded_draws(asked, last.device)
        held, ended = list(range(len(asked))), set()
        for step in count():
            logits = self._output.logits(rows.fed(last)[:, 0])
            last, log_probs = head.pick(logits, uniforms[step, held], head.inverse(temperature))
            last = last.clamp_max(self._output.vocabulary - 1)
            for row, token, log_prob in zip(held, last[:, 0].tolist(), log_probs[:, 0].tolist(), strict=True):
                if row not in ended:
                    yield row, token, log_prob
                    if token in stops or step + 1 == asked[row].max_tokens:
                        ended.add(row)
            if len(ended) == len(asked):
                return
            if (fewer := rounded_rows(len(asked) - len(ended))) < len(held):
                slots = sorted(range(len(held)), key=lambda slot, held=held: held[slot] in ended)[:fewer]  # type: ignore[misc]
                held, last = [held[slot] for slot in slots], last[slots]
                rows.keep(slots)

    def _after(self, sequences: Sequence[Tokens]) -> Rows:
        tokens, mask = left_padded(sequences, self._model.device)
        rows, width = Rows(self._model.get_decoder(), mask[:, :0]), max(self.plan.read_tokens // len(sequences), 64)
        for start in range(0, tokens.shape[1], width):
            rows.fed(tokens[:, start : start + width], mask[:, start : start + width])
        return rows

    def _features(self, spans: Sequence[Span], budget: int) -> Iterator[tuple[list[int], Tensor]]:
        """Without a gradient, spans that differ only at their end start from copies of one state."""
        families = [] if torch.is_grad_enabled() else _families(spans)
        if len(families) in (0, len(spans)):
            yield from super()._features(spans, budget)
            return
        size = max(self.plan.wave_rows(2 * len(families), max(len(span.inputs) for span in spans)) // 2, 1)
        for start in range(0, len(families), size):
            roots, members = zip(*families[start : start + size], strict=True)
            rows = self._after(roots)
            for turn in zip_longest(*members):
                slots = [slot for slot, index in enumerate(turn) if index is not None]
                rests = [Span(spans[turn[s]].context[len(roots[s]) :], spans[turn[s]].targets) for s in slots]
                hidden = rows.copied(slots).fed(padded([rest.inputs for rest in rests], self._model.device))
                yield [turn[slot] for slot in slots], at_targets(rests, hidden)


def _families(spans: Sequence[Span]) -> list[tuple[Tokens, list[int]]]:
    """Each is a root, and the spans whose contexts go on from it by a few tokens."""
    families: list[tuple[Tokens, list[int]]] = []
    for index in sorted(range(len(spans)), key=lambda index: spans[index].context):
        own = spans[index].context[:-1]
        root, members = families[-1] if families else ((), [])
        shared = shared_length(root, own)
        if members and max(len(spans[each].context) for each in [*members, index]) - shared <= _LONGEST_BRANCH:
            families[-1] = root[:shared], [*members, index]
        else:
            families.append((own, [index]))
    return families
