"""`score`: the probability reward of responses that came from elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from rlpr_lite import rewards
from rlpr_lite.commands.common.measure import OnProgress
from rlpr_lite.commands.common.prepare import prepare, prepare_loaded
from rlpr_lite.commands.common.quality import RewardQuality, reward_quality
from rlpr_lite.config import ALL, REWARD_OPTIONS, SCORE_OPTIONS, columns, given
from rlpr_lite.errors import UserError
from rlpr_lite.model.hardware import releasing_memory
from rlpr_lite.model.policy import Policy
from rlpr_lite.reader import Source, read_problems
from rlpr_lite.records import Completion, Pooled, Problem, Rollout, Span
from rlpr_lite.rollout import Sampler, reference_of, spans_of
from rlpr_lite.runs.folder import run_of

_ROWS_AT_ONCE = 64
_TRUTHS = {
    "true": True,
    "1": True,
    "1.0": True,
    "yes": True,
    "false": False,
    "0": False,
    "0.0": False,
    "no": False,
}


@dataclass(frozen=True)
class RewardRow:
    r: float  # the reference's probability after the response's reasoning
    r_base: float  # the same with no reasoning, and with adapters off
    reward: float
    tokens: list[tuple[str, float]]  # the best reference's, with their probabilities
    entropy: float | None = field(repr=False)  # mean over the response's tokens, if asked for
    rollout: Rollout = field(repr=False)


class Scorer:
    """Gives responses the reward that training would. It is also a reward function for TRL's `reward_funcs`."""

    __name__ = "probability"  # what TRL logs it as

    def __init__(self, model: Any, tokenizer: Any = None, **options: Any) -> None:
        """`model` is a name or folder to load, or a loaded model, whose later updates are followed."""
        options, run = (
            given(options, SCORE_OPTIONS),
            run_of(Path(model).expanduser()) if isinstance(model, str | PathLike) else None,
        )
        trained = (run and "recipe" not in options and run.config()) or {"settings": {}, "recipe": {}}
        own = {name: trained["settings"][name] for name in REWARD_OPTIONS if name in trained["settings"]}
        if any(not term.reads_reference for term in rewards.parse_mix(options.get("reward", "probability"))):
            raise UserError("Only the rewards that read the reference score single responses: probability, likelihood.")
        options = own | options
        self._prepared = prepare(model, options) if tokenizer is None else prepare_loaded(model, tokenizer, options)
        constants = {name: value for name, value in trained["recipe"].items() if name not in ALL}
        self.recipe = replace(self._prepared.recipe(), **constants)
        self._answer_column = options.get("answer_column", "answer")
        self._baselines: dict[Problem, Pooled] = {}

    def score(self, question: str, answer: str | Sequence[str], response: str, cut_off: bool = False) -> RewardRow:
        """`cut_off` says that the response ran into a token limit."""
        return next(self.score_all(self._read([{"question": question, "answer": answer}]), [response], [cut_off]))

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float]:
        """TRL's call: texts or conversations, and the dataset's other columns, the references among them."""
        if self._answer_column not in columns:
            raise UserError(f"The dataset has no {self._answer_column!r} column. Give Scorer an answer_column.")
        rows = [
            {"prompt": prompt, "answer": answer}
            for prompt, answer in zip(prompts, columns[self._answer_column], strict=True)
        ]
        responses = [each if isinstance(each, str) else each[-1]["content"] for each in completions]
        cut_off = [bool(ids) and ids[-1] not in self._prepared.chat.stops for ids in columns.get("completion_ids", ())]
        return [row.reward for row in self.score_all(self._read(rows), responses, cut_off)]

    def _read(self, rows: list[dict[str, Any]]) -> list[Problem]:
        """A few rows cannot show what their lists mean, and a trainer's loop is no place to ask."""
        lists = None if all(isinstance(row["answer"], str) for row in rows) else "any"
        return read_problems(rows, keep_every_row=True, list_answers=self._prepared.settings.list_answers or lists)

    def score_all(
        self, problems: Sequence[Problem], responses: Sequence[str], cut_off: Sequence[bool] = (), entropy: bool = False
    ) -> Iterator[RewardRow]:
        rows = list(zip(problems, responses, cut_off or [False] * len(responses), strict=True))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = enumerate(rows[start : start + _ROWS_AT_ONCE], start + 1)
            yield from self._rewarded([self._rollout(number, *row) for number, row in batch], entropy)

    @cached_property
    def _policy(self) -> Policy:
        return self._prepared.load(self._prepared.placed())

    @cached_property
    def _sampler(self) -> Sampler:
        return self._prepared.sampler(self._policy)

    def _rollout(self, number: int, problem: Problem, response: str, cut_off: bool) -> Rollout:
        template, limit = self._prepared.template, self._prepared.source.context_length
        prompt, tokens = template.prompt(problem), template.response_tokens(response)
        length = max(len(span.inputs) for span in spans_of(template.splices(problem, prompt, tokens)))
        if limit is not None and max(length, len(prompt + tokens)) > limit:
            raise UserError(
                f"Row {number} is longer than the {limit:,} tokens that the model reads. Shorten or remove it."
            )
        return self._sampler.parse(problem, prompt, Completion(tokens, ()), cut_off)

    def _rewarded(self, rollouts: list[Rollout], entropy: bool) -> Iterator[RewardRow]:
        sampler = self._sampler
        if new := list({rollout.problem: None for rollout in rollouts if rollout.problem not in self._baselines}):
            self._baselines |= zip(new, sampler.baselines(new), strict=True)
        splices = [sampler.splices(rollout) for rollout in rollouts]
        own = [Span(each.prompt, each.completion.tokens) if entropy and each.text else None for each in rollouts]
        readings = sampler.read([*(span for row in splices for span in spans_of(row)), *filter(None, own)])
        for rollout, row, response in zip(rollouts, splices, own, strict=True):
            references = tuple(reference_of(splice, readings) for splice in row)
            rollout = replace(rollout, references=references, baseline=self._baselines[rollout.problem])
            reward = rewards.probability(self.recipe, rollout)
            tokens = rollout.best_reference.pieces(self._policy.tokenizer.decode) if rollout.best_reference else []
            mean_entropy = fmean(readings[response].entropies) if response else None
            yield RewardRow(rollout.r, rollout.r_base, reward, tokens, mean_entropy, rollout)


@dataclass(frozen=True)
class RewardTable:
    rows: list[RewardRow] = field(repr=False)
    quality: RewardQuality | None  # if the rows say which responses are correct


@releasing_memory
def score(model: str | Path, file: Source, *, on_progress: OnProgress | None = None, **options: Any) -> RewardTable:
    """Score rows of question, answer and response, in order."""
    problems = read_problems(file, keep_every_row=True, **columns(given(options, SCORE_OPTIONS)))
    extras = [{name.strip().lower(): value for name, value in problem.extra.items()} for problem in problems]
    responses = [_response(number, extra) for number, extra in enumerate(extras, 1)]
    labels = [_truth(number, extra, "correct") for number, extra in enumerate(extras, 1)]
    cut_off = [bool(_truth(number, extra, "cut_off")) for number, extra in enumerate(extras, 1)]
    labelled = any(label is not None for label in labels)
    rows, scorer = [], Scorer(model, **options)
    for row in scorer.score_all(problems, responses, cut_off, entropy=labelled):
        rows.append(row)
        if on_progress is not None:
            on_progress("Scoring", len(rows), len(problems))
    graded = [(row.rollout, row.entropy, label) for row, label in zip(rows, labels, strict=True) if label is not None]
    return RewardTable(rows, reward_quality(scorer.recipe, graded) if labelled else None)


def _response(number: int, extra: Mapping[str, Any]) -> str:
    if not isinstance(response := extra.get("response"), str | int | float):
        raise UserError(f"Row {number} has no response text. Each row needs question, answer and response.")
    return str(response)


def _truth(number: int, extra: Mapping[str, Any], column: str) -> bool | None:
    value = extra.get(column)
    text = "" if value is None else str(value).strip().lower()
    if text and text not in _TRUTHS:
        raise UserError(
            f"Row {number} has {value!r:.40} in its {column} column. Write true or false, or leave it empty."
        )
    return _TRUTHS.get(text)
