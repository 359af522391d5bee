"""The processes that share a job. Each holds the whole state and takes every decision, so they stay in step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rlpr_lite.errors import UserError
from rlpr_lite.model import wire

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class ProcessGroup:
    """All must make the same calls in the same order. A group of one makes no call to torch.distributed."""

    rank: int = 0
    size: int = 1
    on_this_machine: int = 1
    objects: Any = None  # a gloo group, which unlike NCCL notices at once that a process has died

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Neighbours stay together, as they have prefixes in common."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def map(self, work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T]) -> Iterable[R]:
        """Each works on its share of the items, and all get every result, in order."""
        if self.size == 1:
            return work(items)
        with self.failing_together():
            own = list(work(self.share(items)))
        return chain.from_iterable(self.gather(own))

    def once(self, work: Callable[[], T]) -> T:
        """The main process does it, and all get the result."""
        with self.failing_together():
            value: Any = work() if self.is_main else None
        return self.gather(value)[0]

    def on_main(self, function: Callable[[T], R]) -> Callable[[T], R]:
        """For a function that may cost money, or differ from call to call."""
        return lambda argument: self.once(lambda: function(argument))

    def receive(self) -> Any:
        """For a process that cannot name the work of the main one's `once`."""
        return self.once(lambda: None)

    def wait(self) -> None:
        """For a process that has no part in the others' `failing_together`."""
        with self.failing_together():
            pass

    def add_up(self, tensor: Tensor) -> None:
        """In place."""
        if self.size > 1:
            with _noticing_loss():
                dist.all_reduce(tensor)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """A UserError in any is raised in all, so that none waits for another and the main one can show it."""
        message = None
        try:
            yield
        except UserError as error:
            if self.size == 1:
                raise
            message = str(error)
        for first in filter(None, self.gather(message)):
            raise UserError(first)

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        own = torch.frombuffer(bytearray(wire.encode(value)), dtype=torch.uint8)
        sizes = torch.zeros(self.size, dtype=torch.long)
        sizes[self.rank] = len(own)
        with _noticing_loss():
            dist.all_reduce(sizes, group=self.objects)
            messages = [own if rank == self.rank else own.new_empty(size) for rank, size in enumerate(sizes.tolist())]
            for rank, message in enumerate(messages):
                dist.broadcast(message, rank, group=self.objects)
        return [value if message is own else wire.decode(message.numpy().tobytes()) for message in messages]


ONE_PROCESS = ProcessGroup()


@contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise UserError(
            "Another process of this job has died or cannot be reached. To go on, run the command with --resume."
        ) from error
