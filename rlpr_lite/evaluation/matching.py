"""Find a response's answer, and grade it by rule.

The grade also serves as a training reward, so an answer that is in any doubt is wrong.
"""

import re
import unicodedata
from dataclasses import replace
from functools import lru_cache

from rlpr_lite.evaluation import maths
from rlpr_lite.evaluation.boxed import boxes
from rlpr_lite.evaluation.quantities import Quantity, read_quantity, rounded_places, stated_quantity
from rlpr_lite.evaluation.wording import doubts, key_words, mentions, states
from rlpr_lite.records import Problem

LONGEST_ANSWER = 1000  # characters; a longer one must be the reference itself

_MENTION = re.compile(r"between <answer> and </answer>|<answer>(?=(?:(?!</?answer>).)*</think>)", re.DOTALL)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_MATHS = re.compile(
    r"\\[a-zA-Z{]|[\^=<>≤≥√π∞]|\bsqrt\(|[\d)] ?[+*/] ?[\w(]"
    r"|\b[a-z] ?[-+*/] ?(?:\d|[a-z]\b|\()|\b\d+[a-z]\b[ )]*[-+]|^-[a-z]\b"
)
_LETTER = re.compile(
    r"(?P<lead>(?:[^.()]* )?(?:is|it's|option|choice|letter):? )?[(\[]?(?P<letter>[a-z])"
    r"(?:[)\]]?|(?:[)\].:]| -| is correct)\s*(?P<remark>.*))",
    re.IGNORECASE | re.DOTALL,
)
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE | re.DOTALL), replacement)
    for pattern, replacement in (
        (r"[−–]", "-"),
        (r"⁄", "/"),
        (r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}", r"\1"),
        (r"\\(?:left|right)\b|\\[,!]|(?<!\\)\\[()\[\]]|`|(?<!\w)\*\*(?=\S)|(?<=\S)\*\*(?![\w(])", ""),
        (r"(?<!\\)\$\$?([^$]*[^$\s\\])\$\$?(?!\d)", r"\1"),
        (r"\\([$% ])", r"\1"),
        (r"\{,\}", ","),
        (r"\^\{?\\circ\}?", "°"),
        (r"(?<=\d)(?=\\[dt]?frac\{\d+\}\{\d+\})", " "),
        (r"\\[dt]?frac\{(-?[\d.]+)\}\{([\d.]+)\}(?![\w\\^(])", r"\1/\2"),
        (r"[^\S\n]+", " "),
        (r"^\s*(?:(?:so|thus|therefore),? )?(?:the )?(?:final |correct )?answer(?: is\b:?|:)", ""),
        (r"^\s+|[\s.。]+$", ""),
    )
]


def without_mentions(response: str) -> str:
    """The response, with blanks for the answer tags that it only talks about, as in repeating our request."""
    return _MENTION.sub(lambda mention: " " * len(mention[0]), response)


def extract_answer(response: str) -> str | None:
    """The last <answer> tags, else the last \\boxed{}, else what follows </think>."""
    return marked_answer(response) or _after_thinking(response)


def marked_answer(response: str) -> str | None:
    _, opened, tagged = without_mentions(response).rpartition("</answer>")[0].rpartition("<answer>")
    if opened and (answer := tagged.partition("</answer>")[0].strip()):
        return answer
    if closed := _closed_boxes(response):
        start, end = closed[-1]
        if answer := response[start:end].strip():
            return answer
    return None


def _after_thinking(response: str) -> str | None:
    _, closed, rest = response.rpartition("</think>")
    return (re.sub("</?answer>", "", rest).strip() or None) if closed else None


def _closed_boxes(text: str) -> list[tuple[int, int]]:
    """Where the content of each closed \\boxed{} starts and ends."""
    return [(box.start, box.end) for box in boxes(text) if box.end is not None]


def _tidy(text: str) -> str:
    """The text without its typesetting, or a lead-in such as "The answer is"."""
    if len(text) > LONGEST_ANSWER:
        return " ".join(text.split())
    if len(closed := _closed_boxes(text)) == 1:
        start, end = closed[0]
        text = text[: text.rindex("\\boxed", 0, start)] + text[start:end] + text[end + 1 :]
    # Unicode normalisation alone would read 2² as 22, and 1½ as 11/2.
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text))
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


@lru_cache(maxsize=16384)
def canonical(answer: str) -> str:
    """A key shared by answers that say the same thing. It needs no reference, and does no algebra."""
    text = _tidy(answer)
    if len(text) > LONGEST_ANSWER:
        return text.casefold()
    if (items := _items(text)) is not None and text.startswith("["):
        return f"[{', '.join(map(canonical, items))}]"
    sentence_end = re.sub(r"^\D* (?:is|are|was|were|has|have) ", "", _result(text))
    if not doubts(text) and (quantity := read_quantity(sentence_end)):
        return str(quantity.value)
    if (truth := _truth(text)) is not None:
        return str(truth).lower()
    if _MATHS.search(text):
        return _squeezed(text)
    return " ".join(key_words(text)) or text


def matches(answer: str, problem: Problem) -> bool:
    """Whether the answer commits to one of the problem's accepted answers."""
    answer = _tidy(answer)
    references = [_tidy(reference) for reference in problem.answers]
    if not answer or len(answer) > LONGEST_ANSWER:
        return bool(answer) and answer.casefold() in map(str.casefold, references)
    if problem.choices and (right := {_chosen(reference, problem) for reference in references} - {None}):
        return _chosen(answer, problem) in right
    return any(_agrees(answer, reference, problem) for reference in references)


def _agrees(answer: str, reference: str, problem: Problem) -> bool:
    if answer.casefold() == reference.casefold():
        return True
    if not reference or len(reference) > LONGEST_ANSWER:
        return False
    if (items := _items(reference)) is not None and reference.startswith("["):
        return _same_list(answer, items)
    if (truth := _truth(reference)) is not None and reference.isalpha():
        return _truth(answer) == truth
    quantity = read_quantity(reference)
    if quantity and (quantity.has_known_unit or quantity.unit in problem.question.casefold()):
        return _same_number(answer, quantity, problem.question)
    if _MATHS.search(reference):
        return _same_maths(answer, reference, problem.question)
    if re.fullmatch(r"\(?[a-zA-Z]\)?", reference) and (lettered := _lettered(answer)):
        return lettered[0] == reference.strip("()").upper() and not _hedges_letter(lettered[1])
    wanted = key_words(reference)
    return (bool(wanted) and key_words(answer) == wanted) or states(answer, reference, problem)


def _items(text: str) -> list[str] | None:
    """The top-level items of a bracketed list."""
    if text[:1] + text[-1:] not in ("[]", "()"):
        return None
    items, depth = [""], 0
    for piece in re.findall(r'"[^"]*"|.', text[1:-1], re.DOTALL):
        depth += (piece in "[({") - (piece in "])}")
        if not 0 <= depth <= 8:
            return None
        if piece == "," and not depth:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip().strip("\"'") for item in items if item.strip()]


def _same_list(answer: str, wanted: list[str]) -> bool:
    answer = _result(answer)
    readings = (_items(answer), _items(f"[{re.sub(',? and ', ',', answer)}]"))
    return any(
        len(items) == len(wanted)
        and all(matches(item, Problem("", (right,))) for item, right in zip(items, wanted, strict=True))
        for items in readings
        if items is not None
    )


def _truth(text: str) -> bool | None:
    """Reads "Yes", "No, it is not" or "The claim is false"; never "no idea" or "not true"."""
    text = text.casefold()
    found = re.fullmatch(r"\W*(yes|no|true|false)(?:\W*|[,.!:;] (.*))", text, re.DOTALL)
    if found:
        word, rest = found[1], found[2] or ""
        excused = "" if _TRUTH[word] else "not no false never isn't doesn't don't can't cannot"
    elif found := re.fullmatch(r"(.* is) (true|false)", text):
        word, rest, excused = found[2], found[1], ""
    else:
        return None
    contradicted = any(_TRUTH.get(other, _TRUTH[word]) != _TRUTH[word] for other in key_words(rest))
    return None if contradicted or doubts(rest, excused) else _TRUTH[word]


def _result(text: str) -> str:
    """The right-hand side of one equation or chain: 13 in "6 + 7 = 13", but not in "x = 12, x = 13"."""
    sides = re.split(r"(?<![<>!])[=≈]|\\approx", text)
    several = any(re.search(r"[;\n]|[,.]\D|\band\b", side) for side in sides[1:-1])
    return text if several or doubts(text) else sides[-1].strip()


def _squeezed(text: str) -> str:
    return re.sub(r"[\s{}]", "", text)


def _unworked(answer: str, question: str) -> bool:
    """Repeating the question's expression is not solving it, though it has the right value."""
    return bool(_MATHS.search(answer)) and _squeezed(answer) in _squeezed(_tidy(question))


def _same_number(answer: str, reference: Quantity, question: str) -> bool:
    result = _result(answer)
    if doubts(answer) or _unworked(result, question):
        return False
    if stated := stated_quantity(result, question):
        return stated.equals(reference)
    if not re.search(r"\\[a-z]|[\^√π]|sqrt|\bpi\b", result):  # plain arithmetic, like 6 + 7, is unfinished
        return False
    places = rounded_places(reference.value)
    exact = f"{float(reference.value):.{places}f}" if places else str(reference.value)
    return _same_maths(result, exact, question, places or 12)


def _same_maths(answer: str, reference: str, question: str, places: int = 6) -> bool:
    if _squeezed(answer) == _squeezed(reference):
        return True
    answer = answer if "=" in reference else _result(answer)
    if doubts(answer, reference) or _unworked(answer, question) or answer.count("=") > reference.count("="):
        return False
    return maths.equivalent(_latex(reference), _latex(answer), places)


def _latex(text: str) -> str:
    text = text.rpartition(" is ")[2].replace("$", "").replace("\n", ", ").replace("**", "^")
    text = re.sub(r"(?:√|(?<!\\)sqrt)(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", text)
    return re.sub(r"π|(?<![\\a-z])pi\b", r"\\pi ", text)


def _chosen(answer: str, problem: Problem) -> str | None:
    """The letter of the one option that the answer picks, by its letter, its text or both."""
    options = {chr(ord("A") + index): _tidy(text) for index, text in enumerate(problem.choices)}
    if answer.upper() in options:
        return answer.upper()
    for letter, text in options.items():
        if answer in (text, f"{letter} {text}", f"{text} ({letter})"):
            return letter

    def named_by(said: str) -> list[str]:
        return [key for key, text in options.items() if _agrees(said, text, replace(problem, answers=(text,)))]

    letter, remark = _lettered(answer) or ("", "")
    if letter not in options:
        named = named_by(answer)
        return named[0] if len(named) == 1 and not re.search(r"\([A-Z]\)", answer) else None
    others = (text for key, text in options.items() if key != letter)
    mixed = _hedges_letter(remark) or any(mentions(remark, text) for text in others)
    return letter if not mixed or letter in named_by(remark) else None


def _lettered(answer: str) -> tuple[str, str] | None:
    """The letter in "B", "(b) Venus" or "It is B", and what is said beside it."""
    found = _LETTER.fullmatch(answer)
    return found and (found["letter"].upper(), f"{found['lead'] or ''}{found['remark'] or ''}")


def _hedges_letter(remark: str) -> bool:
    """Whether it is in doubt, or holds another option's letter and not just the article "A"."""
    return doubts(remark) or bool(re.search(r"\b[B-HJ]\b|\bA\b(?! (?!and|is)\w)|\b[a-j](?:[).]|$)", remark))
