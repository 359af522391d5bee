"""A worked solution → its final answer, and the reasoning that leads there."""

import re

from rlpr_lite.evaluation.boxed import Box, boxes
from rlpr_lite.reader.table import MAX_ANSWER_CHARACTERS, RowError, SkipRow

GSM8K_ENDING = re.compile(r"####(?<!\S####)(?!#)(.*)")
CALCULATOR_NOTE = re.compile(r"<<[^<>=\n]*+=[^<>\n]*+>>")
BOX_OPENING = re.compile(r"\\(?:boxed|fbox)\s*(\{?)$")
ANNOUNCEMENT = re.compile(
    r"(?:^|(?<=[.!?\n]))[\s*#]{0,9}(?:(?:so|thus|therefore),? )?(?:the )?(?:final |correct )?answer(?: is:?|:)(.*)\s*$",
    re.IGNORECASE,
)
TYPESETTING = " \n.$*()[]\\"
ANNOUNCEMENT_LENGTH = 200


def solved(solution: str) -> tuple[str, str]:
    """What is between answer tags, after #### on the last line, or boxed, or else all of it; and the reasoning."""
    thinking, before, answer = (
        _untagged(solution) if "think>" in solution or "answer>" in solution else ("", "", solution)
    )
    if "####" in answer:
        steps, answer = _at_ending(answer)
        before = before or steps
    if "box" in answer and (outer := _outer_boxes(answer)):
        if outer[-1].end is None:
            raise SkipRow("an unclosed \\boxed")
        before = before or answer
        answer, *others = {answer[box.start : box.end].strip() for box in outer}
        if others:
            raise SkipRow("several different \\boxed answers")
    if len(answer) > MAX_ANSWER_CHARACTERS:
        raise RowError(f"the answer is over {MAX_ANSWER_CHARACTERS:,} characters long. Keep only its result.")
    return answer, (reasoning := thinking or before) and _unmarked(reasoning, answer)


def reasoning_in(solution: str, answer: str) -> str:
    """For a solution that has a column of its own. The answer is known, so a faulty marker costs no row."""
    thinking, rest = _split_thinking(solution.removeprefix("<think>"))
    text = thinking or rest.partition("<answer>")[0]
    return _unmarked(_at_ending(text)[0] or CALCULATOR_NOTE.sub("", text).removeprefix("####"), answer)


def _split_thinking(reply: str) -> tuple[str, str]:
    thinking, _, rest = reply.rpartition("</think>")
    return thinking.replace("<think>", "").strip(), rest.strip()


def _untagged(reply: str) -> tuple[str, str, str]:
    """The thinking, the text before the answer tags, and the answer."""
    thinking, rest = _split_thinking(reply)
    before, *opened = rest.split("<answer>")
    tagged = {part.partition("</answer>")[0].strip() for part in opened if "</answer>" in part}
    if len(tagged) > 1:
        raise SkipRow("several different <answer> tags")
    if tagged:
        return thinking, before.replace("<think>", ""), tagged.pop()
    if rest.startswith("<think>") or (opened and (thinking or not before)):
        raise SkipRow("an unclosed <think> or <answer>")
    return thinking, "", rest


def _at_ending(solution: str) -> tuple[str, str]:
    """The steps and the result, on either side of GSM8K's marker."""
    last_line = solution.rfind("\n") + 1
    if ending := GSM8K_ENDING.search(solution, last_line):
        steps = solution[: ending.start()]
        return CALCULATOR_NOTE.sub("", steps), ending[1].strip()
    return "", solution


def _outer_boxes(text: str) -> list[Box]:
    return [box for box in boxes(text) if not box.nested]


def _unmarked(reasoning: str, answer: str) -> str:
    """Without boxes, or a last sentence that only announces the answer. The answer alone is no reasoning."""
    if "box" in reasoning:
        reasoning = _unboxed(reasoning)
    result = answer.strip(TYPESETTING)
    if "answer" in reasoning or "Answer" in reasoning:
        said = ANNOUNCEMENT.search(reasoning, max(0, len(reasoning) - ANNOUNCEMENT_LENGTH))
        reasoning = reasoning[: said.start()] if said and said[1].strip(TYPESETTING) == result else reasoning
    return "" if reasoning.strip(TYPESETTING) == result else reasoning.strip()


def _unboxed(text: str) -> str:
    pieces, done = [], 0
    for box in _outer_boxes(text):
        opening = BOX_OPENING.search(text, text.rfind("\\", done, box.start), box.start)
        if opening and box.end is not None:
            pieces += [text[done : opening.start()], text[box.start : box.end]]
            done = box.end + len(opening[1])
    return "".join([*pieces, text[done:]])
