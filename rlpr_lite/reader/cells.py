"""One cell's value → text, answers or a conversation."""

import datetime
import json
import re
from typing import Any, TypeGuard

from rlpr_lite.evaluation.boxed import boxes
from rlpr_lite.reader.table import MAX_ANSWER_CHARACTERS, RowError, TypedNumber, listing

SURROGATE = re.compile(r"[\ud800-\udfff]")
GSM8K_ENDING = re.compile(r"(?<!\S)####(?!#)(.*)")
ROLES = {"system": "System", "developer": "System", "user": "User", "human": "User"}
ROLES |= {"assistant": "Assistant", "gpt": "Assistant", "model": "Assistant"}


class SkipRow(Exception):
    """A row that is well formed but of no use. The message ends "a row with …"."""


def as_text(value: Any) -> str:
    """The value as the user typed it, or "" where it is missing."""
    if isinstance(value, str):
        if not value.isascii() and SURROGATE.search(value):
            raise RowError("the text holds half of a Unicode character, such as a cut emoji. Remove it.")
        return value.strip()
    if hasattr(value, "tolist"):  # numpy
        return as_text(value.tolist())
    if value is None or value != value:  # NaN is how pandas writes a missing value
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        items = (json.dumps(item, ensure_ascii=False) if isinstance(item, str) else item for item in value)
        return f"[{', '.join(as_text(item) or 'null' for item in items)}]"
    if isinstance(value, dict):
        raise RowError(
            f"expected text, found an object with {listing(value)}. "
            "Name a field with --question-column or --answer-column, as COLUMN.FIELD."
        )
    if isinstance(value, bytes):
        raise RowError("expected text, found bytes. Store the column as text.")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")  # Excel has no date without a time
    return str(value)


def as_list(value: Any) -> Any:
    """A list, where `value` is one in disguise: a numpy array, or JSON in a spreadsheet's cell."""
    if isinstance(value, str) and re.match(r"""\[\s*["'{]""", value):
        try:
            return json.loads(value, parse_float=TypedNumber)
        except (ValueError, RecursionError):
            raise RowError(f'{listing([value])} is not a JSON list. Write it as JSON, with " quotes.') from None
    return value.tolist() if hasattr(value, "tolist") else value


def ordinary(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: ordinary(item) for key, item in value.items()}
    if isinstance(value, list):
        return [ordinary(item) for item in value]
    return float(value) if isinstance(value, TypedNumber) else value


def accepted_answers(value: Any, lists_are_sets: bool) -> list[str]:
    if isinstance(value, dict) and "text" in value:  # SQuAD
        value = value["text"]
    if lists_are_sets or not isinstance(value, str):
        value = as_list(value)
    if is_conversation(value):
        value = _turns(value)[-1][1]
    is_set = isinstance(value, list | tuple) and (lists_are_sets or all(isinstance(v, str) for v in value))
    return [text for text in map(as_text, value if is_set else [value]) if text]


def final_answer(solution: str) -> str:
    """What follows #### on the last line, or what is boxed, or else all of it."""
    if ending := GSM8K_ENDING.search(solution, solution.rfind("\n") + 1):
        solution = ending[1].strip()
    if "box" in solution and (outer := [box for box in boxes(solution) if not box.nested]):
        if outer[-1].end is None:
            raise SkipRow("an unclosed \\boxed")
        solution, *others = {solution[box.start : box.end].strip() for box in outer}
        if others:
            raise SkipRow("several different \\boxed answers")
    if len(solution) > MAX_ANSWER_CHARACTERS:
        raise RowError(f"the answer is over {MAX_ANSWER_CHARACTERS:,} characters long. Keep only its result.")
    return solution


def is_conversation(value: Any) -> TypeGuard[list[dict[str, Any]]]:
    return isinstance(value, list) and bool(value) and all(isinstance(turn, dict) for turn in value)


def split_conversation(messages: list[dict[str, Any]]) -> tuple[str, str, str]:
    """System prompt, question and closing reply. Earlier turns become a transcript in the question."""
    turns = _turns(messages)
    system = "\n\n".join(text for role, text in turns if role == "System")
    turns = [(role, text) for role, text in turns if role != "System"]
    reply = turns.pop()[1] if turns and turns[-1][0] == "Assistant" else ""
    question = turns[0][1] if len(turns) == 1 else "\n\n".join(f"{role}: {text}" for role, text in turns)
    return system, question, reply


def _turns(messages: list[dict[str, Any]]) -> list[tuple[str, str]]:
    turns = []
    for message in messages:
        role = ROLES.get(str(message.get("role", message.get("from"))).lower())
        content = message.get("content", message.get("value"))
        if is_conversation(content):  # OpenAI's list of parts
            if any(part.get("type") != "text" for part in content):
                raise SkipRow("a message that is not text")
            content = "\n".join(as_text(part.get("text")) for part in content)
        if not role:
            raise SkipRow("a message that is not from system, user or assistant")
        turns.append((role, as_text(content)))
    return turns
