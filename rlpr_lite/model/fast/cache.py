"""The preallocated state of rows that are decoded together, and one decode step over it."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from rlpr_lite.model import head
from rlpr_lite.model.fast.attention import Layer, Prefix, additive_mask, attention, rounded
from rlpr_lite.model.fast.network import Network
from rlpr_lite.model.fast.store import SharedPrompts, Store

Step = Callable[[int, int], None]  # (slots, length): one more token in the first slots


class Cache:
    """A slot a row. Every tensor keeps its address, so that a captured step can be replayed.

    With `shared` prompts, a slot holds only what follows its prompt, and positions count from there.
    """

    def __init__(self, network: Network, slots: int, length: int, shared: SharedPrompts | None = None) -> None:
        self.network, self.slots, self.length = network, slots, length
        self.store, self.shared = Store(slots, length), shared
        device = network.device
        self.tokens = torch.zeros(slots, length + 1, dtype=torch.long, device=device)
        self.log_probs = torch.zeros(slots, length + 1, device=device)
        self.uniforms = torch.zeros(slots, length, 2, device=device)
        self.position = torch.zeros(slots, 1, dtype=torch.long, device=device)  # of the token to feed next
        self.offset = torch.zeros_like(self.position)  # the length of the row's shared prompt
        self.limit = torch.zeros_like(self.position)  # the position at which a row is cut off
        self.running = torch.zeros_like(self.position, dtype=torch.bool)
        self.stops = torch.zeros(network.output.vocabulary, dtype=torch.bool, device=device)
        self.inverse_temperature = torch.ones((), device=device)
        self._columns = torch.arange(length, device=device)
        self._rows = torch.arange(slots, device=device)[:, None]

    def to_front(self, rows: Collection[int], length: int) -> None:
        state = (
            self.tokens,
            self.log_probs,
            self.uniforms,
            self.position,
            self.offset,
            self.limit,
            self.running,
        )
        self.store.to_front(rows, length, state)
        if self.shared is not None:
            self.shared.seat(self.store.order[: len(rows)])

    def hidden(self, tokens: Tensor, positions: Tensor, length: int) -> Tensor:
        """Feed [rows, tokens] to the first slots, whose first `length` positions they can see."""
        rows, offset, shared = self._rows[: len(tokens)], self.offset[: len(tokens)], self.shared
        length = min(rounded(length, 32), self.length)
        columns = self._columns[:length].expand(len(tokens), -1)
        if shared is not None:
            before = torch.arange(shared.length, device=offset.device) - offset
            columns = torch.cat([before.masked_fill(before >= 0, self.length), columns], dim=1)
        distance = (positions[:, :, None] - columns[:, None])[:, None]
        masks: dict[int | None, Tensor] = {}

        def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = self.store.layer(layer.index, key, value)  # whole: an idle row may lie past `length`
            keys[rows, :, positions] = key.transpose(1, 2)
            values[rows, :, positions] = value.transpose(1, 2)
            keys, values = keys[: len(rows), :, :length], values[: len(rows), :, :length]
            if layer.window not in masks:
                repeats = query.shape[1] // key.shape[1]
                masks[layer.window] = additive_mask(distance >= 0, distance, layer, query, repeats)
            prefix = None if shared is None else Prefix(*shared.layers[layer.index], shared.product)
            return attention(layer, query, keys, values, masks[layer.window], self.network.fused_attention, prefix)

        return self.network.hidden(tokens, positions + offset, attend)

    def step(self, slots: int, length: int) -> None:
        """Static in shape, and reads no value on the host. A row that is not running stays where it is."""
        position, running, tokens = self.position[:slots], self.running[:slots], self.tokens[:slots]
        hidden = self.hidden(tokens.gather(1, position), position, length)
        uniforms = self.uniforms[:slots].take_along_dim(position[:, :, None], dim=1)[:, 0]
        token, log_prob = head.pick(self.network.output.logits(hidden[:, 0]), uniforms, self.inverse_temperature)
        token = token.clamp_max(len(self.stops) - 1)
        tokens.scatter_(1, position + 1, token)
        self.log_probs[:slots].scatter_(1, position + 1, log_prob)
        position += running
        running &= ~self.stops[token] & (position < self.limit[:slots])
