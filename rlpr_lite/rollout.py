"""Problems → rollouts: sample, close, and read the reference's probability while the cache is warm."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.matching import extract_answer, marked_answer, without_mentions
from rlpr_lite.model.engine import Watch, Wave
from rlpr_lite.model.policy import Policy
from rlpr_lite.records import Baselines, Completion, Problem, Reference, Request, Rollout, Span, Splice, Tokens
from rlpr_lite.template import ANSWER, CUE, END_ANSWER, Template

CLOSING_TOKENS = 48  # room for an opening and an ending, even a byte at a time
ANSWER_TOKENS = 32  # room for an answer after our closing, beyond the reference's own length
LONGEST_BARE_ANSWER = 200  # characters after </think>, with no tags or box


def seed_for(*parts: object) -> int:
    """Randomness is a function of what it is for, so a resumed run has no generator state to restore."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


def longest_reference(template: Template, problem: Problem) -> int:
    return max((len(splice.reference) for splice in template.splices((), (), problem.answers)), default=0)


def probabilities(log_probs: Sequence[float]) -> tuple[float, ...]:
    if any(map(math.isnan, log_probs)):
        raise UserError(
            "The model's output is not a number: its precision overflowed, or training diverged. "
            "Use --dtype float32 or bfloat16, or a lower --lr."
        )
    return tuple(map(math.exp, log_probs))


class _Row(NamedTuple):
    problem: Problem
    request: Request
    answer_room: int


class Sampler:
    def __init__(
        self, policy: Policy, template: Template, max_new_tokens: int, temperature: float, close: bool
    ) -> None:
        self._policy, self._template = policy, template
        self._budget, self._temperature, self._close = max_new_tokens, temperature, close

    def groups(
        self,
        problems: Sequence[Problem],
        seeds: Sequence[int],
        size: int,
        baselines: Sequence[Baselines] = (),
        *,
        answer: bool,
        watch: Watch | None = None,
    ) -> Iterator[list[Rollout]]:
        """`size` rollouts a problem, in order. Given `baselines`, the references are scored too.

        With `answer`, a response that gives none is closed, and the model is asked for one.
        """
        rows, budget = [], self._budget
        for problem, seed in zip(problems, seeds, strict=True):
            prompt, room = self._template.prompt(problem), longest_reference(self._template, problem) + ANSWER_TOKENS
            rows += [_Row(problem, Request(prompt, budget, seed_for(seed, sample)), room) for sample in range(size)]
        room = budget + CLOSING_TOKENS + max((row.answer_room for row in rows), default=0)
        length = room + max((len(row.request.context) for row in rows), default=0)
        wave = partial(self._wave, room=room, score=bool(baselines), answer=answer, watch=watch)
        rollouts = iter(self._policy.in_waves(wave, rows, length))
        for own in baselines or [()] * len(problems):
            yield [replace(rollout, baselines=own) for rollout in islice(rollouts, size)]

    def baselines(self, problems: Sequence[Problem]) -> list[Baselines]:
        """What r′ is made of."""
        splices = [self._template.splices(self._template.prompt(each), (), each.answers) for each in problems]
        with self._policy.as_started():
            readings = iter(self._policy.read([splice.span for row in splices for splice in row]))
        return [tuple(probabilities(next(readings).log_probs) for _ in row) for row in splices]

    def parse(self, problem: Problem, prompt: Tokens, completion: Completion, cut_off: bool) -> Rollout:
        text = self._template.text(completion.tokens)
        tagged = END_ANSWER in without_mentions(text).partition(ANSWER)[2]
        answer = extract_answer(text)
        if answer and not marked_answer(text) and (cut_off or "\n" in answer or len(answer) > LONGEST_BARE_ANSWER):
            answer = None  # after </think> came prose, which gets the closing as any other model's would
        well_formed = self._template.is_well_formed(text)
        return Rollout(problem, prompt, completion, text, cut_off, tagged, well_formed, answer is not None, answer)

    def splices(self, rollout: Rollout) -> list[Splice]:
        if not (rollout.tagged or self._close):
            return []
        return self._template.splices(rollout.prompt, rollout.completion.tokens, rollout.problem.answers)

    def _wave(self, rows: Sequence[_Row], room: int, score: bool, answer: bool, watch: Watch | None) -> list[Rollout]:
        stops = self._template.stops
        with self._policy.wave([row.request.context for row in rows], room) as wave:
            sampled = wave.sample(dict(enumerate(row.request for row in rows)), self._temperature, stops, watch)
            probabilities([sum(completion.log_probs) for completion in sampled.values()])
            rollouts = [
                self.parse(row.problem, row.request.context, sampled[index], sampled[index].tokens[-1] not in stops)
                for index, row in enumerate(rows)
            ]
            if score:
                rollouts = self._scored(wave, rollouts)
            return self._answered(wave, rollouts, [row.answer_room for row in rows]) if answer else rollouts

    def _scored(self, wave: Wave, rollouts: list[Rollout]) -> list[Rollout]:
        splices = [self.splices(rollout) for rollout in rollouts]
        # Equal responses are scored once, so that rounding cannot tell them apart.
        found: dict[Span, tuple[float, ...]] = {}
        for turn in range(max(map(len, splices))):
            rows = {each[turn].span: row for row, each in enumerate(splices) if turn < len(each)}
            spans = {row: span for span, row in rows.items() if span not in found}
            if spans:
                found |= {spans[row]: probabilities(values) for row, values in wave.log_probs(spans).items()}
        return [
            replace(rollout, references=tuple(Reference(splice, found[splice.span]) for splice in each))
            for rollout, each in zip(rollouts, splices, strict=True)
        ]

    def _answered(self, wave: Wave, rollouts: list[Rollout], rooms: list[int]) -> list[Rollout]:
        """Close each unanswered response, and take the model's likeliest answer from there."""
        requests = {}
        for row, rollout in enumerate(rollouts):
            if not rollout.unaided:
                context, opening = self._template.closing(rollout.prompt, rollout.completion.tokens, CUE)
                requests[row] = Request(context + opening, rooms[row], seed=0)
        completions = wave.sample(requests, 0.0, self._answer_stops) if requests else {}
        answers = {row: _first_answer(self._template.text(each.tokens)) for row, each in completions.items()}
        return [replace(rollout, answer=answers.get(row, rollout.answer)) for row, rollout in enumerate(rollouts)]

    @cached_property
    def _answer_stops(self) -> frozenset[int]:
        """Only to save time: the answer is cut from the text, whichever tokens spell its end."""
        vocabulary = self._policy.tokenizer.get_vocab()
        return self._template.stops | {token for text, token in vocabulary.items() if "</" in text}


def _first_answer(text: str) -> str | None:
    """Of what a model wrote after our closing."""
    lines = text.replace(ANSWER, "\n").partition("</")[0].splitlines()
    first = next((line for line in lines if any(map(str.isalnum, line)) and not line.startswith("```")), "")
    return marked_answer(first) or first.strip() or None
