"""Find a response's answer, and grade it by rule.

The grade also serves as a training reward, so a difference is forgiven only where it is known not to matter.
"""

import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from rlpr_lite.evaluation import maths
from rlpr_lite.evaluation.boxed import boxes
from rlpr_lite.evaluation.quantities import Quantity, in_iso, read_quantity, rounded_places, stated_quantity
from rlpr_lite.evaluation.wording import claim, doubts, key_words, mentions, states
from rlpr_lite.records import Problem

LONGEST_ANSWER = 1000  # characters; a longer one must be the reference itself

_MENTION = re.compile(r"between <answer> and </answer>|<answer>(?=(?:(?!</?answer>).)*</think>)", re.DOTALL)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_LETTER = re.compile(
    r"(?P<lead>(?:[^.()]* )?(?:is|it's|option|choice|letter):? |[^.()]{3,}: ?|[^.()]+是)?[(\[]?(?P<letter>[a-z])"
    r"(?:[)\]]?|(?:[)\].:,]| [-(]| is (?:the )?(?:correct|answer))\s*(?P<remark>.*))",
    re.IGNORECASE,
)
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE | re.DOTALL), replacement)
    for pattern, replacement in (
        (r"[−–]", "-"),
        (r"⁄", "/"),
        (r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}", r"\1"),
        (r"\\(?:left|right)\b|\\[,!]|(?<!\\)\\[()\[\]]|`|(?<!\w)\*\*(?=\S)|(?<=\S)\*\*(?![\w(])", ""),
        (r"(?<!\\)\$\$?([^$]*[^$\s\\])\$\$?(?!\d)", r"\1"),
        (r"(?<!\\)\\([$% ])", r"\1"),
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
    """What is tagged or boxed. Inside the thinking, that counts only if nothing follows."""
    if _after_thinking(response):
        response = response.rpartition("</think>")[2]
    _, opened, tagged = without_mentions(response).rpartition("</answer>")[0].rpartition("<answer>")
    return (opened and tagged.partition("</answer>")[0].strip()) or "".join(_boxed(response)[-1:]) or None


def _after_thinking(response: str) -> str | None:
    _, closed, rest = response.rpartition("</think>")
    return (re.sub("</?answer>", "", rest).strip() or None) if closed else None


def _boxed(text: str) -> list[str]:
    """The contents of the last two closed boxes."""
    return [text[box.start : box.end].strip() for box in [box for box in boxes(text) if box.end is not None][-2:]]


@lru_cache(maxsize=4096)
def _tidy(text: str) -> str:
    """The text without its typesetting or a lead-in such as "The answer is", and with one form for dates and JSON."""
    if len(text) > LONGEST_ANSWER:
        return " ".join(text.split())
    if len(boxed := _boxed(text)) == 1:
        text = boxed[0]
    # Unicode normalisation alone would read 2² as 22, and 1½ as 11/2.
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text))
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
    return in_iso(text)


@lru_cache(maxsize=16384)
def canonical(answer: str) -> str:
    """A key shared by answers that say the same thing. It needs no reference, and does no algebra."""
    text = _tidy(answer)
    if len(text) > LONGEST_ANSWER:
        return text.casefold()
    if (items := _items(text)) and (len(items) > 1 or text[0] == "["):
        return text[0] + ", ".join(map(canonical, items)) + text[-1]
    if not doubts(text) and (
        quantity := read_quantity(re.sub(r"^\D* (?:is|are|was|were|has|have) ", "", _result(text)))
    ):
        return str(quantity.value)
    if (truth := _truth(text)) is not None:
        return str(truth).lower()
    return _squeezed(text) if maths.is_formula(text) else " ".join(key_words(items[0] if items else text)) or text


def matches(answer: str, problem: Problem) -> bool:
    """Whether the answer commits to one of the problem's accepted answers."""
    answer = _tidy(answer)
    references = [_tidy(reference) for reference in problem.answers]
    if not answer or len(answer) > LONGEST_ANSWER:
        return bool(answer) and answer.casefold() in map(str.casefold, references)
    options = _options(problem, references)
    if options and (right := {_chosen(reference, options, problem) for reference in references} - {None}):
        return _chosen(answer, options, problem) in right
    return any(_agrees(answer, reference, problem) for reference in references)


def _agrees(answer: str, reference: str, problem: Problem) -> bool:
    """By the one rule that the reference's form calls for."""
    if answer == reference or not 0 < len(reference) <= LONGEST_ANSWER or reference.startswith('{"'):
        return answer == reference
    if re.fullmatch(r"\(?[a-zA-Z]\)?", reference) and (lettered := _lettered(answer)):
        return lettered[0] == reference.strip("()").upper() and not _hedges_letter(lettered[1])
    if (items := _items(reference)) is not None and (len(items) > 1 or reference[0] == "["):
        return _same_list(_result(answer).rpartition(" is ")[2], items, reference[0] + reference[-1])
    if reference.casefold() in _TRUTH:
        return _truth(answer) == _truth(reference)
    if quantity := read_quantity(reference):
        return _same_number(answer, quantity, problem.question)
    if maths.is_formula(reference):
        return _same_maths(answer, reference, problem.question)
    return key_words(answer) == key_words(reference) != [] or states(answer, reference, problem)


def _items(text: str) -> list[str] | None:
    """The top-level items of a list or an interval."""
    if not re.fullmatch(r"[\[(].*[\])]", text, re.DOTALL):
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


def _same_list(answer: str, wanted: list[str], brackets: str) -> bool:
    """The same items in order, within the same brackets or none: (1, 4) is not [1, 4]."""
    items = _items(answer) if answer[:1] + answer[-1:] == brackets else _items(f"[{re.sub(',? and ', ',', answer)}]")
    if items is None or len(items) != len(wanted):
        return False
    return all(matches(item, Problem("", (right,))) for item, right in zip(items, wanted, strict=True))


def _truth(text: str) -> bool | None:
    """Reads "Yes", "No, it is not" or "The claim is false"; never "no idea" or "not true"."""
    found = re.fullmatch(r"\W*(?P<lead>.*(?: is|:) )??(yes|no|true|false)(?:\W*|[,.!:;] (.*))", claim(text).casefold())
    if not found:
        return None
    truth, rest = _TRUTH[found[2]], found[3] or ""
    contradicted = any(_TRUTH.get(word, truth) != truth for word in key_words(rest))
    rest = rest if truth else re.sub(r"\b(?:not?|never|false|cannot|\w+n['’]t)\b", "", rest)
    return None if contradicted or doubts(f"{found['lead'] or ''} {rest}") else truth


def _result(text: str, question: str = "") -> str:
    """The right-hand side of one equation or chain: 13 in "6 + 7 = 13", but not in "x = 12, x = 13"."""
    sides = re.split(r"(?<![<>!])[=≈]|\\approx", text)
    several = any(re.search(r"[;\n]|[,.]\D|\band\b", side) for side in sides[1:-1])
    return text if several or doubts(text, question) else sides[-1].strip()


def _squeezed(text: str) -> str:
    return re.sub(r"\s|(?<=[\^_])\{(\d+|\w)\}", r"\1", text)


def _unworked(answer: str, question: str) -> bool:
    """Repeating the question's expression is not solving it, though it has the right value."""
    return bool(re.search(r"[\\^√/]|\w ?[-+*]", answer)) and _squeezed(answer) in _squeezed(_tidy(question))


def _same_number(answer: str, reference: Quantity, question: str) -> bool:
    conclusion = re.split(" (?:because|since) ", answer)[0]
    result = _result(conclusion if re.search(r"\d", conclusion) and claim(answer) else answer, question)
    if doubts(result, question) or _unworked(result, question):
        return False
    if stated := (reference.unit and read_quantity(result)) or stated_quantity(result, question):
        return stated.answers(reference, question)
    if not re.search(r"\\[a-z]|[\^√π]|sqrt|\bpi\b", result):  # plain arithmetic, like 6 + 7, is unfinished
        return False
    places = rounded_places(reference.value)
    exact = f"{float(reference.value):.{places}f}" if places else str(reference.value)
    return _same_maths(result, exact, question, places or 12)


def _same_maths(answer: str, reference: str, question: str, places: int = 6) -> bool:
    if doubts(answer) and not doubts(reference):
        return False
    answer = (answer if "=" in reference else _result(answer)).rpartition(" is ")[2]
    if _squeezed(answer) == _squeezed(reference):
        return True
    if _unworked(answer, question) or answer.count("=") > reference.count("=") or maths.has_prose(answer):
        return False
    return maths.equivalent(reference, answer, places)


def _options(problem: Problem, references: list[str]) -> dict[str, str]:
    """The choices by letter: the problem's own, or those that its question lists if the reference is a letter."""
    if not problem.choices and any(re.fullmatch(r"\(?[a-zA-Z]\)?", reference) for reference in references):
        listed = re.findall(r"(?m)^ *\(?([A-Ja-j])[.)] +(.+)", problem.question)
        return {letter.upper(): _tidy(text) for letter, text in listed}
    return {chr(ord("A") + index): _tidy(text) for index, text in enumerate(problem.choices)}


def _chosen(answer: str, options: dict[str, str], problem: Problem) -> str | None:
    """The letter of the one option that the answer picks, by its letter, its text or both."""
    if answer.upper() in options:
        return answer.upper()
    for letter, text in options.items():
        if answer in (text, f"{letter} {text}", f"{text} ({letter})", f"{letter}. {text}", f"{letter}) {text}"):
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
    found = _LETTER.fullmatch(claim(answer))
    return found and (found["letter"].upper(), f"{found['lead'] or ''}{found['remark'] or ''}")


def _hedges_letter(remark: str) -> bool:
    """Whether it is in doubt, or holds another option's letter and not just the article "A"."""
    return doubts(remark) or bool(re.search(r"\b[B-HJ]\b|\bA\b(?! (?!and|is)\w)|\b[a-j](?:[).]|$)", remark))
