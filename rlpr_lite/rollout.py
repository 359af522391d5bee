"""Problems → rollouts: sample, close, and read the reference's probability while the cache is warm."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.boxed import boxes
from rlpr_lite.evaluation.matching import extract_answer, marked_answer, without_mentions
from rlpr_lite.model.engine import Reading, Watch, Wave
from rlpr_lite.model.policy import Policy
from rlpr_lite.model.splice import ANSWER, END_ANSWER
from rlpr_lite.records import (
    Completion,
    Pooled,
    Problem,
    Reference,
    Request,
    Rollout,
    Span,
    Spelling,
    Splice,
    Tokens,
    Turns,
)
from rlpr_lite.template import Template

CLOSING_TOKENS = 48  # room for an opening and an ending, even a byte at a time
ANSWER_TOKENS = 32  # room for an answer after our closing, beyond the reference's own length
LONGEST_BARE_ANSWER = 200  # characters after </think>, with no tags or box


def seed_for(*parts: object) -> int:
    """Randomness is a function of what it is for, so a resumed run has no generator state to restore."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


def probabilities(log_probs: Sequence[float]) -> tuple[float, ...]:
    if any(map(math.isnan, log_probs)):
        raise UserError(
            "The model's output is not a number: its precision overflowed, or training diverged. "
            "Use --dtype float32 or bfloat16, or a lower --lr."
        )
    return tuple(map(math.exp, log_probs))


def reference_of(splice: Splice, readings: Mapping[Span, Reading]) -> Reference:
    """The probability that the model writes the answer in any spelling and ends it there, in the likelier frame."""

    def log_likelihood(spelling: Spelling) -> float:
        reading, stop = readings[spelling.span], spelling.stop
        tokens, ends = probabilities(reading.log_probs), reading.ends
        end = ends[stop] + tokens[stop] * ends[stop + 1] if stop < len(tokens) else 1.0  # at once, or after a full stop
        return math.fsum(reading.log_probs[:stop]) + (math.log(end) if end else -math.inf)

    totals = {frame: min(float(np.logaddexp.reduce(list(map(log_likelihood, frame)))), 0.0) for frame in splice.frames}
    frame, total = max(totals.items(), key=lambda pair: pair[1])
    span, start, stop = max(frame, key=log_likelihood)
    likeliest = probabilities(readings[span].log_probs[start:stop])
    pooled = Pooled(math.exp(total), math.exp(total / splice.words), fmean(likeliest))
    return Reference(splice, pooled, span.targets[start:stop], likeliest)


def spans_of(splices: Sequence[Splice]) -> list[Span]:
    return [spelling.span for splice in splices for frame in splice.frames for spelling in frame]


class _Row(NamedTuple):
    problem: Problem
    request: Request
    answer_room: int


class Sampler:
    def __init__(
        self, policy: Policy, template: Template, max_new_tokens: int, temperature: float, close: bool, pooling: str
    ) -> None:
        self._policy, self._template = policy, template
        self._budget, self._temperature, self._close, self._pooling = max_new_tokens, temperature, close, pooling

    def groups(
        self,
        problems: Sequence[Problem],
        seeds: Sequence[int],
        size: int | Sequence[int],
        baselines: Sequence[Pooled] = (),
        *,
        answer: bool,
        shown: Sequence[Turns] = (),
        watch: Watch | None = None,
    ) -> Iterator[list[Rollout]]:
        """`size` rollouts a problem, in order. Given `baselines`, the references are scored too.

        With `answer`, a response that gives none is closed, and the model is asked for one.
        `shown` has solved examples to put before each problem.
        """
        rows, budget, sizes = [], self._budget, [size] * len(problems) if isinstance(size, int) else size
        for problem, seed, count, turns in zip(problems, seeds, sizes, shown or [()] * len(sizes), strict=True):
            prompt, room = self._template.prompt(problem, turns), self._answer_room(problem)
            rows += [_Row(problem, Request(prompt, budget, seed_for(seed, sample)), room) for sample in range(count)]
        room = budget + CLOSING_TOKENS + max((row.answer_room for row in rows), default=0)
        length = room + max((len(row.request.context) for row in rows), default=0)
        wave = partial(self._wave, room=room, score=bool(baselines), answer=answer, watch=watch)
        rollouts = iter(self._policy.in_waves(wave, rows, length))
        for problem, count, own in zip(problems, sizes, baselines or repeat(None, len(problems)), strict=True):
            # A problem that comes back from another process lacks its other columns.
            yield [replace(rollout, problem=problem, baseline=own) for rollout in islice(rollouts, count)]

    def fits(self, problem: Problem, shown: Turns) -> bool:
        room = self._budget + CLOSING_TOKENS + self._answer_room(problem)
        return len(self._template.prompt(problem, shown)) + room <= self._policy.context_length

    def baselines(self, problems: Sequence[Problem]) -> list[Pooled]:
        """r′, for the best of each problem's answers."""
        splices = [self._template.splices(problem, self._template.prompt(problem)) for problem in problems]
        with self._policy.as_started():
            readings = self.read([span for each in splices for span in spans_of(each)])
        pooled = ([reference_of(splice, readings).pooled for splice in each] for each in splices)
        return [Pooled(*map(max, zip(*each, strict=True))) for each in pooled]

    def read(self, spans: Sequence[Span]) -> dict[Span, Reading]:
        distinct = list(dict.fromkeys(spans))
        return dict(zip(distinct, self._policy.read(distinct, self._template.chat.after_answer), strict=True))

    def parse(self, problem: Problem, prompt: Tokens, completion: Completion, cut_off: bool) -> Rollout:
        if len(own := self._template.own_tokens(completion.tokens)) < len(completion.tokens):
            completion, cut_off = Completion(own, completion.log_probs[: len(own)]), False
        text = self._template.text(completion.tokens)
        tagged = END_ANSWER in without_mentions(text).partition(ANSWER)[2]
        answer = extract_answer(text)
        if answer and not marked_answer(text) and (cut_off or "\n" in answer or len(answer) > LONGEST_BARE_ANSWER):
            answer = None  # after </think> came prose, which gets the closing as any other model's would
        if not (answer or cut_off) and re.fullmatch(r"\s*\S+(?: \S+){0,3}\s*", text) and "<" not in text:
            answer = text.strip()  # a few words are the answer itself
        well_formed = self._template.is_well_formed(text)
        return Rollout(
            problem,
            prompt,
            completion,
            text,
            cut_off,
            tagged,
            well_formed,
            answer is not None,
            answer,
            pooling=self._pooling,
        )

    def splices(self, rollout: Rollout) -> list[Splice]:
        if not (rollout.tagged or self._close):
            return []
        return self._template.splices(rollout.problem, rollout.prompt, rollout.completion.tokens)

    def _answer_room(self, problem: Problem) -> int:
        return self._template.reference_tokens(problem) + ANSWER_TOKENS

    def _wave(self, rows: Sequence[_Row], room: int, score: bool, answer: bool, watch: Watch | None) -> list[Rollout]:
        stops = self._template.chat.stops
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
        found = wave.read_all(list(map(spans_of, splices)), self._template.chat.after_answer)
        return [
            replace(rollout, references=tuple(reference_of(splice, found) for splice in each))
            for rollout, each in zip(rollouts, splices, strict=True)
        ]

    def _answered(self, wave: Wave, rollouts: list[Rollout], rooms: list[int]) -> list[Rollout]:
        """Close each unanswered response, and take the model's likeliest answer from there."""
        requests, cue = {}, self._template.style.cue
        for row, rollout in enumerate(rollouts):
            if not rollout.unaided:
                context, opening = self._template.closing(rollout.prompt, rollout.completion.tokens, cue)
                requests[row] = Request(context + self._template.chat.continuation(opening), rooms[row], seed=0)
        stops = self._template.chat.stops | self._template.chat.answer_ends  # only to save time: the text is cut anyway
        completions = wave.sample(requests, 0.0, stops) if requests else {}
        answers = {row: _first_answer(cue, self._template.text(each.tokens)) for row, each in completions.items()}
        return [replace(rollout, answer=answers.get(row, rollout.answer)) for row, rollout in enumerate(rollouts)]


def _first_answer(cue: str, text: str) -> str | None:
    """Of what a model wrote after our closing."""
    if (opened := boxes(cue + text)) and opened[0].start <= len(cue) and opened[0].end is not None:
        return (cue + text)[opened[0].start : opened[0].end].strip() or None
    lines = text.replace(ANSWER, "\n").partition("</")[0].splitlines()
    first = next((line for line in lines if any(map(str.isalnum, line)) and not line.startswith("```")), "")
    return marked_answer(first) or first.strip() or None
