"""A table's rows → problems, with an account of what was used and what was skipped."""

from collections import defaultdict

from rlpr_lite.errors import UserError
from rlpr_lite.reader import cells
from rlpr_lite.reader.cells import SkipRow, as_text
from rlpr_lite.reader.choices import lettered, read_choices, settle_answers, to_letter
from rlpr_lite.reader.columns import Columns, cell, choose_columns
from rlpr_lite.reader.table import Request, Row, RowError, Table, check_size, log
from rlpr_lite.records import Problem

PLACES_SHOWN = 5


def to_problems(table: Table, request: Request) -> list[Problem]:
    if not table.rows:
        raise UserError(f"{table.name} has no rows. Give rows with a question and an answer.")
    for place, row in table.rows.items():
        if not isinstance(row, dict):
            raise UserError(f'{table.name}, {place}: expected an object like {{"question": …, "answer": …}}.')
    columns = choose_columns(table, request)
    problems: dict[str, Problem] = {}
    skipped: dict[str, list[str]] = defaultdict(list)
    reduced = 0
    for place, row in table.rows.items():
        try:
            problems[place], was_reduced = _to_problem(row, columns, request.need_answers)
            reduced += was_reduced
        except RowError as error:
            raise UserError(f"{table.name}, {place}: {error}") from None
        except SkipRow as reason:
            if request.keep_every_row:
                raise UserError(f"{table.name}, {place}: a row with {reason}. Mend or remove it.") from None
            skipped[str(reason)].append(place)
    skips = [_describe_skip(reason, places) for reason, places in skipped.items()]
    if not problems:
        raise UserError(f"{table.name}: no usable row, with {columns}: {'; '.join(skips)}. Check the columns.")
    log.info("%s: %s, %s", table.name, _rows(len(problems)), columns)
    if reduced:
        log.info("%s: kept only the final answer (#### or \\boxed) in %s", table.name, _rows(reduced))
    for skip in skips:
        log.warning("%s: %s", table.name, skip)
    return list((settle_answers(table.name, problems) if columns.choices else problems).values())


def _to_problem(row: Row, columns: Columns, need_answers: bool) -> tuple[Problem, bool]:
    """The problem, and whether a worked solution was reduced to its final answer."""
    check_size(row)
    system, question, reply = "", cell(row, columns.question), ""
    if columns.is_conversation:
        question = cells.as_list(question)
    if cells.is_conversation(question):
        system, question, reply = cells.split_conversation(question)
    if not (question := as_text(question)):
        raise SkipRow("no question")
    if columns.context or columns.input:
        context = cell(row, columns.context)
        passages = context if isinstance(context, list) else [context]
        question = "\n\n".join(filter(None, map(as_text, [*passages, question, cell(row, columns.input)])))
    system = system or as_text(cell(row, columns.system))

    typed = cells.accepted_answers(cell(row, columns.answer) if columns.answer else reply, columns.lists_are_sets)
    answers = [answer for answer in map(cells.final_answer, typed) if answer]
    if need_answers and not answers:
        raise SkipRow("no answer")
    was_reduced = answers != typed

    labelled = read_choices(row, columns) if columns.choices else {}
    if choices := tuple(labelled.values()):
        answers = [to_letter(answer, labelled) for answer in answers]
        if not question.endswith(options := lettered(choices)):
            question += f"\n\n{options}"
    extra = {name: cells.ordinary(value) for name, value in row.items() if name not in columns.used}
    group = as_text(cell(row, columns.group)) or None
    return Problem(question, tuple(dict.fromkeys(answers)), system or None, choices, extra, group), was_reduced


def _describe_skip(reason: str, places: list[str]) -> str:
    more = ", …" if len(places) > PLACES_SHOWN else ""
    return f"skipped {_rows(len(places))} with {reason} ({', '.join(places[:PLACES_SHOWN])}{more})"


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
