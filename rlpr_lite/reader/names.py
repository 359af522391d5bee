"""The usual names of columns."""

import re
from collections.abc import Iterable

from rlpr_lite.reader.table import Request, typeable

CONVERSATIONS = {"messages", "conversations", "conversation"}
QUESTIONS = CONVERSATIONS | {
    *("question", "questions", "question_stem", "prompt", "problem", "instruction", "input", "query"),
}
ANSWER_SETS = {"answers", "references", "targets", "accepted_answers", "golden_answers", "ideal"}
ANSWERS = ANSWER_SETS | {
    *("answer", "reference", "output", "target", "solution", "ground_truth", "gold_answer", "final_decision"),
    *("final_answer", "correct_answer", "reference_answer", "expected_answer", "answer_key", "answerkey"),
    "reward_model.ground_truth",
}
LAST_RESORT_ANSWERS = {"response", "completion", "label"}  # beside an answer, these mean something else
CITATIONS = {"reference", "references"}  # beside a response, these may be where it came from
PAIRS = (("front", "back"), ("term", "definition"), ("q", "a"))  # question and answer, only when both are there
CONTEXTS = {"context", "contexts", "passage", "passages", "body", "story"}
SYSTEMS = {"system", "system_prompt"}
CHOICES = {"choices", "options"}
REASONINGS = {
    *("reasoning", "rationale", "explanation", "solution", "worked_solution", "long_answer"),
    *("chain_of_thought", "cot", "thinking", "reasoning_content"),
}
SCORED = {"response", "correct", "cut_off", "model_answer"}  # a model's work on the row, and no part of it


def fold(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", typeable(str(name)).strip().lower())


def question_names(request: Request) -> set[str]:
    return QUESTIONS | {fold(request.question_column or "question")}


def answer_names(request: Request) -> set[str]:
    return ANSWERS | LAST_RESORT_ANSWERS | {fold(request.answer_column or "answer")}


def count_roles(names: Iterable[object], request: Request) -> int:
    """How many of question and answer these names cover: what tells a header from a title."""
    folded = set(map(fold, names))
    if any(folded.issuperset(pair) for pair in PAIRS):
        return 2
    return bool(folded & question_names(request)) + bool(folded & answer_names(request))
