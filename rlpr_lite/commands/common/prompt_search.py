"""Try a few ways of asking on a few rows, and take the response budget from what the model writes."""

import logging
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from rlpr_lite.commands.common.budget import COVERED, budget_for, most_tried, needs_room
from rlpr_lite.commands.common.measure import Grade, OnProgress
from rlpr_lite.commands.common.prepare import Prepared, thinking
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.labels import label_set
from rlpr_lite.model.chat import END_THINK, THINK
from rlpr_lite.model.policy import Policy
from rlpr_lite.model.splice import ANSWER, END_ANSWER
from rlpr_lite.records import Problem, PromptStyle, Rollout, Turns
from rlpr_lite.rollout import seed_for
from rlpr_lite.template import SHOWS_ROWS

logger = logging.getLogger("rlpr_lite")

ROWS = 32
FEWEST_EXAMPLES, LABEL_EXAMPLES, EXAMPLE_CHARACTERS = 4, 20, 4000


@dataclass(frozen=True)
class Candidate:
    """A prompt, and how the starting model did with it."""

    style: PromptStyle
    max_new_tokens: int
    correct: tuple[bool, ...]  # by row
    mean_tokens: float
    cut_off: float  # share of responses

    @property
    def accuracy(self) -> float:
        return fmean(self.correct)

    @property
    def summary(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("accuracy", "mean_tokens", "cut_off", "max_new_tokens")}
        return {"template": self.style.name, "rows": len(self.correct)} | figures


def best(candidates: Sequence[Candidate]) -> Candidate:
    """Of equals, the first."""
    return max(candidates, key=lambda candidate: candidate.accuracy)


def best_for(method: str, candidates: Sequence[Candidate], problems: Sequence[Problem]) -> Candidate:
    """Training soon learns what examples show. They would slow every step, and put rows into the export."""
    direct = method == "sft" and 2 * sum(bool(problem.reasoning) for problem in problems) < len(problems)
    plain = [each for each in candidates if not each.style.examples]
    return best([each for each in plain if each.style.direct == direct] or plain)


@dataclass(frozen=True)
class PromptSearch:
    prepared: Prepared
    policy: Policy
    grade: Grade
    problems: Sequence[Problem]  # those that may be tried, and shown as examples
    others: Sequence[Problem] = ()  # that must fit the model's context too
    on_progress: OnProgress | None = None
    can_grade: bool = True

    def settled(self, method: str | None = None, rivals: bool = False) -> tuple[Prepared, list[Candidate]]:
        """With its prompt and budget fixed, and all that were graded. `rivals` tries other prompts than a given one.

        `method` is the one to train with, if any.
        """
        prepared, own = self.prepared, self.prepared.template.style
        grades = self.can_grade and any(problem.answers for problem in self.problems)
        chooses, rivals = grades and prepared.settings.template == "auto", grades and rivals
        if prepared.lacks_examples and not (own := self._with_examples(own)).examples:
            lacking = (
                "has a worked solution that fits"
                if own.name == "worked"
                else "can be shown: they are too few or too long"
            )
            raise UserError(f"--template {own.name} shows rows as examples, but none {lacking}. Leave out --template.")
        if not (chooses or rivals or prepared.fixed_budget(own) is None):
            return prepared.asking(own, prepared.max_new_tokens), []
        with self.policy.as_started():
            candidates = self._candidates(own, bool(method)) if chooses or rivals else [self._tried(own)[0]]
        if not chooses:
            chosen = next(each for each in candidates if each.style.name == own.name)
        else:
            chosen = best_for(method, candidates, self.problems) if method else best(candidates)
        if grades:
            table = ", ".join(f"{each.style.name} {each.accuracy:.0%}" for each in candidates)
            logger.info("Prompts, on %d rows: %s.", len(chosen.correct), table)
        return prepared.asking(chosen.style, chosen.max_new_tokens), candidates * grades

    def _candidates(self, own: PromptStyle, examples: bool) -> list[Candidate]:
        """Those that ask for the tags come first, so they win a tie."""

        def named(name: str) -> PromptStyle:
            return own if name == own.name else self.prepared.style_named(name)

        bare, rollouts = self._tried(named("bare"))
        if fmean(each.text.lstrip().startswith(THINK) or END_THINK in each.text for each in rollouts) > 0.5:
            bare = replace(bare, style=thinking(self.prepared.source, bare.style))
        uses_our_tags = bare.style.thinks and self.prepared.chat.think_marks == (THINK, END_THINK)
        names = dict.fromkeys([*["think-user"] * uses_our_tags, "nothink", own.name, "answer"])
        styles = [named(name) for name in names if name not in ("bare", *SHOWS_ROWS)]
        if uses_our_tags and own.name != "think-user":
            styles[0] = thinking(self.prepared.source, styles[0])
        shown = (self._with_examples(named(name)) for name in SHOWS_ROWS if examples or name == own.name)
        styles += [style for style in shown if style.examples]
        styles = [
            style for style in styles if style == own or self._fits(style, self.prepared.fixed_budget(style) or 1)
        ]
        return [*(self._tried(style)[0] for style in styles), bare]

    def _fits(self, style: PromptStyle, tokens: int) -> bool:
        return self.prepared.asking(style, tokens).all_fit([*self.problems, *self.others])

    @cached_property
    def _shuffled(self) -> list[Problem]:
        answered = [problem for problem in self.problems if problem.answers] or list(self.problems)
        shuffled = random.Random(seed_for(self.prepared.settings.seed, "prompts")).sample(answered, len(answered))
        worked = [number for number, problem in enumerate(shuffled) if problem.reasoning][-FEWEST_EXAMPLES:]
        return [shuffled[number] for number in sorted(range(len(shuffled)), key=worked.__contains__)]

    @property
    def rows(self) -> list[Problem]:
        """Those that are tried. A quarter are left for examples, and worked solutions come last."""
        return self._shuffled[: min(ROWS, math.ceil(0.75 * len(self._shuffled)))]

    def _tried(self, style: PromptStyle) -> tuple[Candidate, list[Rollout]]:
        rollouts, room = self._responses(style)
        template = self.prepared.asking(style, room).template
        worked = sorted(len(template.worked(each)) for each in self._shuffled[-ROWS:] if each.reasoning) or [0]
        taught = worked[math.ceil(COVERED * len(worked)) - 1] + max(map(template.reference_tokens, self.rows))
        wanted = budget_for(rollouts, taught)
        is_allowed = wanted <= room or (not style.direct and self._fits(style, wanted))
        budget = self.prepared.fixed_budget(style) or (wanted if is_allowed else room)
        correct = tuple(map(bool, self.grade(rollouts))) if self.rows[0].answers else (False,) * len(rollouts)
        tokens = fmean(len(each.completion.tokens) for each in rollouts)
        return Candidate(style, budget, correct, tokens, fmean(each.cut_off for each in rollouts)), rollouts

    def _responses(self, style: PromptStyle) -> tuple[list[Rollout], int]:
        """And the room that they had, which doubles while many need more."""
        prepared, rows = self.prepared, self.rows
        is_fixed, room = bool(prepared.fixed_budget(style)), prepared.first_budget(style)
        while not is_fixed and room > 1 and not self._fits(style, room):
            room //= 2
        rollouts: dict[int, Rollout] = {}
        waiting = list(range(len(rows)))
        while True:
            sampler = prepared.asking(style, room).sampler(self.policy, as_used=True)
            seeds = [seed_for(prepared.settings.seed, "prompts", row) for row in waiting]
            groups = sampler.groups([rows[row] for row in waiting], seeds, 1, answer=True)
            for row, (rollout,) in zip(waiting, groups, strict=True):
                rollouts[row] = rollout
                if self.on_progress is not None:
                    self.on_progress(f"Trying the {style.name} prompt", len(rollouts), len(rows))
            waiting = [row for row in waiting if needs_room(rollouts[row])]
            may_grow = not (is_fixed or style.direct) and 2 * room <= most_tried(style.thinks)
            if not (may_grow and len(waiting) > (1 - COVERED) * len(rows) and self._fits(style, 2 * room)):
                return list(rollouts.values()), room
            room *= 2

    def _with_examples(self, style: PromptStyle) -> PromptStyle:
        """As many as fit, and the list of labels if there are few."""
        if style.examples:
            return style
        labels, examples = label_set(self.problems), self._examples(worked=not style.direct)
        system = f"The answer is always one of these: {', '.join(labels)}." if labels else ""
        system = system if self.prepared.chat.quoted(system) == system else ""
        for count in range(min(LABEL_EXAMPLES if labels and style.direct else FEWEST_EXAMPLES, len(examples)), 0, -1):
            shown = replace(style, system=system, examples=examples[:count])
            is_short = sum(len(text) for example in shown.examples for text in example) <= EXAMPLE_CHARACTERS
            if (is_short or count == 1) and self._fits(shown, self.prepared.first_budget(shown)):
                return shown
        return style

    def _examples(self, worked: bool) -> Turns:
        """Solved rows that give no tried row away, with answers as varied as can be."""
        asked, ranked, seen = {problem.cluster for problem in self.rows} - {None}, [], Counter[str]()
        varies = len({problem.system for problem in self.problems}) > 1
        for problem in self._shuffled[len(self.rows) :]:
            if not problem.answers or problem.cluster in asked or (worked and not problem.reasoning):
                continue
            question = f"{problem.system}\n\n{problem.question}" if varies and problem.system else problem.question
            answer = f"{ANSWER}{problem.answers[0]}{END_ANSWER}"
            example = question, f"{problem.reasoning}\n\n" * worked + answer
            if all(self.prepared.chat.quoted(text) == text for text in example):  # an export could not quote it
                seen[answer] += 1
                ranked.append((seen[answer], example))
        return tuple(example for _, example in sorted(ranked, key=lambda pair: pair[0]))
