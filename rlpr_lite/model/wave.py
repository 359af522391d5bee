"""Rows that share a cache: sample them, then score or continue them from what is cached."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from rlpr_lite.model import head
from rlpr_lite.model.attention import Layer
from rlpr_lite.model.cache import Cache, Step
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.tree import batches, shared_length
from rlpr_lite.records import Completion, Request, Span, Tokens


class CachedWave:
    """Each call reuses whatever prefix a row already has in the cache. Rows at work fill the first slots."""

    def __init__(self, cache: Cache, step: Step, plan: Plan) -> None:
        self._cache, self._step, self._plan, self._network = cache, step, plan, cache.network
        self._rows = list(range(cache.slots))  # by slot
        self._cached: list[Tokens] = [()] * cache.slots  # by row

    @torch.inference_mode()
    def sample(
        self, requests: Mapping[int, Request], temperature: float, stops: Collection[int]
    ) -> dict[int, Completion]:
        self._prefill(
            {row: request.context[:-1] for row, request in requests.items() if not self._cached[row]}
        )
        self._extend(
            {row: request.context[:-1] for row, request in requests.items()}, dict.fromkeys(requests, 0)
        )
        self._to_front(requests, self._cache.length)
        self._load(requests, temperature, stops)

        def decode(_model: Any, _last_tokens: Tensor, **_unused: Any) -> Tensor:
            self._decode(len(requests), max(len(request.context) for request in requests.values()))
            return self._cache.tokens

        cache = self._cache
        tokens = self._network.model.generate(
            cache.tokens.gather(1, cache.position)[: len(requests)],
            attention_mask=torch.ones_like(cache.position[: len(requests)]),
            generation_config=GenerationConfig(max_new_tokens=1, use_cache=False),
            custom_generate=decode,
        ).tolist()
        log_probs, ends = cache.log_probs.tolist(), (cache.position[:, 0] + 1).tolist()
        completions = {}
        for slot, row in enumerate(self._rows):
            if row in requests:
                new = slice(len(requests[row].context), ends[slot])
                completions[row] = Completion(tuple(tokens[slot][new]), tuple(log_probs[slot][new]))
                self._cached[row] = requests[row].context + completions[row].tokens[:-1]
        return completions

    @torch.inference_mode()
    def log_probs(self, spans: Mapping[int, Span]) -> dict[int, list[float]]:
        """At temperature 1."""
        counts = {row: len(span.targets) for row, span in spans.items()}
        hidden = self._extend({row: span.inputs for row, span in spans.items()}, counts)
        features = torch.cat([part for row in spans for part in hidden[row]])
        targets = torch.tensor(
            [token for span in spans.values() for token in span.targets], device=features.device
        )
        log_probs, _ = head.read(self._network.fp32_logits, features, targets, self._plan.head_rows).cpu()
        return {
            row: part.tolist()
            for row, part in zip(spans, log_probs.split(list(counts.values())), strict=True)
        }

    def _decode(self, slots: int, length: int) -> None:
        cache = self._cache
        # Looking for finished rows makes the host wait for the device, so a GPU runs some steps ahead.
        stride = 1 if self._network.device.type == "cpu" else 8
        while slots:
            for ahead in range(stride):
                self._step(slots, min(length + ahead, cache.length))
            flags, positions = cache.running[:slots, 0].tolist(), cache.position[:slots, 0].tolist()
            running = {row: at for row, at, flag in zip(self._rows, positions, flags, strict=False) if flag}
            self._to_front(running, max(positions) + 1)
            slots, length = len(running), max(running.values(), default=0) + 1

    def _to_front(self, rows: Collection[int], length: int) -> None:
        idle = [slot for slot, row in enumerate(self._rows[: len(rows)]) if row not in rows]
        late = [slot for slot, row in enumerate(self._rows) if slot >= len(rows) and row in rows]
        if pairs := list(zip(idle, late, strict=True)):
            self._cache.swap(pairs, length)
            for first, second in pairs:
                self._rows[first], self._rows[second] = self._rows[second], self._rows[first]

    def _load(self, requests: Mapping[int, Request], temperature: float, stops: Collection[int]) -> None:
        cache = self._cache
        positions = [len(self._cached[row]) for row in self._rows]
        active = [requests[row] for row in self._rows[: len(requests)]]
        uniforms = torch.zeros(cache.uniforms.shape)
        for slot, request in enumerate(active):
            uniforms[slot, positions[slot] : positions[slot] + request.max_tokens] = head.draws(request)
        cache.uniforms.copy_(uniforms)
        cache.position.copy_(torch.tensor(positions)[:, None])
        last_and_budget = torch.tensor([(request.context[-1], request.max_tokens) for request in active])
        last, budget = last_and_budget.to(self._network.device).split(1, dim=1)
        cache.tokens.scatter_(1, cache.position[: len(active)], last)
        cache.limit[: len(active)] = cache.position[: len(active)] + budget
        cache.running.fill_(False)[: len(active)] = True
        cache.stops.fill_(False)[[token for token in stops if token < len(cache.stops)]] = True
        cache.inverse_temperature.fill_(head.inverse(temperature))

    def _prefill(self, contexts: Mapping[int, Tokens]) -> None:
        """Compute each distinct prefix once, and copy its keys to every row that has it."""
        rows = [row for row in contexts if contexts[row]]
        for batch in batches([contexts[row] for row in rows], self._plan.read_tokens):
            self._prefill_batch({rows[index]: contexts[rows[index]] for index in batch})

    def _prefill_batch(self, contexts: Mapping[int, Tokens]) -> None:
        tree = self._network.tree(list(contexts.values()))
        lengths = [len(path) for path in tree.paths]
        slots, positions, sources = (
            torch.from_numpy(indices).to(self._network.device)
            for indices in (
                np.repeat([self._rows.index(row) for row in contexts], lengths),
                np.concatenate([np.arange(length) for length in lengths]),
                np.concatenate(tree.paths),
            )
        )

        def store(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            for states, new in zip(self._cache.layer(layer.index, key, value), (key, value), strict=True):
                states[slots, :, positions] = new[0].transpose(0, 1).index_select(0, sources)
            return tree(layer, query, key, value)

        self._network.hidden(tree.tokens, tree.positions, store)
        for row, context in contexts.items():
            self._cached[row] = context

    def _extend(self, sequences: Mapping[int, Tokens], wanted: Mapping[int, int]) -> dict[int, list[Tensor]]:
        """Make each row's cache hold its sequence, and give the hidden states of its last `wanted` tokens."""
        for row, tokens in sequences.items():
            self._cached[row] = tokens[
                : min(shared_length(self._cached[row], tokens), len(tokens) - wanted[row])
            ]
        hidden: dict[int, list[Tensor]] = {row: [] for row in sequences}
        for row, start, states in self._feed(sequences):
            hidden[row].append(states[max(len(sequences[row]) - wanted[row] - start, 0) :])
        return hidden

    def _feed(self, sequences: Mapping[int, Tokens]) -> Iterator[tuple[int, int, Tensor]]:
        device = self._network.device
        while missing := {
            row: rest for row, tokens in sequences.items() if (rest := tokens[len(self._cached[row]) :])
        }:
            self._to_front(missing, self._cache.length)
            rows = self._rows[: len(missing)]
            lengths = sorted(map(len, missing.values()))
            # The few longest wait for another round, so that the rest are not padded to them.
            width = max(min(lengths[len(rows) * 7 // 8], self._plan.read_tokens // len(rows)), 1)
            starts = [len(self._cached[row]) for row in rows]
            tokens = torch.tensor([(missing[row] + (0,) * width)[:width] for row in rows], device=device)
            ends = torch.tensor([len(sequences[row]) for row in rows], device=device)
            # Padding goes to the position after a row's end, which none of its tokens can see.
            positions = torch.tensor(starts, device=device)[:, None] + torch.arange(width, device=device)
            positions = positions.minimum(ends[:, None])
            attend = self._cache.attend(positions, min(max(starts) + width, self._cache.length))
            for row, start, states in zip(
                rows, starts, self._network.hidden(tokens, positions, attend), strict=True
            ):
                self._cached[row] += missing[row][:width]
                yield row, start, states[: len(missing[row])]
