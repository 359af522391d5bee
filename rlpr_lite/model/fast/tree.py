"""Sequences packed into one row with no padding between them, each shared prefix computed once.

A group's prompt, a system message, a repeated response: all are prefixes, so none needs a case.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rlpr_lite.model.fast.attention import Layer, additive_mask, attention, rounded
from rlpr_lite.records import Tokens


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def batches(sequences: Sequence[Tokens], budget: int) -> Iterator[list[int]]:
    """Indices of sequences whose tree has at most `budget` tokens. A longer sequence goes alone."""
    batch: list[int] = []
    size = 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        tokens = sequences[index]
        size += len(tokens) - (shared_length(tokens, sequences[batch[-1]]) if batch else 0)
        if batch and size > budget:
            yield batch
            batch, size = [], len(tokens)
        batch.append(index)
    if batch:
        yield batch


class Tree:
    """The prefix tree of some sequences, laid out depth first, and attention over it.

    In that order a token is seen by exactly those from itself to the end of its subtree. Queries go
    in blocks, each against the few keys that it can see, so the cost is not quadratic in the row.
    """

    def __init__(self, sequences: Sequence[Tokens], block: int, fused: bool, device: torch.device) -> None:
        tokens: list[int] = []
        positions: list[int] = []
        self.paths = [np.empty(0, np.int64)] * len(sequences)  # where each sequence's tokens lie
        ends = np.zeros(sum(map(len, sequences)), np.int64)
        previous: Tokens = ()
        path = np.empty(0, np.int64)
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            shared, start = shared_length(previous, sequences[index]), len(tokens)
            previous = sequences[index]
            tokens += previous[shared:]
            positions += range(shared, len(previous))
            self.paths[index] = path = np.concatenate([path[:shared], np.arange(start, len(tokens))])
            ends[path] = len(tokens)

        self.size = len(tokens)
        filler = [0] * (rounded(self.size) - self.size)  # each sees itself alone
        tokens, positions = tokens + filler, positions + filler
        ends = np.concatenate([ends[: self.size], np.arange(self.size, len(tokens)) + 1])
        self.tokens = torch.tensor([tokens], device=device)
        self.positions = torch.tensor([positions], device=device)
        self._bounds = list(pairwise([*range(0, len(tokens), block), len(tokens)]))
        keys = [np.flatnonzero(ends[:stop] > start) for start, stop in self._bounds]
        keys = [np.pad(each, (0, rounded(len(each)) - len(each)), constant_values=-1) for each in keys]
        self._key_counts = [len(each) for each in keys]
        self._keys = torch.from_numpy(np.concatenate(keys)).to(device)  # −1 is padding
        self._gather = self._keys.clamp_min(0)
        self._ends = torch.from_numpy(ends).to(device)
        self._block, self._fused = block, fused
        self._masks: dict[int | None, list[Tensor]] = {}

    def __call__(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if layer.window not in self._masks:
            self._masks[layer.window] = list(self._block_masks(layer, query, query.shape[1] // key.shape[1]))
        blocks = zip(
            query.split(self._block, dim=2),
            self._for_blocks(key),
            self._for_blocks(value),
            self._masks[layer.window],
            strict=True,
        )
        return torch.cat([attention(layer, q, k, v, mask, self._fused) for q, k, v, mask in blocks], dim=1)

    def _for_blocks(self, states: Tensor) -> list[Tensor]:
        gathered = states[0].transpose(0, 1).index_select(0, self._gather)
        return [part.transpose(0, 1)[None] for part in gathered.split(self._key_counts)]

    def _block_masks(self, layer: Layer, like: Tensor, repeats: int) -> Iterator[Tensor]:
        for (start, stop), keys in zip(self._bounds, self._keys.split(self._key_counts), strict=True):
            queries = torch.arange(start, stop, device=keys.device)[:, None]
            visible = (keys >= 0) & (keys <= queries) & (queries < self._ends[keys])
            distance = self.positions[0, queries] - self.positions[0, keys]
            yield additive_mask(visible, distance, layer, like, repeats)
