"""Which column plays which part."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.reader.cells import is_conversation
from rlpr_lite.reader.table import Request, Row, Table, listing

QUESTIONS = {"question", "questions", "prompt", "problem", "instruction", "input", "query"}
CONVERSATIONS = {"messages", "conversations", "conversation"}
ANSWER_SETS = {"answers", "references", "targets", "accepted_answers"}
ANSWERS = ANSWER_SETS | {
    *("answer", "reference", "output", "target", "solution", "ground_truth", "reward_model.ground_truth"),
    *("final_answer", "correct_answer", "reference_answer", "expected_answer", "answer_key", "answerkey"),
}
LAST_RESORT_ANSWERS = {"response", "completion", "label"}  # beside an answer, these mean something else


@dataclass(frozen=True)
class Columns:
    question: str
    answer: str | None
    input: str | None  # Alpaca's: it follows the instruction
    context: str | None
    system: str | None
    choices: tuple[str, ...]  # one column of lists, or a column for each letter
    group: str | None = None  # it may have another part too

    @cached_property
    def used(self) -> set[str | None]:
        return {self.question, self.answer, self.input, self.context, self.system, *self.choices}

    @cached_property
    def lists_are_sets(self) -> bool:
        return fold(self.answer) in ANSWER_SETS

    @cached_property
    def is_conversation(self) -> bool:
        return fold(self.question) in CONVERSATIONS

    def __str__(self) -> str:
        single = [f"{part} from {name!r}" for part, name in vars(self).items() if isinstance(name, str)]
        return ", ".join(single + ([f"choices from {listing(self.choices)}"] if self.choices else []))


def fold(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def count_roles(names: Iterable[object], request: Request) -> int:
    """How many of question and answer these names cover: what tells a header from a title."""
    folded = set(map(fold, names))
    questions = QUESTIONS | CONVERSATIONS | {fold(request.question_column or "question")}
    answers = ANSWERS | LAST_RESORT_ANSWERS | {fold(request.answer_column or "answer")}
    return bool(folded & questions) + bool(folded & answers)


def cell(row: Row, column: str | None) -> Any:
    """The value in `column`, where `a.b` is the field b of the object in a."""
    if column is None:
        return None
    if column in row or "." not in column:
        return row.get(column)
    outer, inner = column.split(".", 1)
    return cell(row[outer], inner) if isinstance(row.get(outer), dict) else None


def choose_columns(table: Table, request: Request) -> Columns:
    rows = table.rows.values()
    names = list({name: None for row in rows for name in row})
    for nested in ("reward_model.ground_truth", request.question_column, request.answer_column, request.group_column):
        if nested and "." in nested and nested not in names and any(cell(r, nested) is not None for r in rows):
            names.append(nested)
    free = list(names)

    def take(part: str, usual: Collection[str], remedy: str = "Rename the others.") -> str | None:
        found = [name for name in free if fold(name) in usual]
        if len(found) > 1:
            raise UserError(f"{table.name}: each of {listing(found)} could be the {part}. {remedy}")
        return free.pop(free.index(found[0])) if found else None

    def missing(what: str, part: str) -> UserError:
        return UserError(f"{table.name}: no {what} among {listing(names)}. Name one with --{part}-column.")

    def take_named(part: str, name: str | None) -> str | None:
        if name in free:
            return free.pop(free.index(name))
        if name and not (name := take(part, {fold(asked := name)})):
            raise missing(f"column {asked!r}", part)
        return name

    question = take_named("question", request.question_column)
    answer = take_named("answer", request.answer_column)
    is_alpaca = "instruction" in map(fold, [question] if question else free)
    alpaca_input = take("input", {"input"}) if is_alpaca else None
    question = question or take("question", QUESTIONS | CONVERSATIONS, "Choose with --question-column.")
    if not question:
        raise missing("question column", "question")
    answer = answer or take("answer", ANSWERS, "Choose with --answer-column.")
    if not answer and fold(question) not in CONVERSATIONS:
        # Where every row is kept, the response is the thing being scored.
        last_resort = LAST_RESORT_ANSWERS - ({"response"} if request.keep_every_row else set())
        answer = take("answer", last_resort, "Choose with --answer-column.")
        if not answer and request.need_answers and not any(is_conversation(cell(r, question)) for r in rows):
            raise missing("answer column", "answer")
    context = take("context", {"context", "passage"})
    system = take("system prompt", {"system", "system_prompt"})
    listed = take("choices", {"choices", "options"})
    lettered = []
    for letter in "" if listed else ascii_lowercase:
        if not (name := take("choice", {start + letter for start in ("", "option_", "choice_")})):
            break
        lettered.append(name)
    # Columns a and b alone are more often the operands of a sum than its choices.
    are_choices = len(lettered) > 2 or (len(lettered) == 2 and lettered != ["a", "b"])
    choices = (listed,) if listed else tuple(lettered if are_choices else ())
    free, named = list(names), request.group_column
    group = take_named("group", named) if request.need_group or fold(named) in map(fold, names) else None
    return Columns(question, answer, alpaca_input, context, system, choices, group)
