"""Standard error: messages and progress."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rlpr_lite.cli.text import plain

_SECONDS_BETWEEN_LINES = 30


def speaks() -> bool:
    """Of the processes that a launcher starts, one speaks for all."""
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"


errors = Console(stderr=True, highlight=False, quiet=not speaks())


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        errors.print(plain(record.getMessage()), style=style, soft_wrap=True)


class Counter:
    """A bar while something is counted on a terminal; elsewhere, a line now and then."""

    def __init__(self) -> None:
        columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        self.bar = Progress(
            *columns,
            console=errors,
            transient=True,
            speed_estimate_period=600,
            disable=not errors.is_terminal,
        )
        self._said_at = time.monotonic()

    def __call__(self, label: str, done: int, total: int) -> None:
        task = self.bar.task_ids[0] if self.bar.task_ids else self.bar.add_task(label, total=total)
        self.bar.update(task, completed=done)
        if done == total:
            self.bar.remove_task(task)
        elif not errors.is_terminal and time.monotonic() - self._said_at > _SECONDS_BETWEEN_LINES:
            errors.print(f"{label}: {done} of {total}")
            self._said_at = time.monotonic()


@contextmanager
def counting() -> Iterator[Callable[[str, int, int], None]]:
    counter = Counter()
    with counter.bar:
        yield counter
