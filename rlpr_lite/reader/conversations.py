"""Lists of messages → a system prompt, a question and a reply."""

from typing import Any, TypeGuard

from rlpr_lite.reader.cells import as_text, is_empty
from rlpr_lite.reader.table import RowError, SkipRow

ROLES = {"system": "System", "developer": "System", "user": "User", "human": "User"}
ROLES |= {"assistant": "Assistant", "gpt": "Assistant", "model": "Assistant"}

Messages = list[dict[str, Any]]


def is_objects(value: Any) -> TypeGuard[list[dict[str, Any]]]:
    if not isinstance(value, list):
        return False
    for item in value:  # twice as fast as all(), and asked several times of each row
        if not isinstance(item, dict):
            return False
    return bool(value)


def is_conversation(value: Any) -> TypeGuard[Messages]:
    return is_objects(value) and ("role" in value[0] or "from" in value[0])


def is_history(value: Any) -> bool:
    """Earlier turns: messages, or pairs of a question and its reply."""
    return is_conversation(value) or (
        isinstance(value, list) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in value)
    )


def history_messages(history: Any) -> Messages:
    if is_empty(history):
        return []
    if not is_history(history):
        raise RowError('the history is not a list of turns. Write it like [["question", "reply"]].')
    if is_conversation(history):
        return history
    roles = ("user", "assistant")
    return [{"role": role, "content": text} for pair in history for role, text in zip(roles, pair, strict=True)]


def split_conversation(messages: Messages) -> tuple[str, str, str]:
    """System prompt, question and closing reply. Earlier turns become a transcript in the question."""
    systems, turns = [], []
    for role, text in map(_turn, messages):
        if role == "System":
            systems.append(text)
        else:
            turns.append((role, text))
    reply = turns.pop()[1] if turns and turns[-1][0] == "Assistant" else ""
    question = turns[0][1] if len(turns) == 1 else "\n\n".join(f"{role}: {text}" for role, text in turns)
    return "\n\n".join(systems), question, reply


def last_text(messages: Messages) -> str:
    return [_turn(message) for message in messages][-1][1]


def separate_thinking(value: Any) -> str:
    """What a chat API keeps beside the closing reply's text."""
    last = value[-1] if is_objects(value) else {}
    return as_text(last.get("reasoning_content") or last.get("thinking"))


def _turn(message: dict[str, Any]) -> tuple[str, str]:
    role = ROLES.get(str(message["role"] if "role" in message else message.get("from")).lower())
    content = message["content"] if "content" in message else message.get("value")
    if not isinstance(content, str) and is_objects(content):  # OpenAI's list of parts
        if any(part.get("type") != "text" for part in content):
            raise SkipRow("a message that is not text")
        content = "\n".join(as_text(part.get("text")) for part in content)
    if not role:
        raise SkipRow("a message that is not from system, user or assistant")
    return role, as_text(content)
