"""Rows that share a cache: sample them, then score or continue them from what is cached."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from rlpr_lite.model import head
from rlpr_lite.model.engine import Reading, Watch
from rlpr_lite.model.fast.attention import rounded_rows
from rlpr_lite.model.fast.cache import Cache, Step
from rlpr_lite.model.fast.tree import batches, shared_length
from rlpr_lite.model.memory import Plan
from rlpr_lite.records import Completion, Request, Span, Tokens


class CachedWave:
    """Each call reuses whatever prefix a row already has in the cache. Needs inference mode."""

    def __init__(self, cache: Cache, step: Step, plan: Plan, prefixes: Sequence[Tokens]) -> None:
        self._cache, self._step, self._plan, self._network = cache, step, plan, cache.network
        self._rows = cache.store.order
        self._cached: list[Tokens] = [()] * cache.slots  # by row: the tokens in its own slot
        self._offsets = [0] * len(prefixes)
        if cache.shared is None:
            self._cached[: len(prefixes)] = prefixes
        else:
            self._offsets = [len(prefix) for prefix in prefixes]
            cache.offset.copy_(torch.tensor(self._offsets)[:, None])
        store, sequences = (cache.store, prefixes) if cache.shared is None else (cache.shared, cache.shared.prompts)
        for batch in batches(sequences, plan.read_budget(max(map(len, sequences)))):
            if filled := {slot: sequences[slot] for slot in batch if sequences[slot]}:
                store.prefill(self._network, filled)

    def sample(
        self, requests: Mapping[int, Request], temperature: float, stops: Collection[int], watch: Watch | None = None
    ) -> dict[int, Completion]:
        cache = self._cache
        self._extend({row: request.context[:-1] for row, request in requests.items()}, dict.fromkeys(requests, 0))
        cache.to_front(requests, cache.length)
        self._load(requests, temperature, stops)

        def decode(_model: Any, _last_tokens: Tensor, **_unused: Any) -> Tensor:
            for _ in self._decode(len(requests), max(len(self._cached[row]) for row in requests) + 1):
                if watch is not None:
                    slot, start = self._rows.index(0), len(self._cached[0]) + 1
                    watch(tuple(cache.tokens[slot, start : int(cache.position[slot]) + 1].tolist()))
            return cache.tokens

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
                start, end = len(self._cached[row]), ends[slot]
                completions[row] = Completion(
                    tuple(tokens[slot][start + 1 : end]), tuple(log_probs[slot][start + 1 : end])
                )
                self._cached[row] += tuple(tokens[slot][start : end - 1])
        return completions

    def read_all(self, wanted: Sequence[Sequence[Span]], ends: Tokens = ()) -> dict[Span, Reading]:
        found: dict[Span, Reading] = {}
        while rows := {span: row for row, each in enumerate(wanted) for span in each if span not in found}:
            spans = {row: span for span, row in rows.items()}
            found |= {spans[row]: reading for row, reading in self.read_rows(spans, ends).items()}
        return found

    def read_rows(self, spans: Mapping[int, Span], ends: Tokens = ()) -> dict[int, Reading]:
        counts = {row: len(span.targets) for row, span in spans.items()}
        hidden = self._extend({row: span.inputs for row, span in spans.items()}, counts)
        features = torch.cat([part for row in spans for part in hidden[row]])
        targets = torch.tensor([token for span in spans.values() for token in span.targets], device=features.device)
        values = head.read(self._network.output.fp32_logits, features, targets, ends, self._plan.head_rows).cpu()
        parts = values.split(list(counts.values()), dim=1)
        return {row: Reading(*part.tolist()) for row, part in zip(spans, parts, strict=True)}

    def _decode(self, slots: int, length: int) -> Iterator[None]:
        """Until no row is running. It pauses whenever the host has caught up with the device."""
        cache = self._cache
        # Looking for finished rows makes the host wait for the device, so a GPU runs some steps ahead.
        stride = 1 if self._network.device.type == "cpu" else 8
        while slots:
            for ahead in range(stride):
                self._step(slots, min(length + ahead, cache.length))
            flags, positions = cache.running[:slots, 0].tolist(), cache.position[:slots, 0].tolist()
            running = {row: at for row, at, flag in zip(self._rows, positions, flags, strict=False) if flag}
            length = max(running.values(), default=0) + 1
            if (fewer := rounded_rows(len(running))) < slots:
                riders = [row for row in self._rows[:slots] if row not in running][: fewer - len(running)]
                cache.to_front({*running, *riders}, max(positions) + 1)
                slots = fewer
            yield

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

    def _extend(self, sequences: Mapping[int, Tokens], wanted: Mapping[int, int]) -> dict[int, list[Tensor]]:
        """Make each row's cache hold its sequence, and give the hidden states of its last `wanted` tokens."""
        sequences = {row: tokens[self._offsets[row] :] for row, tokens in sequences.items()}
        for row, tokens in sequences.items():
            self._cached[row] = tokens[: min(shared_length(self._cached[row], tokens), len(tokens) - wanted[row])]
        hidden: dict[int, list[Tensor]] = {row: [] for row in sequences}
        for row, start, states in self._feed(sequences):
            hidden[row].append(states[max(len(sequences[row]) - wanted[row] - start, 0) :])
        return hidden

    def _feed(self, sequences: Mapping[int, Tokens]) -> Iterator[tuple[int, int, Tensor]]:
        cache, device = self._cache, self._network.device
        while missing := {row: rest for row, tokens in sequences.items() if (rest := tokens[len(self._cached[row]) :])}:
            cache.to_front(missing, cache.length)
            rows = self._rows[: len(missing)]
            lengths = sorted(map(len, missing.values()))
            # The few longest wait for another round, so that the rest are not padded to them.
            width = max(min(lengths[len(rows) * 7 // 8], self._plan.read_tokens // len(rows)), 1)
            starts = [len(self._cached[row]) for row in rows]
            tokens = torch.tensor([(missing[row] + (0,) * width)[:width] for row in rows], device=device)
            ends = torch.tensor([len(sequences[row]) for row in rows], device=device)
            # Padding goes to the position after a row's end, which none of its tokens can see.
            positions = torch.tensor(starts, device=device)[:, None] + torch.arange(width, device=device)
            hidden = cache.hidden(tokens, positions.minimum(ends[:, None]), min(max(starts) + width, cache.length))
            for row, start, states in zip(rows, starts, hidden, strict=True):
                self._cached[row] += missing[row][:width]
                yield row, start, states[: len(missing[row])]
