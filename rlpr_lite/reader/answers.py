"""An answer cell → its items, and whether any one of them is right or all are needed."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.cells import as_list, as_text
from rlpr_lite.reader.conversations import is_objects, last_text
from rlpr_lite.reader.table import RowError, Shown, listing

ITEMS_COMPARED = 20
LEAST_ALIASED_LISTS = 3


def answer_items(value: Any, is_set: bool, has_choices: bool, list_answers: str | None) -> tuple[list[str], bool]:
    """The texts, and whether they are a list that may be the parts of one answer."""
    if type(value) is str and not (is_set or list_answers):
        return [as_text(value)], False
    if isinstance(value, Shown):
        return list(value.spellings[: 1 if has_choices else None]), False
    if isinstance(value, dict) and "text" in value:  # SQuAD on the hub
        value, is_set = value["text"], True
    elif is_objects(value) and all("text" in span for span in value):  # SQuAD's own files
        value, is_set = [span["text"] for span in value], True
    if is_set or not isinstance(value, str):
        value = as_list(value)
    else:
        with suppress(RowError):  # an answer may well begin like a list
            value = listed if _is_texts(listed := as_list(value)) else value
    if is_objects(value):
        value = last_text(value)
    if not isinstance(value, list | tuple) or not (is_set or has_choices or _is_texts(value)):
        return [as_text(value)], False
    return [text for text in map(as_text, value) if text], list_answers == "all" or not is_set


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def as_one_answer(parts: Sequence[str]) -> str:
    return ("; " if ", " in "\n".join(parts) else ", ").join(parts)


def check_alternatives(name: str, lists: Mapping[str, Sequence[str]]) -> None:
    """Stop, unless the table shows that its lists, given by place, are of alternatives."""
    several = {place: items for place, items in lists.items() if len({item.casefold() for item in items}) > 1}
    if not several:
        return
    # Lists of parts are seldom of one item, and seldom say a thing twice.
    aliased = sum(map(_has_aliases, {tuple(items) for items in several.values()}))
    if 2 * len(several) > len(lists) or aliased < max(LEAST_ALIASED_LISTS, len({*map(tuple, several.values())}) / 5):
        raise unclear_list(name, *next(iter(several.items())))


def unclear_list(name: str, place: str, items: Sequence[str]) -> UserError:
    return UserError(
        f"{name}, {place}: the answer lists {listing(items, 4)}. "
        "Add --list-answers any if each is right alone, or --list-answers all if they make one answer."
    )


def _has_aliases(items: Sequence[str]) -> bool:
    """Whether an item's words are all in another, as with "the uvea" and "uvea"."""
    words = [set(re.findall(r"\w+", item.casefold())) for item in dict.fromkeys(items[:ITEMS_COMPARED])]
    return any(first <= second or second <= first for first, second in combinations(filter(None, words), 2))
