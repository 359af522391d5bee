"""How run folders of formats 1 and 2 read their data. A checksum holds each run to it, so nothing here may change.

Little is checked: the run has read its data before, and other rows fail the checksum.
"""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile, zip_longest
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any
from zipfile import BadZipFile

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.boxed import boxes
from rlpr_lite.reader.arrow import parquet_table
from rlpr_lite.reader.cells import as_list, as_text, cell, ordinary
from rlpr_lite.reader.choices import INDEX, LETTER, lettered
from rlpr_lite.reader.conversations import is_objects, last_text, split_conversation
from rlpr_lite.reader.delimited import long_cells, quoted_grid
from rlpr_lite.reader.excel import workbook
from rlpr_lite.reader.files import content_of, kind_of, text_of
from rlpr_lite.reader.grid import Grid
from rlpr_lite.reader.json_text import json_values
from rlpr_lite.reader.names import fold
from rlpr_lite.reader.nested import holds_rows
from rlpr_lite.reader.solutions import GSM8K_ENDING
from rlpr_lite.reader.sources import Source, are_problems, hub_table, parts_of
from rlpr_lite.reader.table import Request, Row, RowError, SkipRow, TypedNumber, pick_part
from rlpr_lite.records import Problem

CHATS = ("messages", "conversations", "conversation")
QUESTIONS = (*CHATS, "question", "questions", "prompt", "problem", "instruction", "input", "query")
SETS = ("answers", "references", "targets", "accepted_answers")
ANSWERS = (
    *(*SETS, "answer", "reference", "output", "target", "solution", "ground_truth", "reward_model.ground_truth"),
    *("final_answer", "correct_answer", "reference_answer", "expected_answer", "answer_key", "answerkey"),
)
LAST_RESORT = ("response", "completion", "label")


def read(source: Source, settings: Mapping[str, Any], need_answers: bool = True) -> list[Problem]:
    if are_problems(source):
        return list(source)
    names = ("question_column", "answer_column", "split", "subset")
    request = Request(**{name: settings[name] for name in names}, need_answers=need_answers)
    problems: list[Problem] = []
    try:
        for part in parts_of(source, request):
            if isinstance(part, Path):
                rows = _file_rows(part, request)
            else:
                rows = list(
                    (hub_table(part, request, guess_types=True) if isinstance(part, str) else part).rows.values()
                )
            problems += _with_choices_settled(list(_problems(rows, request)))
    except (RowError, LookupError, ValueError, TypeError, AttributeError, BadZipFile) as error:
        raise UserError("The data is not what the run began with. Give that, or choose another --out.") from error
    return problems


def _file_rows(path: Path, request: Request) -> list[Row]:
    name, kind, content = str(path), kind_of(path), content_of(path)
    if kind == ".parquet":
        return list(parquet_table(name, content, request).rows.values())
    if kind == ".xlsx":
        return _grid_rows(_sheet(name, content, request), request)
    text = text_of(name, content)
    if kind in (".csv", ".tsv"):
        top = [line[:10_000] for line in text.lstrip().split("\n", 20)[:20]]

        def best_header(delimiter: str) -> tuple[int, int]:
            headers = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in top)
            return max((_roles(cells, request), len(cells)) for cells in headers)

        with long_cells():
            return _grid_rows(list(quoted_grid(name, text, max(",;\t|", key=best_header))), request)
    whole, *others = values = list(json_values(name, text).values())
    parts = [key for key in whole if holds_rows(whole[key])] if isinstance(whole, dict) else []
    if parts and not others and not _roles(whole.keys() - parts, request):
        return whole[pick_part(name, parts, request.split, "--split")]
    return whole if isinstance(whole, list) and not others else values


def _roles(names: Any, request: Request) -> int:
    parts = (
        (*QUESTIONS, fold(request.question_column or "question")),
        (*ANSWERS, *LAST_RESORT, fold(request.answer_column or "answer")),
    )
    return sum(any(fold(name) in known for name in names) for known in parts)


def _sheet(name: str, content: bytes, request: Request) -> Grid:
    grids = {}
    for sheet in workbook(name, content):
        sheet.reset_dimensions()
        grids[sheet.title] = [(line, list(map(_shown, cells))) for line, cells in enumerate(sheet.rows, 1)]
    titles = [title for title, grid in grids.items() if any(_roles(cells, request) for _, cells in grid[:20])]
    return grids[pick_part(name, titles if titles and not request.subset else list(grids), request.subset, "--subset")]


def _shown(each: Any) -> Any:
    if (value := each.value) is None or each.data_type == "e":
        return ""
    if type(value) in (int, float) and (form := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", each.number_format)):
        digits, decimals, percent = form.groups("")
        number = float(f"{value * 100:.15g}") if percent else value
        text = f"{number:0{len(form[0].removesuffix('%')) + (number < 0)}.{len(decimals)}f}"
        if percent or decimals or len(digits) > 1:
            return TypedNumber((text if float(text) == number else str(number)) + percent, value)
    if isinstance(value, float):
        return TypedNumber(f"{value:.15g}", value)
    return value.strip() if isinstance(value, str) else value


def _grid_rows(grid: Grid, request: Request) -> list[Row]:
    lines = [cells for _, cells in grid if cells.count("") < len(cells)]
    roles = [_roles(cells, request) for cells in lines[:20]]
    header, *body = lines[roles.index(max(roles)) :]
    names = [str(name) or f"column {number}" for number, name in enumerate(header, 1)]
    return [dict(zip_longest(names, cells[: len(names)], fillvalue="")) for cells in body if cells != header]


def _problems(rows: list[Row], request: Request) -> Iterator[Problem]:
    free = list({name: None for row in rows for name in row})
    for nested in ("reward_model.ground_truth", request.question_column, request.answer_column):
        if nested and nested not in free and any(cell(row, nested) is not None for row in rows):
            free.append(nested)

    def take(*names: str | None) -> str | None:
        folded = {fold(name) for name in names if name}
        found = [name for name in free if name in names] or [name for name in free if fold(name) in folded]
        return free.pop(free.index(found[0])) if found else None

    asked, answer = take(request.question_column), take(request.answer_column)
    after = take("input") if "instruction" in map(fold, [asked] if asked else free) else None
    asked = asked or take(*QUESTIONS)
    answer = answer or take(*ANSWERS) or (None if fold(asked) in CHATS else take(*LAST_RESORT))
    context, system, listed = take("context", "passage"), take("system", "system_prompt"), take("choices", "options")
    by_letter = [*takewhile(bool, (take(each, f"option_{each}", f"choice_{each}") for each in LETTERS))]
    choices = [listed] if listed else by_letter if len(by_letter) > 1 and by_letter != ["a", "b"] else []
    used = {asked, answer, after, context, system, *choices}
    for row in rows:
        with suppress(SkipRow):
            own, question, reply = "", as_list(cell(row, asked)) if fold(asked) in CHATS else cell(row, asked), ""
            if is_objects(question):
                own, question, reply = split_conversation(question)
            if not as_text(question):
                continue
            passages = passage if isinstance(passage := cell(row, context), list) else [passage]
            question = "\n\n".join(filter(None, map(as_text, [*passages, question, cell(row, after)])))
            answers = _answers(cell(row, answer) if answer else reply, fold(answer) in SETS)
            if options := _options([row.get(name or "") for name in choices]):
                answers = [_letter(each, options) for each in answers]
                question += "" if question.endswith(shown := lettered(options.values())) else f"\n\n{shown}"
            if answers or not request.need_answers:
                extra = {name: ordinary(value) for name, value in row.items() if name not in used}
                own = own or as_text(cell(row, system))
                yield Problem(question, (*dict.fromkeys(answers),), own or None, (*options.values(),), extra)


def _answers(value: Any, is_set: bool) -> list[str]:
    value = value["text"] if isinstance(value, dict) else value
    value = as_list(value) if is_set or not isinstance(value, str) else value
    value = last_text(value) if is_objects(value) else value
    is_set = isinstance(value, list | tuple) and (is_set or all(isinstance(item, str) for item in value))
    return [answer for item in (value if is_set else [value]) if (answer := _result(as_text(item)))]


def _result(text: str) -> str:
    if ending := GSM8K_ENDING.search(text, text.rfind("\n") + 1):
        text = ending[1].strip()
    found = [box for box in boxes(text.replace("\\fbox", "\\mbox")) if text[box.start - 1] == "{" and not box.nested]
    results = {text[box.start : box.end].strip() for box in found} or {text}
    if len(results) > 1 or (found and found[-1].end is None):
        raise SkipRow
    return results.pop()


def _options(cells: list[Any]) -> dict[str, str]:
    value = as_list(cells[0]) if len(cells) == 1 else dict(zip(LETTERS, cells, strict=False))
    if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("label", "text")):
        value = dict(zip(value["label"], value["text"], strict=False))
    if isinstance(value, dict):
        return {as_text(label): as_text(text) for label, text in value.items() if as_text(text)}
    options = dict(zip(LETTERS, map(as_text, value if isinstance(value, list | tuple) else ()), strict=False))
    bare = {letter: re.sub(rf"^\(?{letter}[.):]\s*", "", text) for letter, text in options.items()}
    return bare if all(bare[letter] != text for letter, text in options.items()) else options


def _letter(answer: str, options: dict[str, str]) -> str:
    """A number is left as it is."""
    letter = LETTER.fullmatch(answer)
    for wanted, among in (
        (answer, list(options)),
        (letter and letter[1].upper(), [label.upper() for label in options]),
        (not INDEX.fullmatch(answer) and answer, list(options.values())),
        (answer, lettered(options.values()).split("\n")),
    ):
        if wanted in among:
            return LETTERS[among.index(wanted)]
    return answer


def _with_choices_settled(problems: list[Problem]) -> Iterator[Problem]:
    """Numbers are the options' texts if all can be, else positions from 0 if all can be, else from 1."""
    numbers = [(each, row.choices) for row in problems if row.choices for each in row.answers if INDEX.fullmatch(each)]
    are_texts = all(number in options for number, options in numbers)
    first = any(float(number) >= len(options) for number, options in numbers)
    for problem in problems:
        if options := problem.choices:
            places = [
                LETTERS.index(each)
                if each.isalpha()
                else options.index(each)
                if are_texts
                else int(float(each)) - first
                for each in problem.answers
            ]
            texts = [options[at] for at in places if options[at] and not LETTER.fullmatch(options[at])]
            problem = replace(problem, answers=(*dict.fromkeys([*(LETTERS[at] for at in places), *texts]),))
        yield problem
