"""Which data, and which of its answers, the entailment model may be asked about."""

import re
from collections.abc import Sequence
from statistics import fmean

from rlpr_lite.evaluation.labels import label_set
from rlpr_lite.evaluation.spellings import count_words
from rlpr_lite.records import Problem

SENTENCE = 6  # words; fewer make a name or a phrase
EXPLANATION = 30  # words; in so many, an "or" is seldom a second guess
FEWEST_PHRASES = 50  # different ones; fewer could all be labels

_TERM = re.compile(r"[^\s,;:.!?()\"“”‘’'*–—]+(?:(?<=\d)[.,:]\d\w*)*")
_PLAIN = re.compile(r"[A-Za-z]{3,}|[A-Z]?[a-z]+|[I&-]|[A-Za-z]+(?:-[A-Za-z]+)+")
_UNIT = re.compile(r"(?<=\d )(?!(?:a|an|and|as|at|by|for|in|is|of|on|or|the|to|was)\b)[A-Za-z/]{1,4}\b")
_ARTICLE_OR_INITIAL = re.compile(r"^A |\b[A-Z]\.(?= ?[A-Z])|(?<=\.)[A-Z]\b")
_GUESSES = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b", re.IGNORECASE)
_BOUND = re.compile(r"\b(?:under|over|up to|at least|at most|than) \W?\d[\d.,]*", re.IGNORECASE)
_ITEM_END = re.compile(r"[,;\n]| / ")
_CLAUSE_END = re.compile(r"[.,;!]\s+|\n+|\s(?:or|but)\s")
_ENGLISH = re.compile(
    r"\b(?:the|of|and|what|which|who|when|where|why|how|with|that|you|does|are|by|it)\b", re.IGNORECASE
)
_DECLINES = re.compile(
    r"\b(?:I (?:do not|don['’]?t|cannot|can['’]t) (?:know|say|tell|answer)|no (?:idea|comment)|not sure)\b",
    re.IGNORECASE,
)


def is_free_text(problems: Sequence[Problem]) -> bool:
    """Whether the references are open prose or names, which can be put in other words."""
    rows = {each.question: each.answers[0] for each in problems if each.answers and not each.choices}
    different = len(set(rows.values()))
    if 2 * different <= len({each.question for each in problems}) or not is_english(problems):
        return False
    # The rules can grade what is copied from a passage, and the passage would entail it whatever the answer.
    prose = [text for question, text in rows.items() if _is_prose(text) and text.casefold() not in question.casefold()]
    return 4 * sum(map(is_sentence, prose)) >= len(rows) or (
        different >= FEWEST_PHRASES and 2 * len(prose) >= len(rows)
    )


def are_sentences(problems: Sequence[Problem]) -> bool:
    """Whether most references are prose, in any language, which the rules would fail however right the answer."""

    def is_prose(problem: Problem) -> bool:
        text = problem.answers[0]
        is_long = is_sentence(text) or count_words(text) >= 2 * SENTENCE  # in Chinese a character is a word
        is_wordy = fmean(char.isalpha() or char.isspace() for char in text) > 0.75
        return is_long and is_wordy and not problem.choices and text.casefold() not in problem.question.casefold()

    answered = [problem for problem in problems if problem.answers]
    return 2 * sum(map(is_prose, answered)) > len(answered) and not label_set(answered)


def is_english(problems: Sequence[Problem]) -> bool:
    """As far as its longer rows show."""
    texts = list(filter(is_sentence, (" ".join((problem.question, *problem.answers)) for problem in problems)))
    return 2 * sum(bool(_ENGLISH.search(text)) for text in texts) >= len(texts)


def is_sentence(text: str) -> bool:
    return len(text.split()) >= SENTENCE


def quotes(answer: str, reference: str) -> bool:
    """Whether the answer is a sentence with all the reference's words."""
    return is_sentence(answer) and set(_TERM.findall(reference.casefold())) <= set(_TERM.findall(answer.casefold()))


def clauses(answer: str) -> list[str]:
    """The parts of an answer that could each make a claim, if it has several."""
    parts = _CLAUSE_END.split(answer.strip())
    return [part for part in parts if len(parts) > 1 and len(part.split()) >= 3]


def references_to_judge(problem: Problem, answer: str) -> list[str]:
    """The references that the answer may be a rewording of, leaving out what the model is known to misjudge."""
    if problem.choices or not problem.answers or not re.search(r"\w", answer) or _evades(problem, answer):
        return []
    return [text for text in problem.answers if _keeps_exact_terms(answer, text, problem.question)]


def _is_prose(text: str) -> bool:
    terms = _TERM.findall(text)
    return bool(terms) and fmean(bool(_PLAIN.fullmatch(term)) for term in terms) > 2 / 3


def _evades(problem: Problem, answer: str) -> bool:
    """Whether the answer declines or offers several guesses, where the references do not."""
    references = "\n".join(problem.answers)
    items = [item for item in _ITEM_END.split(answer) if item.strip()]
    known = set(_TERM.findall(references.casefold()))
    strays = [item for item in items if known.isdisjoint(_TERM.findall(item.casefold()))]
    if len(strays) > max(len(_ITEM_END.split(text)) for text in problem.answers) and not any(map(is_sentence, items)):
        return True
    return len(answer.split()) < EXPLANATION and any(
        pattern.search(answer) and not pattern.search(references) for pattern in (_GUESSES, _DECLINES)
    )


def _keeps_exact_terms(answer: str, reference: str, question: str) -> bool:
    """The model takes 50 mcg for 50 mg, so numbers, units, symbols and letters must be there as written."""
    terms = _TERM.findall(_ARTICLE_OR_INITIAL.sub("", reference))
    exact = {term for term in terms if len(reference) <= 2 or not _PLAIN.fullmatch(term)}
    exact.update(_UNIT.findall(reference))
    if is_sentence(answer) or is_sentence(reference):
        stated = answer if _BOUND.search(reference) else _BOUND.sub("", answer)
        return exact <= {*_TERM.findall(stated), *_TERM.findall(question)}
    return not exact  # between two phrases the rules have the last word on these
