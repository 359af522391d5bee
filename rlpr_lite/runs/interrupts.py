"""Ctrl-C and SIGTERM stop a run at once, except while its weights and its state disagree."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    def __init__(self) -> None:
        self.held = False
        self._pending = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._earlier = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def hold(self) -> None:
        self.held = True

    def release(self) -> None:
        self.held = False
        if self._pending:
            raise KeyboardInterrupt

    def _handle(self, _number: int, _frame: FrameType | None) -> None:
        if not self.held or self._pending:  # a second signal does not wait
            raise KeyboardInterrupt
        self._pending = True
