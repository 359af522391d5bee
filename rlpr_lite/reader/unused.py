"""Columns with no part: ids and tags pass, and text stops the reading until the user has placed it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlpr_lite.reader.cells import cell
from rlpr_lite.reader.choices import INDEX, LETTER
from rlpr_lite.reader.columns import Columns
from rlpr_lite.reader.names import fold
from rlpr_lite.reader.table import Row, Table, column_flags, listing
from rlpr_lite.records import Problem

ID_NAME = re.compile(r"(.*[_.])?([qu]?id|[gu]uid|idx|index|hash|url|link|date|timestamp)s?")
TAG_NAME = re.compile(
    r"(.*[_.])?(tag|label|type|categor(y|ie)|topic|subject|domain|field|source|author|level|difficulty|split|task"
    r"|dataset|title|deck|notetype|keyword|meshe|licen[cs]e|language|file|model|chapter|section)s?_?\d*"
)
# Chinese, Japanese and Thai put no spaces between words, which are about two characters long.
WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\s\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
# A number or a date, a link, or one word with a digit or a joint in it.
CODE = re.compile(r"[\d\s.,:/%$€£+-]*|\w+://\S+|(?=.*[\d_./])[\w./:#@+-]+", re.ASCII)
WORDS_IN_A_TAG, WORDS_IN_A_NAMED_TAG = 3, 12
ROWS_TO_A_TAG = 10  # fewer rows cannot show that a value recurs
ROWS_SAMPLED = 500


def question_about(table: Table, columns: Columns, problems: Mapping[str, Problem]) -> str | None:
    """What the user must settle before these problems can be trusted."""
    left = [name for name in columns.left if not ID_NAME.fullmatch(fold(name))]
    if not left:
        return None
    kept = [(table.rows[place], problem) for place, problem in problems.items()]
    untagged = [name for name in left if not TAG_NAME.fullmatch(fold(name))]
    if not columns.choices and (options := _options(untagged, kept[:ROWS_SAMPLED])):
        return (
            f"{table.name}: {listing(options)} would go unused, and may hold the options. Add "
            f"{column_flags('choices', *options)} if so, or else {column_flags('ignore', *options)}."
        )
    found = {name: text for name in left if (text := _lost_text(name, kept)) is not None}
    found = found or _telling_apart(untagged, kept[:ROWS_SAMPLED])
    if not found:
        return None
    (name, example), *others = found.items()
    also = f" Settle {listing(other for other, _ in others)} likewise." if others else ""
    if isinstance(example, bytes):
        return f"{table.name}: {listing([name])} holds files, which no model here can see. Add " + (
            f"{column_flags('ignore', name)} if the questions do without them.{also}"
        )
    return (
        f"{table.name}: the column {listing([name])} would go unused. It holds {listing([example])}.\n"
        f"Add {column_flags('context', name)} to put it before the question, {column_flags('reasoning', name)} "
        f"if it is the worked solution, or {column_flags('ignore', name)}.{also}"
    )


Kept = Sequence[tuple[Row, Problem]]


def _leaves(value: Any) -> Iterator[str | bytes]:
    if isinstance(value, str | bytes):
        yield value
    elif isinstance(value, dict | list | tuple) or getattr(value, "ndim", None):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)


def _lost_text(name: str, kept: Kept) -> str | bytes | None:
    """An example of what is neither an id, nor a tag, nor a copy of what is used."""
    values = [cell(row, name) for row, _ in kept]
    texts: dict[str | bytes, int] = {}  # each with a row that has it
    for number, value in enumerate(values):
        if type(value) is str:
            texts[value] = number
        elif not isinstance(value, int | float):
            texts |= dict.fromkeys(_leaves(value), number)
            if _is_table_of_numbers(value):
                return str(value)
    is_named_tag = bool(TAG_NAME.fullmatch(fold(name)))
    is_constant = len(texts) == 1 < len(kept) and all(isinstance(value, str) and value for value in values)
    if is_named_tag and is_constant:
        return None
    is_rows_own = ROWS_TO_A_TAG <= len(texts) > len(kept) / 2
    is_likely_tag = is_constant or len(texts) * ROWS_TO_A_TAG <= len(kept) or (is_named_tag and not is_rows_own)
    for text, number in texts.items():
        if isinstance(text, bytes):
            return text
        is_text = not CODE.fullmatch(text) if is_rows_own and not is_named_tag else _is_prose(text, is_likely_tag)
        if is_text and not _is_used(text.strip(), *kept[number]):
            return text
    return None


def _is_table_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(isinstance(line, list) and line for line in value)


def _is_prose(text: str, is_likely_tag: bool) -> bool:
    if text.isascii() and text.isalnum():
        return False
    words = len(WORD.findall(text, 0, 1000))
    is_sentence = text.rstrip().endswith((*".?!。？！",)) and words > (WORDS_IN_A_TAG if is_likely_tag else 1)
    return is_sentence or words > (WORDS_IN_A_NAMED_TAG if is_likely_tag else WORDS_IN_A_TAG)


def _is_used(text: str, row: Row, problem: Problem) -> bool:
    copies = (value for column, value in row.items() if column not in problem.extra and isinstance(value, str))
    return any(text in used for used in (problem.question, problem.reasoning or "", *problem.answers, *copies))


def _options(names: Sequence[str], kept: Kept) -> list[str]:
    """A column of lists, or a series such as sol1 and sol2, among whose values each answer picks one."""
    series = defaultdict(list)
    for name in names:
        series[name[:-1] or ("numbered" if name.isdigit() else "")].append(name)
    for columns in (*([name] for name in names), *(each for start, each in series.items() if start and each[1:])):
        cells = ([cell(row, name) for name in columns] for row, _ in kept)
        lists = (each if len(columns) > 1 else each[0] for each in cells)
        if all(_picks_among(problem, options) for (_, problem), options in zip(kept, lists, strict=True)):
            return columns
    return []


def _picks_among(problem: Problem, options: Any) -> bool:
    if not isinstance(options, list) or len(options) < 2 or not problem.answers or not isinstance(options[0], str):
        return False
    answer = problem.answers[0]
    is_position = INDEX.fullmatch(answer) and float(answer) <= len(options)
    return bool(answer in options or LETTER.fullmatch(answer) or is_position)


def _telling_apart(names: Sequence[str], kept: Kept) -> dict[str, str | bytes]:
    """Where one question has many answers, even a word or a number beside it is a fact of the problem."""
    answers, rows = defaultdict(set), defaultdict(list)
    for row, problem in kept:
        answers[problem.question].add(problem.answers)
        rows[problem.question].append(row)
    alike = [each for question, each in rows.items() if len(answers[question]) > 1]
    if 2 * sum(map(len, alike)) <= len(kept):
        return {}
    return {
        name: str(cell(alike[0][0], name))
        for name in names
        if all(len({str(cell(row, name)) for row in each}) > 1 for each in alike)
    }
