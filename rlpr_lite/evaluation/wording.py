"""Free text: its words, and whether a sentence gives a reference as its one answer."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from rlpr_lite.records import Problem

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: a character counts as a word
MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
MOST_NEW_WORDS = 10  # in the sentence around the reference, besides the question's own

_ARTICLES = {"a", "an", "the"}
_JOINTS = {"and", "but", "also", "then"}
_GLUE = _ARTICLES | set(
    "is are was were be been has have had it its he she they his her their this that there i we think "  # noqa: SIM905
    "of in on at by to for from with as so therefore thus answer final correct called named known "
    "答 案 是 的 为 在 え は で す".split()
)
_DOUBT = re.compile(
    r"\b(?:or|either|neither|nor|not|no(?![.\w])|never|none|cannot|\w+n['’]t|maybe|perhaps|possibly|might|"
    r"except|unless|than|versus|vs|wrong|incorrect|false|unknown|unsure|wait|at (?:least|most))\b"
    r"|[?≠±]|!=|\\(?:neq?|pm)\b|或|不|没|还是|可能|または|ない",
    re.IGNORECASE,
)
_WORD = re.compile(
    rf"[{UNSPACED}]|(?:(?<!\w)-)?\d+(?:\.\d+)?"
    rf"|(?:(?![{UNSPACED}])(?:[^\W\d_]|[\u0900-\u0963\u0966-\u0dff]))+(?:[+#]+|(?<=\b[ABO])-(?!\w))?"
)  # \w lacks the vowel signs of Indic scripts; C++, C# and O- keep their signs
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b(?:Mr|Dr|St|Jr|No))(?<!\bMrs)[.!]\s+|[\n。;]+")


def words(text: str) -> list[str]:
    """The words in their own case, without accents or punctuation."""
    text = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text)))
    text = re.sub(r"['’](?=\w)|(?<=\b[A-Z])\.(?=[A-Z]\b)|(?<=\d),(?=\d{3}\b)|(?<=\d)(?:st|nd|rd|th)\b", "", text)
    return _WORD.findall(text.replace("&", " and "))


def key_words(text: str) -> list[str]:
    """Lower-case words without articles."""
    return [word.casefold() for word in _without_articles(words(text))]


def _without_articles(found: Sequence[str]) -> list[str]:
    # In "vitamin A" and "a, b, c" the letter is no article.
    pairs = pairwise([*found, ""])
    return [word for word, following in pairs if word.casefold() not in _ARTICLES or len(following) < 2]


def doubts(answer: str, *given: str) -> bool:
    """Whether the answer hedges or denies, in words other than those of the `given` texts."""
    excused = {word.casefold() for text in given for word in _DOUBT.findall(text)}
    return any(word.casefold() not in excused for word in _DOUBT.findall(answer))


def mentions(text: str, phrase: str) -> bool:
    return _find(key_words(phrase), key_words(text)) is not None


def states(answer: str, reference: str, problem: Problem) -> bool:
    """Whether the first sentence offers the reference as its one candidate."""
    wanted = key_words(reference)
    claim, *later = _SENTENCE_END.split(answer)
    said = _without_articles(words(claim))
    start = _find(wanted, [word.casefold() for word in said])
    if start is None or _GLUE.issuperset(wanted) or doubts(claim, reference):
        return False
    before, found, after = said[:start], said[start : start + len(wanted)], said[start + len(wanted) :]
    known, allowance = _known_words(reference, problem)
    new = {word for word in words(answer) if word.casefold() not in known}
    if _GLUE.isdisjoint(word.casefold() for word in before + after):
        allowance = 0  # not a sentence, so further words are a list or a longer name
    if sum(word in new for word in said) > allowance or new & _rivals(before, found, after):
        return False
    # A later sentence may explain. One that only swaps in a word or two offers another candidate.
    return not any(0 < len(new.intersection(words(text))) <= 2 or _retracts(text) for text in later)


def _rivals(before: list[str], found: list[str], after: list[str]) -> set[str]:
    """The words that stand where another candidate would."""
    before, after = ([word for word in side if word not in _JOINTS] for side in (before, after))
    parallel = {word for side in (before, after) for lead, word in pairwise(side) if [lead] == before[-1:]}
    if any(word[0].isupper() for word in found):  # a name: only the sentence's first is credited
        return {word for word in (*before, *after[:1], *parallel) if not word.islower()}
    return {*before[-1:], *after[:1], *parallel, *(word for word in before + after if word[0].isupper())}


def _find(wanted: list[str], said: list[str]) -> int | None:
    is_date = len(wanted) <= 3 and any(re.fullmatch(MONTHS, word) for word in wanted)
    arrange = sorted if is_date else list  # 4 July is July 4
    starts = range(len(said) - len(wanted) + 1 if wanted else 0)
    return next((i for i in starts if arrange(said[i : i + len(wanted)]) == arrange(wanted)), None)


def _known_words(reference: str, problem: Problem) -> tuple[set[str], int]:
    """The words that cannot be candidates, and how many others a sentence may hold."""
    asked, allowance = problem.question, MOST_NEW_WORDS
    if mentions(asked, reference):
        # The question shows the candidates, so only its asking clause is safe to repeat.
        clauses = re.findall(r"\b(?:wh(?:o|at|ich|ere|en)|how)\b[^.,:;?\n]*", asked, re.IGNORECASE)
        asked, allowance = " ".join(text for text in clauses if not mentions(text, reference)), 0
    return _GLUE.union(_JOINTS, *map(key_words, (asked, *problem.answers))), allowance


def _retracts(sentence: str) -> bool:
    opening = " ".join(sentence.split()[:3])
    return doubts(opening) or opening.casefold().startswith("actually")
