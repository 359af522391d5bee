"""Multiple choice: the options, and which of them an answer means."""

import re
from dataclasses import replace
from string import ascii_uppercase as LETTERS

from rlpr_lite.errors import UserError
from rlpr_lite.reader.cells import as_list, as_text
from rlpr_lite.reader.columns import Columns
from rlpr_lite.reader.table import Row, RowError, listing, log
from rlpr_lite.records import Problem

LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
INDEX = re.compile(r"[0-9]{1,2}(\.0)?")  # pandas makes floats of a column with a gap


def read_choices(row: Row, columns: Columns) -> dict[str, str]:
    """The options' texts by the labels that the row's answer would use."""
    cells = [row.get(name) for name in columns.choices]
    value = as_list(cells[0]) if len(cells) == 1 else dict(zip(LETTERS, cells, strict=False))
    if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("label", "text")):  # ARC
        value = dict(zip(value["label"], value["text"], strict=False))
    if not isinstance(value, dict | list | tuple) and not as_text(value):
        return {}
    if not isinstance(value, dict | list | tuple) or len(value) > len(LETTERS):
        raise RowError('the choices are not a list of at most 26. Write them like ["a", "b"].')
    if isinstance(value, dict):
        return {as_text(label): as_text(text) for label, text in value.items() if as_text(text)}
    choices = dict(zip(LETTERS, map(as_text, value), strict=False))
    bare = {letter: re.sub(rf"^\(?{letter}[.):]\s*", "", text) for letter, text in choices.items()}
    return bare if all(bare[letter] != text for letter, text in choices.items()) else choices


def lettered(choices: tuple[str, ...]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, choices, strict=False))


def to_letter(answer: str, choices: dict[str, str]) -> str:
    """The letter of the option that `answer` names. A number is left for `settle_answers`."""
    letter = LETTER.fullmatch(answer)
    for wanted, among in (
        (answer, list(choices)),
        (letter and letter[1].upper(), [label.upper() for label in choices]),
        (not INDEX.fullmatch(answer) and answer, list(choices.values())),
        (answer, lettered(tuple(choices.values())).split("\n")),
    ):
        if wanted in among:
            return LETTERS[among.index(wanted)]
    if INDEX.fullmatch(answer):
        return answer
    raise RowError(
        f"the answer {listing([answer])} is not one of the choices. "
        "Give its letter, or rename the columns that are not choices."
    )


def settle_answers(name: str, problems: dict[str, Problem]) -> dict[str, Problem]:
    """Give each answer as a letter and as the option's text: a model may write either."""
    readings = _number_readings(name, problems)
    settled = dict(problems)
    for place, problem in problems.items():
        if problem.choices:
            indices = [readings[place, a] if INDEX.fullmatch(a) else LETTERS.index(a) for a in problem.answers]
            # An option whose text is a letter would pass for another option.
            texts = [problem.choices[i] for i in indices if not LETTER.fullmatch(problem.choices[i])]
            answers = dict.fromkeys([*(LETTERS[i] for i in indices), *filter(None, texts)])
            settled[place] = replace(problem, answers=tuple(answers))
    return settled


def _number_readings(name: str, problems: dict[str, Problem]) -> dict[tuple[str, str], int]:
    """A number is an option's text, or its position from 0 or 1. Only the whole table can tell which."""
    numbers = {
        (place, answer): problem.choices
        for place, problem in problems.items()
        for answer in problem.answers
        if problem.choices and INDEX.fullmatch(answer)
    }
    by_text = {key: options.index(key[1]) if key[1] in options else -1 for key, options in numbers.items()}
    from_0, from_1 = ({key: int(float(key[1])) - first for key in numbers} for first in (0, 1))

    def misfits(reading: dict[tuple[str, str], int]) -> list[tuple[str, str]]:
        return [key for key, index in reading.items() if not 0 <= index < len(numbers[key])]

    fitting = [reading for reading in (by_text, from_0, from_1) if not misfits(reading)]
    if not fitting or (fitting[0] is by_text and any(reading != by_text for reading in fitting)):
        place, answer = (min(map(misfits, (from_0, from_1, by_text)), key=len) or list(numbers))[0]
        raise UserError(f"{name}, {place}: cannot tell which choice {answer} means. Give answers as letters.")
    if numbers and fitting == [from_0, from_1] and fitting[0] is from_0:
        log.warning("%s: answers are read as positions from 0, so 1 is B. If 1 is A, give letters.", name)
    return fitting[0]
