"""Multiple choice: the options, and which of them an answer means."""

import re
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from rlpr_lite.errors import UserError
from rlpr_lite.reader.answers import as_one_answer
from rlpr_lite.reader.cells import as_list, as_text, cell
from rlpr_lite.reader.conversations import is_objects
from rlpr_lite.reader.table import Request, Row, RowError, column_flags, listing

LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
INDEX = re.compile(r"[0-9]{1,2}(\.0)?")  # pandas makes floats of a column with a gap
LABEL = re.compile(r"(?:option|choice)[ _]?(\w\d?)|\(?([A-Z])[.)]?", re.IGNORECASE)
OWN_LETTER = re.compile(r"\(?([A-Z])[.):]\s*")
BETWEEN_OPTIONS = re.compile(r"\s*[,;]\s*(?:and )?| and ")
READINGS = {
    "letter": "its label",
    "text": "its text",
    "from-0": "its position from 0",
    "from-1": "its position from 1",
}

Options = dict[str, str]  # texts, by the labels that the file gives them


class Pick(NamedTuple):
    """An answer, and the option that it means under each reading that fits it."""

    place: str
    answer: str
    options: Options
    meanings: dict[str, int]


def read_options(row: Row, columns: Sequence[str], labels: Sequence[str]) -> Options:
    if len(columns) > 1:
        texts = (as_text(cell(row, name)) for name in columns)
        return {label: text for label, text in zip(labels, texts, strict=False) if text}
    value = _listed(cell(row, columns[0]))
    is_several = isinstance(value, (list, dict, tuple))
    if not is_several and not as_text(value):
        return {}
    if not is_several or len(value) > len(LETTERS):
        raise RowError(
            'the choices are not a list of at most 26. Write them like ["a", "b"], '
            f"or show them as they are with {column_flags('context', columns[0])}."
        )
    if isinstance(value, dict):
        return {as_text(label): text for label, item in value.items() if (text := as_text(item))}
    options = dict(zip(LETTERS, map(as_text, value), strict=False))
    return _without_letters(options) or options


def _listed(value: Any) -> Any:
    value = as_list(value)
    if isinstance(value, str) and "\n" in value:
        lines = [line.strip() for line in value.split("\n") if line.strip()]
        return lines if _without_letters(dict(zip(LETTERS, lines, strict=False))) else value
    if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("label", "text")):  # ARC's Parquet
        return dict(zip(map(as_text, value["label"]), value["text"], strict=False))
    if is_objects(value) and all("text" in option for option in value):  # ARC's JSON
        texts = [option["text"] for option in value]
        labels = [as_text(option.get("label")) for option in value]
        return dict(zip(labels, texts, strict=True)) if all(labels) and len({*labels}) == len(labels) else texts
    return value


def _without_letters(options: Options) -> Options | None:
    """If each begins with its own, as in "B) zinc"."""
    bare = {}
    for letter, text in options.items():
        if not (own := OWN_LETTER.match(text)) or own[1] != letter:
            return None
        bare[letter] = text[own.end() :]
    return bare


def lettered(texts: Iterable[str]) -> str:
    return "\n".join(map("{}. {}".format, LETTERS, texts))


def picks_in(place: str, answer: str, options: Options) -> list[Pick]:
    """One, or several for an answer such as "B, C"."""
    if meanings := _meanings(answer, options):
        return [Pick(place, answer, options, meanings)]
    parts = list(answer) if answer.isalpha() and answer.isupper() else BETWEEN_OPTIONS.split(answer)
    picks = [Pick(place, part, options, _meanings(part, options)) for part in parts]
    if len({*parts}) == len(parts) and all(pick.meanings for pick in picks):
        return picks
    raise RowError(
        f"the answer {listing([answer])} is not one of the choices. "
        "Give its letter, or add --ignore-column for each column that does not hold choices."
    )


def _meanings(answer: str, options: Options) -> dict[str, int]:
    labels, texts = list(options), list(options.values())
    meanings = {"text": texts.index(answer)} if answer in texts else {}
    if INDEX.fullmatch(answer):
        number = int(float(answer))
        meanings |= {f"from-{first}": number - first for first in (0, 1) if 0 <= number - first < len(texts)}
        label = str(number)
    elif answer in options:
        label = answer
    elif named := LABEL.fullmatch(answer):
        label = (named[1] or named[2]).upper()
        are_numbered = all(map(INDEX.fullmatch, labels))
        labels = list(LETTERS[: len(labels)]) if are_numbered and label.isalpha() else [*map(str.upper, labels)]
    elif meanings:
        return meanings
    else:
        label, labels = answer, [f"{letter}. {text}" for letter, text in zip(LETTERS, texts, strict=False)]
    return meanings | {"letter": labels.index(label)} if label in labels else meanings


def settled(name: str, picks: Sequence[Pick], request: Request) -> list[int]:
    """The option that each answer means. Only the whole table can tell how answers name them."""
    if request.choice_answers:
        return [_as_told(name, pick, request.choice_answers) for pick in picks]
    if reading := _only_reading(name, picks):
        return [pick.meanings[reading] for pick in picks]
    # The table mixes kinds of answer. Its numbers must still all be read in one way.
    numbers = [pick for pick in picks if INDEX.fullmatch(pick.answer)]
    if not (reading := _only_reading(name, numbers)):
        likeliest = max(READINGS, key=lambda each: sum(each in pick.meanings for pick in numbers))
        raise _misfit(name, next(pick for pick in numbers if likeliest not in pick.meanings), likeliest)
    return [
        pick.meanings[reading if INDEX.fullmatch(pick.answer) else _only_reading(name, [pick]) or ""] for pick in picks
    ]


def _only_reading(name: str, picks: Sequence[Pick]) -> str | None:
    """One that fits every answer, if all such agree."""
    fitting = [reading for reading in READINGS if all(reading in pick.meanings for pick in picks)]
    if "letter" in fitting:  # options that the file numbers itself are not counted anew
        fitting = [reading for reading in fitting if reading in ("letter", "text")]
    for pick in picks if len(fitting) > 1 else ():
        if len({pick.meanings[reading] for reading in fitting}) > 1:
            texts = list(pick.options.values())
            ways = (f"--choice-answers {each} for {listing([texts[pick.meanings[each]]])}" for each in fitting)
            raise UserError(
                f"{name}, {pick.place}: cannot tell which choice {listing([pick.answer])} means. "
                f"Add {', or '.join(ways)}."
            )
    return fitting[0] if fitting else None


def _as_told(name: str, pick: Pick, reading: str) -> int:
    for each in (reading,) if INDEX.fullmatch(pick.answer) else (reading, "letter", "text"):
        if each in pick.meanings:
            return pick.meanings[each]
    raise _misfit(name, pick, reading)


def _misfit(name: str, pick: Pick, reading: str) -> UserError:
    return UserError(
        f"{name}, {pick.place}: answers name an option by {READINGS[reading]}, "
        f"but {listing([pick.answer])} does not. Give its letter."
    )


def choice_answers(alternatives: Sequence[Sequence[int]], options: Mapping[str, str]) -> list[str]:
    """Each alternative's options by letter, and by text: a model may write either."""
    texts = list(options.values())
    by_letter, by_text = [], []
    for indices in alternatives:
        by_letter.append(", ".join([LETTERS[index] for index in indices]))
        # An option whose text is a letter would pass for another option.
        parts = [texts[index] for index in indices if texts[index] and not LETTER.fullmatch(texts[index])]
        if len(parts) == len(indices):
            by_text.append(as_one_answer(parts))
    return by_letter + by_text
