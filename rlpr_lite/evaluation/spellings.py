"""The plain ways of writing an answer, over which its probability is summed."""

import re

from rlpr_lite.evaluation.wording import UNSPACED
from rlpr_lite.records import Problem

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def spellings(answer: str, problem: Problem) -> list[str]:
    """The answer itself comes first. A final full stop is no part of it."""
    answer = re.sub(r"(?<=\w)\.$", "", answer)
    found = [answer]
    if re.match(r"[^\W\d_][a-z]+(?:[ ,']|$)", answer) and len(answer) > 2:  # not Co, mW or card_arrival
        found.append(answer[0].swapcase() + answer[1:])
    if answer.lower() in _NUMBERS:
        found.append(str(_NUMBERS.index(answer.lower())))
    if re.fullmatch(r"[1-9][0-9]{3,20}", answer):
        found.append(f"{int(answer):,}")
    if re.fullmatch(r"[\d,.]+", answer) and (currency := re.search("[$€£]", problem.question)):
        found.append(currency[0] + answer)
    return list(dict.fromkeys(found))


def count_words(answer: str) -> int:
    return max(len(_WORD.findall(answer)), 1)
