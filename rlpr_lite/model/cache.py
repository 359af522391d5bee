"""The preallocated state of rows that are decoded together, and one decode step over it."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlpr_lite.model import head
from rlpr_lite.model.attention import Attend, Layer, additive_mask, attention
from rlpr_lite.model.network import Network

Step = Callable[[int, int], None]  # (slots, length): one more token in the first slots


class Cache:
    """A slot a row. Every tensor keeps its address, so that a captured step can be replayed."""

    def __init__(self, network: Network, slots: int, length: int) -> None:
        self.network, self.slots, self.length = network, slots, length
        device = network.device
        self.tokens = torch.zeros(slots, length + 1, dtype=torch.long, device=device)
        self.log_probs = torch.zeros(slots, length + 1, device=device)
        self.uniforms = torch.zeros(slots, length, 2, device=device)
        self.position = torch.zeros(slots, 1, dtype=torch.long, device=device)  # of the token to feed next
        self.limit = torch.zeros_like(self.position)  # the position at which a row is cut off
        self.running = torch.zeros_like(self.position, dtype=torch.bool)
        self.stops = torch.zeros(network.vocabulary, dtype=torch.bool, device=device)
        self.inverse_temperature = torch.ones((), device=device)
        self._columns = torch.arange(length, device=device)
        self._rows = torch.arange(slots, device=device)[:, None]
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """A layer's [slots, heads, length, dim] keys and values; the first ones seen give the shape."""
        if index not in self._layers:
            keys, values = (
                x.new_zeros(self.slots, x.shape[1], self.length, x.shape[3]) for x in (key, value)
            )
            self._layers[index] = keys, values
        return self._layers[index]

    def clear(self) -> None:
        """Masked positions still enter the matmul, where a value that once overflowed would spread."""
        for layer in self._layers.values():
            for states in layer:
                states.zero_()

    def swap(self, pairs: list[tuple[int, int]], length: int) -> None:
        """Exchange the contents of disjoint pairs of slots, whose first `length` positions are in use."""
        targets = torch.tensor(pairs, device=self.position.device)
        targets, sources = targets.flatten(), targets.flip(1).flatten()
        states = [states[:, :, :length] for layer in self._layers.values() for states in layer]
        for tensor in (
            *states,
            self.tokens,
            self.log_probs,
            self.uniforms,
            self.position,
            self.limit,
            self.running,
        ):
            tensor.index_copy_(0, targets, tensor.index_select(0, sources))

    def attend(self, positions: Tensor, length: int) -> Attend:
        """Attention for [rows, tokens] new positions in the first slots, whose keys it also stores."""
        rows = self._rows[: len(positions)]
        distance = (positions[:, :, None] - self._columns[:length])[:, None]
        masks: dict[int | None, Tensor] = {}

        def over_cache(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = (states[: len(rows), :, :length] for states in self.layer(layer.index, key, value))
            keys[rows, :, positions] = key.transpose(1, 2)
            values[rows, :, positions] = value.transpose(1, 2)
            if layer.window not in masks:
                repeats = query.shape[1] // key.shape[1]
                masks[layer.window] = additive_mask(distance >= 0, distance, layer, query, repeats)
            return attention(layer, query, keys, values, masks[layer.window], self.network.fused_attention)

        return over_cache

    def step(self, slots: int, length: int) -> None:
        """Static in shape, and reads no value on the host. A row that is not running stays where it is."""
        position, running, tokens = self.position[:slots], self.running[:slots], self.tokens[:slots]
        hidden = self.network.hidden(tokens.gather(1, position), position, self.attend(position, length))
        uniforms = self.uniforms[:slots].take_along_dim(position[:, :, None], dim=1)[:, 0]
        token, log_prob = head.pick(self.network.logits(hidden[:, 0]), uniforms, self.inverse_temperature)
        token = token.clamp_max(len(self.stops) - 1)
        tokens.scatter_(1, position + 1, token)
        self.log_probs[:slots].scatter_(1, position + 1, log_prob)
        position += running
        running &= ~self.stops[token] & (position < self.limit[:slots])
