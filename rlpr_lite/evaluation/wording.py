"""Free text: its words, and whether a sentence gives a reference as its one answer."""

import re
from functools import lru_cache

from text_to_num import alpha2digit

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: a character counts as a word

_COPULAS = {"is", "are", "was", "were", "has"}
_LINKS = _COPULAS | {"in", "on", "at", "for", "from", "during", "by", "as", "called", "named"}
_JOINTS = {"and", "but", "also", "then", ","}
_PRONOUNS = {"it", "he", "she", "they", "i", "we", "you"}
GLUE = {*_LINKS, *_JOINTS, *_PRONOUNS, *"()答案是的为在えはです"} | set(
    "a an the be been have had will would its his her their it's this that that's there think of to with so "  # noqa: SIM905
    "therefore thus answer final correct known name label category".split()
)
_DOUBT = re.compile(
    r"\b(?:or|either|neither|nor|not|no(?![.\w])|never|none|cannot|\w+n['’]t|maybe|perhaps|possibly|might|could|"
    r"unlikely|doubt|doubtful|except|unless|instead|versus|vs|(?:wrong|incorrect|false)\w*|unknown|unsure|wait"
    r"|actually)\b|[?≠±]|!=|\\(?:neq?|pm)\b|或|不|没|还是|可能|または|ない",
    re.IGNORECASE,
)
# All that is known not to matter. Every other character is part of a word, or a word by itself.
_SPELLINGS = (
    (r"""(?<!\w)["'“‘«]([^"“”«»]{1,200}?)["'”’»](?!\w)""", r"\1"),
    (r"(?<=\b[A-Z])\.(?=[A-Z]\b)|(?<=\d),(?=\d{3}\b)|(?<=\d)(?:st|nd|rd|th)\b", ""),
    (r"(?<=[^\W\d_])[-_](?=[^\W_])|(?<=\d)[-_](?=[^\W\d_])|(?:[.:;]|(?<=\w\w)!){1,3}(?!\S)|。", " "),
    (r"’", "'"),
    (r"(?<=\d) to (?=\d)", "-"),
)
_WORD = re.compile(  # \w lacks combining accents and the vowel signs of Indic scripts
    rf"[{UNSPACED}]|\d+(?:\.\d+)*|(?<!\S)-[a-zA-Z]\b"
    rf"|(?:(?![{UNSPACED}])(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])|(?<=\w)'(?=\w))+|\S"
)
_SENTENCE_END = re.compile(r"(?<!\b[A-Za-z])(?<!\b(?:Mr|Dr|St|Jr|No))(?<!\bMrs)[.!]\s+|[\n。]+|; ")
_REMARK = re.compile(
    r",? (?:because|since)\b|, (?:which|who|where|as|also known as|[a-z]+ed (?:by|in|on)|[a-z]+ing the)\b"
)


def in_digits(text: str) -> str:
    """With digits for English number words, but for those that text2num misreads: "5 million", "hundreds"."""
    parts = re.split(r"(?i)(\d[ -]\w+|\b(?:hundred|thousand|[mb]illion)s\b|(?<=one) second|[\ud800-\udfff])", text)
    return "".join(part if index % 2 else alpha2digit(part, "en", 0) for index, part in enumerate(parts))


@lru_cache(maxsize=1024)
def words(text: str) -> tuple[str, ...]:
    """The words and signs, in their own case."""
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return tuple(_WORD.findall(text))


def _folded(word: str) -> str:
    """In lower case, unless it is a symbol whose case is its meaning: Co, NaCl, AABB, -D."""
    plain = word.islower() or word.isupper() or word.replace("'", "").istitle() or re.search("[a-z]{3}", word)
    common = word.lower() in GLUE or word.lower() in ("no", "or", "up", "ok")
    is_symbol = not plain or re.fullmatch(r"(?i)..|(?:(.)\1++)+", word)
    return word if is_symbol and not common else word.casefold().replace("'", "")


def key_words(text: str) -> list[str]:
    """What two spellings of one phrase share."""
    found = words(in_digits(re.sub(r"(?i)^an? (?=\w\w)", "", text)))  # elsewhere, as in "vitamin A", it is a letter
    return [_folded(word) for word in found if word.lower() not in (",", "the")]


def doubts(text: str, given: str = "") -> bool:
    """Whether the text hedges or denies. A denial that it takes from `given`, such as "not prime", is neither."""
    phrases = (" ".join(text[found.start() :].split()[:2]).rstrip(".,").lower() for found in _DOUBT.finditer(text))
    return not all(re.match(r"(?:not?|never|\w+['’]t) ", each) and each in given.lower() for each in phrases)


def claim(answer: str) -> str:
    """The first sentence without its reason or aside, or "" if a later one does anything but explain it."""
    first, *later = _SENTENCE_END.split(answer)
    for sentence in later:
        found = set(key_words(sentence))
        new = found - GLUE.union(key_words(first))
        explains = len(new) > 2 and found & (GLUE - _JOINTS) and not re.match(r" ?\(?\w[.)]", sentence)
        if (new and not explains) or doubts(" ".join(sentence.split()[:3])):
            return ""
    first, *reasons = _REMARK.split(first)
    return "" if any(doubts(" ".join(reason.split()[:2])) for reason in reasons) else first


def mentions(text: str, phrase: str) -> bool:
    return f" {' '.join(key_words(phrase))} " in f" {' '.join(key_words(text))} "


def states(answer: str, reference: str, question: str, aliases: tuple[str, ...]) -> bool:
    """Whether the reference is what is left of the answer, once the sentence around it is taken away."""
    wanted = key_words(reference)
    sentence = claim(answer) if claim(reference) == reference else answer
    label, colon, labelled = sentence.partition(": ")
    is_label = colon and not (label.islower() or mentions(label, reference) or doubts(label, question))
    said = words(in_digits(labelled if is_label else sentence))
    places = [place for place, word in enumerate(said) if word.lower() not in (",", "the")]
    spans = (places[start : start + len(wanted)] for start in range(len(places)))
    span = next((span for span in spans if [_folded(said[place]) for place in span] == wanted), None)
    if not span or GLUE.issuperset(wanted):
        return False
    before, after = said[: span[0]], said[span[-1] + 1 :]
    is_name = not reference.islower() and not said[span[-1]].islower()
    doubted = doubts(" ".join((*before, "#", *after)), question)
    return not doubted and _only_frames(before, after, _known_stems(reference, question, aliases), is_name)


def _only_frames(before: tuple[str, ...], after: tuple[str, ...], known: set[str], is_name: bool) -> bool:
    """Whether the words on both sides of an answer neither change it nor offer another."""
    lead = ["the", "the", *map(str.lower, before)]
    if lead[-1] not in GLUE and lead[-2] in GLUE - _PRONOUNS:
        return False  # an adjective, as in "It is West Virginia"
    content = {word for word in (*before, *after) if word.lower() not in GLUE}
    new = {word for word in content if _stem(word) not in known}
    if is_name and new != content:  # in a sentence that echoes the question, plain words cannot rival a name
        strict = before[max((i for i, word in enumerate(before) if word in _LINKS), default=0) :]
    else:  # they may only make up the subject, as in "The capital is"
        strict = before[next((i for i, word in enumerate(before) if word in _COPULAS), 0) :] + after
    return all(map(str.islower, new)) and new.isdisjoint(strict)


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|[eds])$", "", word.casefold().removesuffix("'s"))


def _known_stems(reference: str, question: str, aliases: tuple[str, ...]) -> set[str]:
    """The words that cannot be rival answers: the question's, or its asking clause's if it shows the candidates."""
    asked = "" if "_" in reference else question  # the question may hold the rest of a longer label
    if mentions(asked, reference):
        last = re.split(r"(?<!\b[A-Z])[.!?] |\n", asked.rpartition("?")[0])[-1]
        clauses = [last, *re.findall(r"(?i)\b(?:wh(?:o|at|ich|ere|en)|how)\b[^,:;]*", last)]
        asked = " ".join(clause for clause in clauses if not mentions(clause, reference))
    return {
        _stem(word) for text in (asked, reference, *aliases) for word in words(in_digits(text)) if word[0].isalnum()
    }
