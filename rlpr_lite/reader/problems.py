"""A table's rows → problems, with an account of what was used and what was skipped."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader import choices, conversations
from rlpr_lite.reader.answers import answer_items, as_one_answer, check_alternatives, unclear_list
from rlpr_lite.reader.cells import as_list, as_passage, as_text, cell, ordinary
from rlpr_lite.reader.choices import Options, Pick
from rlpr_lite.reader.columns import Columns, Pool, choose_columns
from rlpr_lite.reader.solutions import reasoning_in, solved
from rlpr_lite.reader.table import Request, Row, RowError, SkipRow, Table, check_unpacked, listing, log, row_size
from rlpr_lite.reader.unused import question_about
from rlpr_lite.records import Problem

PLACES_SHOWN = 5


@dataclass(slots=True)
class Draft:
    """A row as far as it can be read alone. What its answers mean may depend on the whole table."""

    system: str
    question: str
    answers: list[str]
    reasoning: str
    group: str
    options: Options
    picks: list[list[Pick]]  # for each answer
    is_unclear_list: bool
    was_reduced: bool


def check_rows(table: Table) -> None:
    """Before anything walks through their values."""
    if not table.rows:
        raise UserError(f"{table.name} has no rows. Give rows with a question and an answer.")
    size = 0
    for place, row in table.rows.items():
        try:
            if not isinstance(row, dict):
                raise RowError('expected an object like {"question": …, "answer": …}.')
            size += row_size(row)
        except RowError as error:
            raise UserError(f"{table.name}, {place}: {error}") from None
    if table.is_file:  # rows may share a text that the file holds once
        check_unpacked(table.name, size)


def to_problems(pool: Pool, request: Request) -> dict[str, Problem]:
    """By the places of their rows."""
    table, columns = pool.table, choose_columns(pool, request)
    drafts, skips = _drafts(table, columns, request)
    _settle_choices(table.name, {place: draft for place, draft in drafts.items() if draft.options}, request)
    _settle_lists(table.name, drafts, request)
    problems = {place: _problem(draft, table.rows[place], columns) for place, draft in drafts.items()}
    if question := question_about(table, columns, problems):
        raise UserError(question)
    unused = f"; not used: {listing(columns.left)}" if columns.left else ""
    log.info("%s: %s, %s%s", table.name, _rows(len(problems)), columns, unused)
    if reduced := sum(draft.was_reduced for draft in drafts.values()):
        log.info("%s: took the final answer from a worked solution in %s", table.name, _rows(reduced))
    for skip in skips:
        log.warning("%s: %s", table.name, skip)
    return problems


def _drafts(table: Table, columns: Columns, request: Request) -> tuple[dict[str, Draft], list[str]]:
    drafts: dict[str, Draft] = {}
    skipped: dict[str, list[str]] = defaultdict(list)
    for place, row in table.rows.items():
        try:
            drafts[place] = _draft(place, row, columns, request)
        except RowError as error:
            raise UserError(f"{table.name}, {place}: {error}") from None
        except SkipRow as reason:
            if request.keep_every_row:
                raise UserError(f"{table.name}, {place}: a row with {reason}. Mend or remove it.") from None
            skipped[str(reason)].append(place)
    skips = [_describe_skip(reason, places) for reason, places in skipped.items()]
    if not drafts:
        raise UserError(
            f"{table.name}: no usable row, with {columns}: {'; '.join(skips)}. "
            "Mend the rows, or name other columns with --question-column or --answer-column."
        )
    return drafts, skips


def _draft(place: str, row: Row, columns: Columns, request: Request) -> Draft:
    asked = cell(row, columns.question)
    asked = as_list(asked) if columns.is_conversation else asked
    system, question, reply = _prompt(asked, row, columns)
    options = choices.read_options(row, columns.choices, columns.labels) if columns.choices else {}
    if options and not question.endswith(listed := choices.lettered(options.values())):
        question += f"\n\n{listed}"

    given = cell(row, columns.answer) if columns.answer else reply
    typed, is_unclear = answer_items(given, columns.lists_are_sets, bool(options), request.list_answers)
    answers, reasoning = [], ""
    for text in typed:
        answer, working = solved(text)
        if answer:
            answers.append(answer)
            reasoning = reasoning or working
    if request.need_answers and not answers:
        raise SkipRow("no answer")
    if columns.response and isinstance(response := row.get(columns.response), str):
        reply = response
    if answers and (columns.reasoning or reply or isinstance(given, list)):
        reasoning = _reasoning(row, columns, asked, given, reply, answers[0]) or reasoning
    picks = [choices.picks_in(place, answer, options) for answer in answers] if options else []
    group = as_text(cell(row, columns.group)) if columns.group else ""
    was_reduced = bool(answers) and answers != typed
    return Draft(system, question, answers, reasoning, group, options, picks, is_unclear, was_reduced)


def _prompt(asked: Any, row: Row, columns: Columns) -> tuple[str, str, str]:
    """The system prompt, the question with its context, and a conversation's closing reply."""
    system, question, reply = "", asked, ""
    if not isinstance(asked, str) and conversations.is_objects(asked):
        system, question, reply = conversations.split_conversation(asked)
    if not (question := as_text(question)):
        raise SkipRow("no question")
    if columns.input and (after := as_text(cell(row, columns.input))):
        question += f"\n\n{after}"
    if columns.history and (earlier := conversations.history_messages(cell(row, columns.history))):
        own, question, _ = conversations.split_conversation([*earlier, {"role": "user", "content": question}])
        system = system or own
    for name in reversed(columns.context):
        if passage := as_passage(cell(row, name)):
            question = f"{passage}\n\n{question}"
    if columns.system and (apart := as_text(cell(row, columns.system))) not in system:
        system = f"{apart}\n\n{system}".strip()
    return system, question, reply


def _reasoning(row: Row, columns: Columns, asked: Any, given: Any, reply: str, answer: str) -> str:
    """From its own column, from beside a reply, or from a reply that reaches the answer column's result."""
    written = columns.reasoning and as_passage(cell(row, columns.reasoning), "\n")
    if written := written or conversations.separate_thinking(given if columns.answer else asked):
        return reasoning_in(written, answer)
    if not columns.answer:
        return ""
    try:
        result, working = solved(as_text(reply))
    except (SkipRow, RowError):
        return ""
    return (conversations.separate_thinking(asked) or working) if result == answer else ""


def _settle_choices(name: str, drafts: dict[str, Draft], request: Request) -> None:
    every_pick = [pick for draft in drafts.values() for picks in draft.picks for pick in picks]
    indices = iter(choices.settled(name, every_pick, request))
    for place, draft in drafts.items():
        alternatives = list({tuple([next(indices) for _ in picks]): None for picks in draft.picks})
        if len(alternatives) > 1:
            if not request.list_answers:
                raise unclear_list(name, place, draft.answers)
            if request.list_answers == "all":
                alternatives = [tuple({index: None for each in alternatives for index in each})]
        draft.answers, draft.is_unclear_list = choices.choice_answers(alternatives, draft.options), False


def _settle_lists(name: str, drafts: dict[str, Draft], request: Request) -> None:
    lists = {place: draft.answers for place, draft in drafts.items() if draft.is_unclear_list and draft.answers}
    if request.list_answers == "all":
        for place, parts in lists.items():
            drafts[place].answers = [as_one_answer(parts)]
    elif not request.list_answers:
        check_alternatives(name, lists)


def _problem(draft: Draft, row: Row, columns: Columns) -> Problem:
    answers = tuple(draft.answers if len(draft.answers) < 2 else dict.fromkeys(draft.answers))
    used = columns.in_problem
    extra = {name: ordinary(value) for name, value in row.items() if name not in used}
    options, group, reasoning = tuple(draft.options.values()), draft.group or None, draft.reasoning or None
    return Problem(draft.question, answers, draft.system or None, options, extra, group, reasoning=reasoning)


def _describe_skip(reason: str, places: list[str]) -> str:
    more = ", …" if len(places) > PLACES_SHOWN else ""
    return f"skipped {_rows(len(places))} with {reason} ({', '.join(places[:PLACES_SHOWN])}{more})"


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
