"""Which column plays which part."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from string import ascii_uppercase as LETTERS
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader import names as usual
from rlpr_lite.reader.cells import cell, is_empty
from rlpr_lite.reader.conversations import is_history, is_objects
from rlpr_lite.reader.names import fold
from rlpr_lite.reader.table import Request, Table, column_flags, listing, log

OPTION_COLUMN = re.compile(r"(?:option|choice)_?(\d\d?|[a-z])|([a-z])")
ONE_WORD = re.compile(r"[A-Za-z_-]+")
QUESTION_FIELDS = {"stem", "text", "question"}
# Once the user has named one field of an object, each of the others is a column.
QUESTIONS = usual.QUESTIONS | {f"{name}.{field}" for name in usual.QUESTIONS for field in QUESTION_FIELDS}
CONTEXTS = usual.CONTEXTS | {f"{name}.{field}" for name in usual.CONTEXTS for field in usual.CONTEXTS}
ROWS_COMPARED = 100


@dataclass(frozen=True)
class Columns:
    question: str
    answer: str | None
    input: str | None  # Alpaca's: it follows the instruction
    history: str | None
    system: str | None
    reasoning: str | None
    response: str | None  # beside the answer: a worked solution, where it reaches that answer
    group: str | None  # it may have another part too
    context: tuple[str, ...]
    choices: tuple[str, ...]  # one column of lists, or a column for each option
    labels: Sequence[str]  # of the options that have a column each
    left: tuple[str, ...]  # with no part, and no decision by the user

    @cached_property
    def in_problem(self) -> set[str | None]:
        """Reward functions get the rest."""
        return {self.question, self.answer, self.input, self.history, self.system, *self.context, *self.choices}

    @cached_property
    def lists_are_sets(self) -> bool:
        return fold(self.answer) in usual.ANSWER_SETS

    @cached_property
    def is_conversation(self) -> bool:
        return fold(self.question) in usual.CONVERSATIONS

    def __str__(self) -> str:
        parts = ("question", "answer", "input", "context", "history", "system", "choices", "reasoning", "group")
        found = ((part, getattr(self, part)) for part in parts)
        return ", ".join(
            f"{part} from {listing([name] if isinstance(name, str) else name)}" for part, name in found if name
        )


class Pool:
    """A table's columns, from which each part takes its own."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = _keys(table.rows.values())
        self.free = list(self.names)

    def values(self, name: str) -> Iterable[Any]:
        return (value for row in self.table.rows.values() if not is_empty(value := cell(row, name)))

    def first(self, name: str | None) -> Any:
        return next(iter(self.values(name)), None) if name else None

    def fields(self, name: str) -> list[str]:
        objects = (value for value in self.values(name) if isinstance(value, dict))
        return [f"{name}.{key}" for key in _keys(objects)] if isinstance(self.first(name), dict) else []

    def find(self, wanted: str, among: Sequence[str] | None = None) -> str | None:
        """A column, or a field within one, by the user's spelling of its name."""
        among = self.names if among is None else among
        if wanted in among:
            return wanted
        if same := [name for name in among if fold(name) == fold(wanted)]:
            return same[0]
        outer = (name for name in among if fold(wanted).startswith(fold(name) + "."))
        return next(filter(None, (self.find(wanted, self.fields(name)) for name in outer)), None)

    def take(self, name: str) -> str:
        """Taking a field leaves its object's other fields to be accounted for."""
        while outer := next((each for each in self.free if name.startswith(f"{each}.") and self.fields(each)), None):
            self.free.remove(outer)
            self.free += self.fields(outer)
        self.free = [each for each in self.free if each != name]
        return name

    def take_named(self, wanted: Iterable[str | None]) -> list[str]:
        return [self.take(name) for each in wanted if each is not None and (name := self.find(each)) is not None]

    def matching(self, known: Collection[str]) -> list[str]:
        return [name for name in self.free if fold(name) in known]

    def filled(self, names: list[str]) -> list[str]:
        return [name for name in names if self.first(name) is not None]

    def take_one(self, part: str, found: list[str], flag_part: str | None = None) -> str | None:
        if len(found) > 1 and len(found := self.filled(found) or found[:1]) > 1:
            flags = (column_flags(flag_part or part, name) for name in found)
            remedy = "Leave out all but one, with" if flag_part == "ignore" else "Choose with"
            raise UserError(
                f"{self.table.name}: each of {listing(found)} could be the {part}. {remedy} {' or '.join(flags)}."
            )
        return self.take(found[0]) if found else None

    def take_field(self, name: str, known: Collection[str]) -> str:
        """The field of an object that holds the text, where its name says so."""
        fields = self.fields(name)
        found = [field for field in fields if fold(field.rpartition(".")[2]) in known]
        if len(found) != 1:
            return name
        self.free += [field for field in fields if field not in found]
        return found[0]


def _keys(rows: Iterable[dict[str, Any]]) -> list[str]:
    keys: dict[str, Any] = {}
    for row in rows:
        keys.update(row)
    return [key for key in keys if isinstance(key, str)]


def check_named(pools: Sequence[Pool], request: Request) -> None:
    """Files may differ in their columns, so a name is a mistake only if none of them has it."""
    named: dict[str, Sequence[str | None]] = {"question": [request.question_column], "answer": [request.answer_column]}
    optional: dict[str, Sequence[str | None]] = {"context": request.context_column, "choices": request.choices_column}
    optional["reasoning"] = [request.reasoning_column]
    named |= optional
    wanted = [(part, name, pools) for part, names in named.items() for name in names]
    if request.need_group:  # a file without it would have its groups split
        wanted += [("group", request.group_column, [pool]) for pool in pools]
    for part, name, among in wanted:
        if name and not any(pool.find(name) for pool in among):
            absence = f"{among[0].table.name}: no column {name!r} among {listing(among[0].names, 30)}"
            if request.need_named or part not in optional:
                raise UserError(f"{absence}. Name one with --{part}-column.")
            log.warning(absence)


def choose_columns(pool: Pool, request: Request) -> Columns:
    pool.take_named(request.ignore_column)
    question, answer, reasoning = (
        next(iter(pool.take_named([name])), None)
        for name in (request.question_column, request.answer_column, request.reasoning_column)
    )
    context, choices = pool.take_named(request.context_column), pool.take_named(request.choices_column)
    if not question and not pool.matching(QUESTIONS):
        question, answer = _pair(pool, answer, request)
    asking = {*map(fold, [question] if question else pool.matching(QUESTIONS))}
    is_alpaca = asking - {"input"} == {"instruction"}
    alpaca_input = pool.take_one("input", pool.matching({"input"}), "ignore") if is_alpaca else None
    question = pool.take_field(question or _question(pool), QUESTION_FIELDS)
    answer = answer or _answer(pool, question, request)
    _refuse_objects(pool, question, answer)
    found = [pool.take_field(pool.take(name), usual.CONTEXTS) for name in pool.matching(CONTEXTS)]
    system = pool.take_one("system prompt", pool.matching(usual.SYSTEMS), "ignore")
    history = pool.take_one("history", [name for name in pool.matching({"history"}) if is_history(pool.first(name))])
    choices, labels = (choices, LETTERS) if choices else _choices(pool, question)
    reasoning = reasoning or pool.take_one("reasoning", _reasonings(pool))
    group = next(iter(pool.take_named([request.group_column])), None)
    left = tuple(name for name in pool.free if name != group and not _is_settled(name, request))
    response = None if request.keep_every_row else next(iter(pool.matching({"response"})), None)
    single = (question, answer, alpaca_input, history, system, reasoning, response, group)
    return Columns(*single, (*found, *context), tuple(choices), labels, left)


def _reasonings(pool: Pool) -> list[str]:
    """A column of single words, such as "deduction", only says what kind of reasoning a row needs."""
    found = pool.matching(usual.REASONINGS)
    return [name for name in found if not all(ONE_WORD.fullmatch(str(value)) for value in pool.values(name))]


def _is_settled(name: str, request: Request) -> bool:
    """Rivals of a column that the user chose, and what belongs to the answer, are no part of the question."""
    outer = fold(name).partition(".")[0]
    return (
        fold(name) in usual.SCORED
        or (
            outer in (usual.ANSWERS - usual.CITATIONS) | {"reward_model"} and bool(request.answer_column or "." in name)
        )
        or (outer in usual.REASONINGS and bool(request.reasoning_column))
    )


def _pair(pool: Pool, answer: str | None, request: Request) -> tuple[str, str | None]:
    """Question and answer where no column has a question's name."""
    names = [*pool.free, *filter(None, [answer])]
    by_position = [("1", "2")] if {*names} <= {"1", "2"} and not request.header else []
    for pair in (*usual.PAIRS, *by_position):
        front, back = (pool.find(name, names) for name in pair)
        if front and front != answer and (back or pair in by_position):
            return pool.take(front), answer or (back and pool.take(back))
    has_answer = answer or pool.matching(usual.answer_names(request)) or not request.need_answers
    raise _missing(pool, ["question"] if has_answer else ["question", "answer"])


def _missing(pool: Pool, parts: list[str]) -> UserError:
    names = [each for name in pool.names for each in pool.fields(name) or [name]]
    header = pool.table.header_place
    return UserError(
        f"{pool.table.name}: no {' or '.join(parts)} column among {listing(names, 30)}{f' {header}' * bool(header)}. "
        f"Name {'them' if len(parts) > 1 else 'one'} with {' and '.join(f'--{part}-column' for part in parts)}"
        f"{', or add --no-header if that line is a row' if header else ''}."
    )


def _question(pool: Pool) -> str:
    found = pool.matching(QUESTIONS)
    if len(found) > 1 and len(found := pool.filled(found) or found[:1]) > 1:
        *others, last = sorted(found, key=lambda name: fold(name) in {"question", *usual.CONVERSATIONS})
        raise UserError(
            f"{pool.table.name}: each of {listing(found)} could be the question. To ask {listing([last])}, add "
            f"{column_flags('context', *others)} to keep the rest, or {column_flags('ignore', *others)} to drop it."
        )
    if not found:
        raise _missing(pool, ["question"])
    return pool.take(found[0])


def _answer(pool: Pool, question: str, request: Request) -> str | None:
    nested = pool.find("reward_model.ground_truth")
    found = list(dict.fromkeys([*pool.matching(usual.ANSWERS), *filter(None, [nested])]))
    # Where every row is kept, the response is the thing being scored.
    last_resort = usual.LAST_RESORT_ANSWERS - ({"response"} if request.keep_every_row else set())
    if not found and fold(question) not in usual.CONVERSATIONS:
        found = pool.matching(last_resort)
        if not found and request.need_answers and not any(map(is_objects, pool.values(question))):
            raise _missing(pool, ["answer"])
    else:
        found = pool.filled(found) or pool.filled(pool.matching({"label"})) or found
        if len(found) == 2:
            found = _without_worked_solution(pool, found)
        if found and fold(found[0]) in usual.CITATIONS and not pool.matching({"correct"}):
            found += pool.filled(pool.matching(last_resort & {"response"}))
    if len(found) == 2 and sum(fold(name) in usual.CITATIONS for name in found) == 1:
        other, cited = sorted(found, key=lambda name: fold(name) in usual.CITATIONS)
        raise UserError(
            f"{pool.table.name}: each of {listing(found)} could be the answer. If {listing([other])} is, add "
            f"{column_flags('context', cited)} to show the other first, or {column_flags('ignore', cited)}. "
            f"If not, add {column_flags('answer', cited)}."
        )
    return pool.take_one("answer", found)


def _without_worked_solution(pool: Pool, pair: list[str]) -> list[str]:
    """A solution that is no shorter than the answer beside it is that answer's working."""
    answer, solution = sorted(pair, key=lambda name: fold(name) == "solution")

    def mean_length(name: str) -> float:
        lengths = [len(str(value)) for value in islice(pool.values(name), ROWS_COMPARED)]
        return sum(lengths) / len(lengths)

    is_working = fold(solution) == "solution" and fold(answer) not in usual.CITATIONS
    return [answer] if is_working and mean_length(solution) >= mean_length(answer) else pair


def _refuse_objects(pool: Pool, question: str, answer: str | None) -> None:
    for part, name in (("question", question), ("answer", answer)):
        fields = pool.fields(name) if name else []
        if fields and not (part == "answer" and f"{name}.text" in fields):
            raise UserError(
                f"{pool.table.name}: the {part} is an object with {listing(fields)}. "
                f"Name the field that holds it, as in {column_flags(part, fields[0])}."
            )


def _choices(pool: Pool, question: str) -> tuple[list[str], Sequence[str]]:
    """The columns, and the labels that their names give the options."""
    outer = question.rpartition(".")[0]
    lists = pool.matching(usual.CHOICES | {fold(f"{outer}.{name}") for name in usual.CHOICES})
    if listed := pool.take_one("choices", lists):
        return [listed], LETTERS
    labelled = {
        (found[1] or found[2]).upper(): name for name in pool.free if (found := OPTION_COLUMN.fullmatch(fold(name)))
    }
    for series in (LETTERS, *([str(first + count) for count in range(len(LETTERS))] for first in (0, 1))):
        labels = series[: next((count for count, label in enumerate(series) if label not in labelled), None)]
        columns = [labelled[label] for label in labels]
        # Columns a and b alone are more often the operands of a sum than its choices.
        if len(columns) > 1 and columns != ["a", "b"]:
            return [pool.take(name) for name in columns], labels
    return [], LETTERS
