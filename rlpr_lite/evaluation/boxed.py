"""LaTeX's \\boxed{…}, \\fbox{…} and \\boxed 2, in references and in responses."""

import re
from typing import NamedTuple

_BRACES = re.compile(
    r"\\(?:boxed|fbox)(?:(?P<box>\s*\{)| *(?P<bare>-?\d+(?:[.,/]\d+)*|(?<= )[A-Za-z])(?=[.,]?(?:[\s$]|$)))|\\.|[{}]"
)


class Box(NamedTuple):
    """Where a box's content lies."""

    start: int
    end: int | None  # None if it is never closed
    nested: bool  # inside another box


def boxes(text: str) -> list[Box]:
    """In the order in which they open. Braces nest, and an escaped one is text."""
    found: list[Box] = []
    opened: list[int | None] = []  # for each open brace, the box that it opens
    depth = 0
    for brace in _BRACES.finditer(text):
        if brace["bare"]:
            found.append(Box(*brace.span("bare"), depth > 0))
        elif brace["box"]:
            opened.append(len(found))
            found.append(Box(brace.end(), None, depth > 0))
            depth += 1
        elif brace[0] == "{":
            opened.append(None)
        elif brace[0] == "}" and opened and (index := opened.pop()) is not None:
            found[index] = found[index]._replace(end=brace.start())
            depth -= 1
    return found
