"""What flows between the stages: rows → problems → rollouts → scored groups → examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Problem:
    """One row of the user's data."""

    question: str  # all that the model is asked: context and lettered choices included
    answers: tuple[str, ...]  # any one of them is right
    system: str | None = None
    choices: tuple[str, ...] = ()  # multiple choice: the options' texts, lettered from A
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, metadata={"local": True})  # other columns
    group: str | None = field(default=None, compare=False)  # rows with one value stay on one side of a split
    cluster: int | None = field(default=None, compare=False)  # rows that give each other away share one
    reasoning: str | None = field(default=None, compare=False)  # a worked solution, without its final answer's marker


Tokens = tuple[int, ...]
Turns = tuple[tuple[str, str], ...]  # earlier ones: a question and its response


@dataclass(frozen=True)
class PromptStyle:
    """How a model is asked, and how an answer is set into its response. A run saves it."""

    name: str
    system: str = ""  # follows the row's own system message
    usual_system: str = ""  # what every training row had, for a question that comes with no system message
    instruction: str = ""  # the user's, which follows the question
    request: str = ""  # ours, which follows that
    examples: Turns = ()
    thinks: bool = False  # in think tags
    direct: bool = False  # it asks for no reasoning
    temperature: float = 0.0  # in use, as opposed to training
    cue: str = "The final answer is $\\boxed{"  # opens an answer for a model that does not know the tags
    frame: str = "joined"  # the answer touches its tags; or "spaced", as in run folders of formats 1 and 2

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> "PromptStyle":
        return cls(**{**saved, "examples": tuple(map(tuple, saved.get("examples", ())))})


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


class Spelling(NamedTuple):
    """One way of writing an answer, in `span.targets[start:stop]`. If its end is scored, a full stop follows."""

    span: Span
    start: int
    stop: int


@dataclass(frozen=True)
class Splice:
    """A reference answer put in the place of the model's own: context + opening + reference + ending."""

    context: Tokens  # the prompt and the sampled reasoning
    opening: Tokens  # ends the reasoning and opens the answer
    reference: Tokens  # as the user wrote it
    ending: Tokens  # closes the answer and the turn
    frames: tuple[tuple[Spelling, ...], ...]  # what is scored: its spellings after each way of opening it
    words: int


class Demonstration(NamedTuple):
    """A whole response to teach: reasoning, if there is any, and the reference after it."""

    prompt: Tokens
    splice: Splice

    @property
    def reasoning(self) -> Tokens:
        return self.splice.context[len(self.prompt) :]

    @property
    def response(self) -> Tokens:
        return self.reasoning + self.splice.opening + self.splice.reference + self.splice.ending


class Pooled(NamedTuple):
    """An answer's probability as one number, in each of three ways."""

    product: float = 0.0  # that it is written in any spelling, and ends there
    geometric: float = 0.0  # the same for each word
    arithmetic: float = 0.0  # the mean over the tokens of the likeliest spelling


@dataclass(frozen=True)
class Reference:
    """An accepted answer, scored."""

    splice: Splice
    pooled: Pooled
    tokens: Tokens  # of the likeliest spelling
    probabilities: tuple[float, ...]

    def pieces(self, decode: Callable[[Tokens], str]) -> list[tuple[str, float]]:
        """Each token's text and probability. A character of several tokens goes with the last of them."""
        texts = [decode(self.tokens[:count]).rstrip("\ufffd") for count in range(len(self.tokens) + 1)]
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
    baseline: Pooled | None = None  # the best answer's, with no reasoning, under the starting model
    pooling: str = "geometric"  # the field of Pooled that the reward reads

    @property
    def best_reference(self) -> Reference | None:
        """The one that is rewarded, and taught."""
        return max(self.references, key=lambda reference: getattr(reference.pooled, self.pooling), default=None)

    @property
    def r(self) -> float:
        return getattr(self.best_reference.pooled, self.pooling) if self.best_reference else 0.0

    @property
    def r_base(self) -> float:
        return getattr(self.baseline, self.pooling) if self.baseline else 0.0


class Rewards(NamedTuple):
    """What one term of a mix gives a group."""

    weight: float
    values: Sequence[float | None]  # None is "unknown"
    reads_reference: bool = False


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

    @property
    def ranked(self) -> list[Rollout]:
        """From the highest reward down."""
        return [each for each, _ in sorted(zip(self.rollouts, self.rewards, strict=True), key=lambda pair: -pair[1])]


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
    tokens: int  # by which the loss is divided
    on_policy: bool  # the weights have not moved since the sampling
