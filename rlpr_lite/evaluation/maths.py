"""Equivalence of mathematical expressions, by math-verify in a process of its own.

SymPy can run for ever on an answer such as 9^9^9^9. math-verify's own time limit is a signal, which
works on the main thread only and cannot interrupt long arithmetic. A process can always be ended.
"""

import atexit
import faulthandler
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from typing import Any

from rlpr_lite.errors import UserError

SECONDS = 5.0
_lock = threading.Lock()
_workers: dict[int, Any] = {}  # by process id: a forked child must not share its parent's pipes
_FORMULA = re.compile(
    r"\\[a-zA-Z{]|[\^=<>≤≥√π∞]|\bsqrt\(|[\d)] ?[+*] ?[\w(]|\) ?/|\d ?/ ?[a-z(]"
    r"|\b[a-z] ?[-+*/] ?(?:\d|[a-z]\b|\()|\b\d+[a-z]\b[ )]*[-+]|^-[a-z]\b|^-?\d+[a-z]$"
)


def has_prose(text: str) -> bool:
    """Whether it holds a word, which SymPy would take for a product of letters in any order."""
    return bool(
        re.search(r"[^\W\d_]{3}", re.sub(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log|exp", " ", text))
    )


def is_formula(text: str) -> bool:
    return bool(_FORMULA.search(text)) and not has_prose(text)


@lru_cache(maxsize=4096)
def equivalent(reference: str, answer: str, places: int = 6) -> bool:
    """Whether two expressions are equal, decimals to `places` places. False if that takes too long."""
    with _lock:
        reply = ""
        try:
            worker = _workers.get(os.getpid()) or _start()
            with suppress(BrokenPipeError):
                print(json.dumps([_latex(reference), _latex(answer), places, SECONDS]), file=worker.stdin, flush=True)
                reply = worker.stdout.readline()
        finally:
            if not reply:  # also on Ctrl-C, lest a late reply be taken for the next question's
                _stop()
    return reply.strip() == "True"


def _latex(text: str) -> str:
    text = text.replace("$", "").replace("\n", ", ").replace("**", "^")
    text = re.sub(r"(?:√|(?<!\\)sqrt)(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", text)
    return re.sub(r"π|(?<![\\a-z])pi\b", r"\\pi ", text)


def _start() -> Any:
    worker: Any = subprocess.Popen(
        [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,  # Ctrl-C is for the parent to handle
    )
    _workers[os.getpid()] = worker
    if not worker.stdout.readline():
        raise UserError("math-verify did not start. Mend it with `pip install --force-reinstall math-verify`.")
    return worker


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.kill()
        worker.communicate()


def _far_apart(reference: Any, answer: Any) -> bool:
    """Whether two numbers differ for their size. math-verify takes all tiny ones for equal."""
    from sympy import Float

    if reference == 0 or not all(getattr(each, "is_number", False) and each.is_finite for each in (reference, answer)):
        return False
    tolerance = 1e-2 if reference.has(Float) or answer.has(Float) else 1e-30
    return bool(abs(reference.evalf(40) - answer.evalf(40)) > tolerance * abs(reference.evalf(40)))


def serve() -> None:
    """The worker: a reply for each line of input, until the parent goes."""
    from math_verify import LatexExtractionConfig, parse, verify

    replies, sys.stdout = sys.stdout, sys.stderr  # a library's stray print must not pass for a reply
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        *texts, places, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # a watchdog that needs no interpreter lock
        reference, answer = (parse(f"${text}$", [LatexExtractionConfig()], parsing_timeout=None) for text in texts)
        equal = verify(reference, answer, float_rounding=places, timeout_seconds=None)
        equal = equal and not _far_apart(reference[0], answer[0])
        faulthandler.cancel_dump_traceback_later()
        print(equal, file=replies, flush=True)
