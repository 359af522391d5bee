"""What flows between the stages: rows → problems → rollouts → scored groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Problem:
    """One row of the user's data."""

    question: str  # all that the model is asked: context and lettered choices included
    answers: tuple[str, ...]  # any one of them is right
    system: str | None = None
    choices: tuple[str, ...] = ()  # multiple choice: the options' texts, lettered from A
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the row's other columns
