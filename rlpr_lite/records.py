"""What flows between the stages: rows → problems → rollouts → scored groups → examples."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any


@dataclass(frozen=True)
class Problem:
    """One row of the user's data."""

    question: str  # all that the model is asked: context and lettered choices included
    answers: tuple[str, ...]  # any one of them is right
    system: str | None = None
    choices: tuple[str, ...] = ()  # multiple choice: the options' texts, lettered from A
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)  # the row's other columns


Tokens = tuple[int, ...]
# For each accepted answer, its tokens' probabilities with no reasoning, under the starting model.
Baselines = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Span:
    """Tokens whose probabilities are wanted, after a context."""

    context: Tokens
    targets: Tokens

    @property
    def inputs(self) -> Tokens:
        """What the model must read to predict every target."""
        return self.context + self.targets[:-1]


@dataclass(frozen=True)
class Request:
    """A context to continue. The seed alone fixes the random draws, whatever else is in the batch."""

    context: Tokens
    max_tokens: int
    seed: int


@dataclass(frozen=True)
class Completion:
    tokens: Tokens  # with the stop token, where there is one
    log_probs: tuple[float, ...]  # at the sampling temperature


@dataclass(frozen=True)
class Splice:
    """A reference answer put in the place of the model's own: context + opening + reference + ending."""

    context: Tokens  # the prompt and the sampled reasoning
    opening: Tokens  # ends the reasoning and opens the answer
    reference: Tokens
    ending: Tokens  # closes the answer and the turn

    @property
    def span(self) -> Span:
        return Span(self.context + self.opening, self.reference)


@dataclass(frozen=True)
class Reference:
    """An accepted answer, and the probability of each of its tokens."""

    splice: Splice
    probabilities: tuple[float, ...]

    @property
    def mean(self) -> float:
        return fmean(self.probabilities)

    def pieces(self, decode: Callable[[Tokens], str]) -> list[tuple[str, float]]:
        """Each token's text and probability. A character of several tokens goes with the last of them."""
        tokens = self.splice.reference
        texts = [decode(tokens[:count]).rstrip("\ufffd") for count in range(len(tokens) + 1)]
        added = [after[len(before) :] for before, after in pairwise(texts)]
        return list(zip(added, self.probabilities, strict=True))


@dataclass(frozen=True)
class Rollout:
    """One response to a problem, with all that a reward may need."""

    problem: Problem
    prompt: Tokens
    completion: Completion  # sampled tokens only
    text: str
    cut_off: bool
    tagged: bool  # it has a pair of answer tags
    well_formed: bool  # each tag of the template occurs once, in order
    unaided: bool  # an answer could be extracted without our closing
    answer: str | None  # the model's own, after our closing if that was asked for
    references: tuple[Reference, ...] = ()  # after this reasoning, under the current policy
    baselines: Baselines = ()

    @property
    def best_reference(self) -> Reference | None:
        return max(self.references, key=lambda reference: reference.mean, default=None)

    @property
    def r(self) -> float:
        return self.best_reference.mean if self.best_reference else 0.0

    @property
    def r_base(self) -> float:
        return max(map(fmean, self.baselines), default=0.0)


@dataclass(frozen=True)
class Group:
    """The responses to one problem, scored against each other."""

    rollouts: tuple[Rollout, ...]
    rewards: tuple[float, ...]
    advantages: tuple[float, ...]
    reward_std: float

    @property
    def problem(self) -> Problem:
        return self.rollouts[0].problem


@dataclass(frozen=True)
class Example:
    """Tokens to learn from. Each target has an advantage and a supervised weight."""

    span: Span
    advantages: tuple[float, ...]
    weights: tuple[float, ...]
    sampled_log_probs: tuple[float, ...] = ()  # none, for tokens that we inserted


@dataclass(frozen=True)
class Batch:
    """The examples of one update."""

    examples: list[Example]
    tokens: int  # sampled ones, by which the loss is divided
    on_policy: bool  # the weights have not moved since the sampling
    unsampled_rows: int = 0
