"""The fast engine: prefix trees for whole sequences, and our decode loop for sampling."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import Tensor

from rlpr_lite.model.engine import Engine, Wave
from rlpr_lite.model.fast.attention import rounded
from rlpr_lite.model.fast.cache import Cache
from rlpr_lite.model.fast.graph import Capture, GraphedStep, cuda_capture
from rlpr_lite.model.fast.network import Network
from rlpr_lite.model.fast.store import SharedPrompts
from rlpr_lite.model.fast.tree import batches
from rlpr_lite.model.fast.wave import CachedWave
from rlpr_lite.model.memory import Plan
from rlpr_lite.records import Span, Tokens

logger = logging.getLogger("rlpr_lite")


class FastEngine(Engine):
    name = "fast"

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__(plan, network.output)
        self.network = network
        self.capture: Capture | None = cuda_capture() if network.device.type == "cuda" else None
        self.graphs: GraphedStep | None = None

    @property
    def description(self) -> dict[str, object]:
        return super().description | {"cuda_graphs": self.capture is not None}

    @contextmanager
    def wave(self, prompts: Sequence[Tokens], room: int) -> Iterator[Wave]:
        prefixes = [prompt[:-1] for prompt in prompts]  # the first step feeds the last token
        room += 2  # for that token, and for padding
        length = max(map(len, prefixes)) + room
        with torch.inference_mode(), self.network.running():
            if self.capture is not None:
                graphs = self._graphs_for(len(prompts), length, self.capture)
                yield CachedWave(graphs.cache, graphs, self.plan, prefixes)
                return
            if self.network.fused_attention or not any(prefixes):
                cache = Cache(self.network, len(prompts), length)  # the fused kernel needs a row's keys in one piece
            else:
                cache = Cache(self.network, len(prompts), room, SharedPrompts(prefixes))
            yield CachedWave(cache, cache.step, self.plan, prefixes)

    def _graphs_for(self, rows: int, length: int, capture: Capture) -> GraphedStep:
        """Graphs hold their cache's addresses, so both live on until a wave outgrows them."""
        if self.graphs is None or rows > self.graphs.cache.slots or length > self.graphs.cache.length:
            length = rounded(length, 128)
            if self.graphs is not None:
                grown = max(rows, self.graphs.cache.slots), max(length, self.graphs.cache.length)
                if grown[0] == self.plan.wave_rows(*grown):
                    rows, length = grown
            self.graphs = None  # frees the old cache before the new one is made
            self.graphs = GraphedStep(Cache(self.network, rows, length), capture, self._stop_capturing)
        self.graphs.cache.store.clear()
        return self.graphs

    def _shrink(self) -> None:
        super()._shrink()
        self.graphs = None

    def _stop_capturing(self, reason: str) -> None:
        logger.warning("Decoding without CUDA graphs, which is slower: %s", reason)
        self.capture = self.graphs = None

    def _running(self, checkpointing: bool) -> AbstractContextManager[None]:
        return self.network.running(checkpointing)

    def _features(self, spans: Sequence[Span], budget: int) -> Iterator[tuple[list[int], Tensor]]:
        inputs = [span.inputs for span in spans]
        for batch in batches(inputs, budget):
            tree = self.network.tree([inputs[index] for index in batch])
            wanted = [path[-len(spans[index].targets) :] for index, path in zip(batch, tree.paths, strict=True)]
            indices = torch.from_numpy(np.concatenate(wanted)).to(self.network.device)
            yield batch, self.network.hidden(tree.tokens, tree.positions, tree)[0].index_select(0, indices)
