"""The decode step as a CUDA graph: one launch in place of a thousand."""

from collections.abc import Callable
from functools import partial
from weakref import WeakSet

import torch

from rlpr_lite.model.fast.cache import Cache

Replay = Callable[[], None]
Capture = Callable[[Replay], Replay]


def cuda_capture() -> Capture:
    """Steps never overlap, so all graphs share their scratch memory. That takes one pool and one stream."""
    stream, pool = torch.cuda.Stream(), None
    living: WeakSet[torch.cuda.CUDAGraph] = WeakSet()

    def capture(step: Replay) -> Replay:
        nonlocal pool
        others, graph = list(living), torch.cuda.CUDAGraph()  # held, since a pool ends with its last graph
        pool = pool if others else torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):  # a capture that fails does not leave its stream by itself
                step()  # libraries set up their workspaces on a stream's first call, which a capture forbids
                with torch.cuda.graph(graph, pool=pool, stream=stream):
                    step()
        finally:
            torch.cuda.current_stream().wait_stream(stream)
        living.add(graph)
        return graph.replay

    return capture


def bucket(size: int, smallest: int, largest: int) -> int:
    """The next power of two, so that a few graphs serve every shape."""
    return min(max(1 << (size - 1).bit_length(), smallest), largest)


class GraphedStep:
    """`Cache.step`, captured once a bucket. A capture is used only if it does what the eager step does."""

    def __init__(self, cache: Cache, capture: Capture, on_failure: Callable[[str], None]) -> None:
        self.cache, self._on_failure = cache, on_failure
        self._capture: Capture | None = capture
        self.replays: dict[tuple[int, int], Replay] = {}

    def __call__(self, slots: int, length: int) -> None:
        # One position more than this step needs, as the check takes two steps.
        shape = bucket(slots, 8, self.cache.slots), bucket(length + 1, 256, self.cache.length)
        if self._capture is not None and shape not in self.replays:
            try:
                self.replays[shape] = self._checked(self._capture, partial(self.cache.step, *shape))
            except torch.OutOfMemoryError:
                raise  # a smaller wave may still be captured
            except RuntimeError as error:
                self._on_failure(str(error).partition("\n")[0])
                self._capture = None
        if shape in self.replays:
            self.replays[shape]()
        else:
            self.cache.step(slots, length)

    def _checked(self, capture: Capture, step: Replay) -> Replay:
        cache = self.cache
        state = cache.tokens, cache.log_probs, cache.position, cache.running
        before = [tensor.clone() for tensor in state]

        def rewind() -> None:
            for tensor, saved in zip(state, before, strict=True):
                tensor.copy_(saved)

        def two_steps(run: Replay) -> list[torch.Tensor]:
            # The second step shows a value that was frozen into the capture.
            rewind()
            run()
            run()
            return [tensor.float().clone() for tensor in state]

        try:
            replay = capture(step)
            pairs = zip(two_steps(step), two_steps(replay), strict=True)
            if not all(torch.allclose(eager, replayed, rtol=0, atol=1e-2) for eager, replayed in pairs):
                raise RuntimeError("the captured step differs from the eager one")
            return replay
        finally:
            rewind()
