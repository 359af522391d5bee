"""Preallocated keys and values, and the one copy of a prompt's that its rows share."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rlpr_lite.model.fast.attention import Layer, rounded, rounded_rows
from rlpr_lite.model.fast.network import Network
from rlpr_lite.records import Tokens


class Store:
    """A slot a sequence. Those at work are kept in the first slots, so that the rest cost nothing."""

    def __init__(self, slots: int, length: int) -> None:
        self.slots, self.length = slots, length
        self.order = list(range(slots))  # which sequence each slot holds
        self.layers: dict[int, tuple[Tensor, Tensor]] = {}  # each [slots, heads, length, dim]

    def layer(self, index: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The first states seen give the shape, so no config is read."""
        if index not in self.layers:
            keys, values = (x.new_zeros(self.slots, x.shape[1], self.length, x.shape[3]) for x in (key, value))
            self.layers[index] = keys, values
        return self.layers[index]

    def clear(self) -> None:
        """Masked positions still enter the matmul, where a value that once overflowed would spread."""
        self.order.sort()
        for states in self._states(self.length):
            states.zero_()

    def to_front(self, wanted: Collection[int], length: int, alongside: Sequence[Tensor] = ()) -> None:
        """Swap slots, of which `length` positions are in use, until the wanted sequences come first."""
        idle = [slot for slot, held in enumerate(self.order[: len(wanted)]) if held not in wanted]
        late = [slot for slot, held in enumerate(self.order) if slot >= len(wanted) and held in wanted]
        if not idle:
            return
        for first, second in zip(idle, late, strict=True):
            self.order[first], self.order[second] = self.order[second], self.order[first]
        if tensors := [*self._states(length), *alongside]:
            targets, sources = torch.tensor([idle + late, late + idle], device=tensors[0].device)
            for tensor in tensors:
                tensor.index_copy_(0, targets, tensor.index_select(0, sources))

    def prefill(self, network: Network, sequences: Mapping[int, Tokens]) -> None:
        """By slot. Each distinct prefix is computed once, and copied to every slot that has it."""
        tree = network.tree(list(sequences.values()))
        lengths = [len(path) for path in tree.paths]
        places = np.repeat(list(sequences), lengths), np.concatenate([np.arange(n) for n in lengths])
        slots, positions, sources = torch.from_numpy(np.stack([*places, np.concatenate(tree.paths)])).to(network.device)

        def store(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            for states, new in zip(self.layer(layer.index, key, value), (key, value), strict=True):
                states[slots, :, positions] = new[0].transpose(0, 1).index_select(0, sources)
            return tree(layer, query, key, value)

        network.hidden(tree.tokens, tree.positions, store)

    def _states(self, length: int) -> Iterator[Tensor]:
        return (states[:, :, :length] for layer in self.layers.values() for states in layer)


class SharedPrompts(Store):
    """Each distinct prompt once. The queries of its rows meet it in one matmul, which reads it once."""

    def __init__(self, prompts: Sequence[Tokens]) -> None:
        numbers = {prompt: number for number, prompt in enumerate(dict.fromkeys(prompts))}
        super().__init__(len(numbers), rounded(max(map(len, numbers)), 32))
        self.prompts, self._of_row = list(numbers), [numbers[prompt] for prompt in prompts]

    def seat(self, rows: Sequence[int]) -> None:
        """Lay out the rows at work in a grid of prompts × members."""
        members = Counter(self._of_row[row] for row in rows)
        self.to_front(members, self.length)
        self._grid = len(members), rounded_rows(max(members.values(), default=0))
        slots = {prompt: slot for slot, prompt in enumerate(self.order)}
        self._seats = []
        for prompt in (self._of_row[row] for row in rows):
            members[prompt] -= 1
            self._seats.append((slots[prompt], members[prompt]))
        self._indices: dict[int, tuple[Tensor, Tensor]] = {}

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        """[rows, heads, n, a] by [prompts, heads, a, b], each row with its own prompt."""
        (rows, heads, count, _), (prompts, members) = left.shape, self._grid
        if heads not in self._indices:
            slot, member = torch.tensor(self._seats, device=left.device).T[:, :, None]
            seats = ((slot * heads + torch.arange(heads, device=left.device)) * members + member).flatten()
            # An empty seat takes a copy of the first row, whose result is not read.
            seated = seats.new_zeros(prompts * heads * members).index_copy_(
                0, seats, torch.arange(len(seats), device=left.device)
            )
            self._indices[heads] = seated, seats
        seated, seats = self._indices[heads]
        grid = left.reshape(rows * heads, -1).index_select(0, seated).view(prompts, heads, members * count, -1)
        return (grid @ right[:prompts]).view(len(seated), -1).index_select(0, seats).view(rows, heads, count, -1)
