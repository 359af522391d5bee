"""Find a response's answer, and grade it by rule.

The grade also serves as a training reward, so a difference is forgiven only where it is known not to matter.
"""

import json
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from rlpr_lite.evaluation import maths
from rlpr_lite.evaluation.boxed import boxes
from rlpr_lite.evaluation.quantities import MOMENT, in_iso, read_quantity, rounded_places, stated_quantity
from rlpr_lite.evaluation.wording import claim, doubts, key_words, mentions, states
from rlpr_lite.records import Problem

LONGEST_ANSWER = 1000  # characters; a longer one must be the reference itself

_MENTION = re.compile(r"between <answer> and </answer>|<answer>(?=(?:(?!</?answer>).)*</think>)", re.DOTALL)
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_PICK = re.compile(
    r"(?P<lead>(?:[^.()]* )?(?:is|it's|option|choice|letter):? |[^.()]{3,}: ?|[^.()]+是)??"
    r"""[(\["']?(?P<pick>yes|no|true|false|[a-z])"""
    r"""(?:[)\]"'!]?|(?:[)\]:,]|\.(?!\d)| [-(]| is (?:the )?(?:correct|answer))\s*(?P<remark>.*))""",
    re.IGNORECASE,
)
_OPTION_LETTER = re.compile(r"\b[B-HJ]\b|\bA\b(?! (?!and|is)\w)|\b[a-j](?:[).]|$)")  # and not the article "A"
_LIST = re.compile(r"\[.*\]|[\[(].*,.*[\])]", re.DOTALL)
_LIST_MARK = re.compile(r"\s*([\[\](),])\s*")
_REWRITES = (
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


def without_mentions(response: str) -> str:
    """The response, with blanks for the answer tags that it only talks about, as in repeating our request."""
    return _MENTION.sub(lambda mention: " " * len(mention[0]), response)


def extract_answer(response: str) -> str | None:
    """The last <answer> tags, else the last \\boxed{}, else what follows </think>."""
    return marked_answer(response) or _after_thinking(response) or None


def marked_answer(response: str) -> str | None:
    """What is tagged or boxed. Inside the thinking, that counts only if nothing follows."""
    if _after_thinking(response):
        response = response.rpartition("</think>")[2]
    _, opened, tagged = without_mentions(response).rpartition("</answer>")[0].rpartition("<answer>")
    return (opened and tagged.partition("</answer>")[0].strip()) or "".join(_boxed(response)[-1:]) or None


def _after_thinking(response: str) -> str:
    _, closed, rest = response.rpartition("</think>")
    return closed and re.sub("</?answer>", "", rest).strip()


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
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE | re.DOTALL)
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
    return MOMENT.sub(in_iso, text)


@lru_cache(maxsize=16384)
def canonical(answer: str) -> str:
    """A key shared by answers that say the same thing. It needs no reference, and does no algebra."""
    text = _tidy(answer)
    if len(text) > LONGEST_ANSWER:
        return text.casefold()
    if _LIST.fullmatch(text):
        return "".join(map(canonical, _LIST_MARK.split(text)))
    result = re.sub(r"^\D* (?:is|are|was|were|has|have) ", "", _result(text))
    if not doubts(text) and (quantity := read_quantity(result)):
        return str(quantity.value)
    if (truth := _truth(text)) is not None:
        return str(truth).lower()
    return _squeezed(text) if maths.is_formula(text) else " ".join(key_words(text.strip("()"))) or text


def matches(answer: str, problem: Problem) -> bool:
    """Whether the answer commits to one of the problem's accepted answers."""
    answer, references = _tidy(answer), [_tidy(reference) for reference in problem.answers]
    if not answer or len(answer) > LONGEST_ANSWER:
        return bool(answer) and answer.casefold() in map(str.casefold, references)
    options = _options(problem, references)
    if problem.choices and references and re.fullmatch(r"[A-Z](, [A-Z])+", references[0]):
        return answer in references or _picks_all(answer, references[0], options, problem.question)
    if right := {_chosen(reference, options, problem.question) for reference in references} - {None}:
        return _chosen(answer, options, problem.question) in right
    return any(_agrees(answer, reference, problem.question, *references) for reference in references)


def _agrees(answer: str, reference: str, question: str, *aliases: str) -> bool:
    """By the one rule that the reference's form calls for."""
    if answer == reference or not 0 < len(reference) <= LONGEST_ANSWER or reference.startswith('{"'):
        return answer == reference
    if reference.casefold() in _TRUTH:
        return _truth(answer) == _truth(reference)
    if not (_LIST.fullmatch(reference) or read_quantity(reference) or maths.is_formula(reference)):
        return key_words(answer) == key_words(reference) != [] or states(answer, reference, question, aliases)
    result = answer if "=" in reference else _result(answer, question)
    return (doubts(reference) or not doubts(result, question)) and _same_value(result, reference, question)


def _result(text: str, question: str = "") -> str:
    """What it comes to: 13 in "6 + 7 = 13" and "13 because 6 + 7 = 13", but not in "x = 12, x = 13"."""
    conclusion = re.split(" (?:because|since) ", text)[0]
    text = conclusion if re.search(r"\d", conclusion) and claim(text) else text
    sides = re.split(r"(?<![<>!])[=≈]|\\approx", text)
    several = any(re.search(r"[;\n]|[,.]\D|\band\b", side) for side in sides[1:-1])
    return text if several or doubts(text, question) else sides[-1].strip()


def _same_value(result: str, reference: str, question: str) -> bool:
    """Lists item for item, two numbers by their value and unit, and anything else by algebra."""
    formula, wanted, places = result.rpartition(" is ")[2], read_quantity(reference), 6
    if _LIST.fullmatch(reference):
        return _same_list(formula, reference)
    if not wanted and _squeezed(formula) == _squeezed(reference):
        return True
    if re.search(r"[\\^√/]|\w ?[-+*]", formula) and _squeezed(formula) in _squeezed(_tidy(question)):
        return False  # repeating the question's expression is not solving it, though it has the right value
    if wanted:
        stated = (wanted.unit and read_quantity(result)) or stated_quantity(result, question)
        if stated or not re.search(r"\\[a-z]|[\^√π]|sqrt|\bpi\b", formula):  # 6 + 7 is unfinished
            return bool(stated and stated.answers(wanted, question))
        places = rounded_places(wanted.value) or 12
        reference = f"{float(wanted.value):.{places}f}" if rounded_places(wanted.value) else str(wanted.value)
    is_one_formula = not maths.has_prose(formula) and formula.count("=") <= reference.count("=")
    return is_one_formula and maths.equivalent(reference, formula, places)


def _same_list(listed: str, reference: str) -> bool:
    """Brackets count as items, so (1, 4) is not [1, 4]. The outer pair may be left out."""
    listed = listed if _LIST.fullmatch(listed) else reference[0] + re.sub(",? and ", ",", listed) + reference[-1]
    said, wanted = _LIST_MARK.split(listed), _LIST_MARK.split(reference)
    return len(said) == len(wanted) and all(_agrees(part, right, "") for part, right in zip(said, wanted, strict=True))


def _squeezed(text: str) -> str:
    return re.sub(r"\s|(?<=[\^_])\{(\d+|\w)\}", r"\1", text)


def _pick(answer: str) -> tuple[str, str]:
    """The letter or verdict in "(b) Venus", "It is B" or "No, it is not", and what is said beside it."""
    found = _PICK.fullmatch(claim(answer))
    lead = (found and found["lead"]) or ""
    return (found["pick"].lower(), lead + (found["remark"] or "")) if found and not doubts(lead) else ("", "")


def _truth(text: str) -> bool | None:
    verdict, remark = _pick(text)
    truth = _TRUTH.get(verdict)
    contradicted = any(_TRUTH.get(word, truth) != truth for word in key_words(remark))
    remark = remark if truth else re.sub(r"(?i)\b(?:not?|never|false|cannot|\w+n['’]t)\b", "", remark)
    return None if contradicted or doubts(remark) else truth


def _options(problem: Problem, references: list[str]) -> dict[str, str]:
    """The choices by letter: the problem's own, or those that its question lists if the reference is a letter."""
    letters = {each.strip("()").lower(): each for each in references if re.fullmatch(r"\(?[a-zA-Z]\)?", each)}
    if letters and not problem.choices:
        listed = re.findall(r"(?m)^ *\(?([A-Ja-j])[.)] +(.+)", problem.question)
        return letters | {letter.lower(): _tidy(text) for letter, text in listed}
    return {chr(ord("a") + index): _tidy(text) for index, text in enumerate(problem.choices)}


def _picks_all(answer: str, letters: str, options: dict[str, str], question: str) -> bool:
    """Those options and no others. Their order counts only where every option is listed, as in a ranking."""
    parts = answer if re.fullmatch("[A-Z]+", answer) else re.split(r"\s*[,;\n]\s*(?:and )?| and ", answer)
    said, wanted = [_chosen(part, options, question) or "" for part in parts], letters.lower().split(", ")
    return said == wanted or (len(wanted) < len(options) and sorted(said) == sorted(wanted))


def _chosen(answer: str, options: dict[str, str], question: str) -> str | None:
    """The letter of the one option that the answer picks, by its letter, its text or both."""
    if answer.lower() in options:
        return answer.lower()
    for letter, text in options.items():
        if re.fullmatch(rf"(?:(?i:{letter})[.)]? )?{re.escape(text)}(?: \((?i:{letter})\))?", answer):
            return letter
    letter, remark = _pick(answer)
    named = [key for key, text in options.items() if _agrees(remark if letter in options else answer, text, question)]
    if letter not in options:
        return named[0] if len(named) == 1 and not re.search(r"\([A-Z]\)", answer) else None
    rival = _OPTION_LETTER.search(remark) or any(mentions(remark, options[key]) for key in options.keys() - {letter})
    return letter if letter in named or not (rival or doubts(remark)) else None
