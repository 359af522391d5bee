"""Rollouts → right, wrong, or None where no judgement could be had."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rlpr_lite import rewards
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.config import GraderOptions
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.free_text import are_sentences, is_free_text
from rlpr_lite.evaluation.judge import REPLY_TOKENS, Judge, server
from rlpr_lite.evaluation.ungraded import REMEDY
from rlpr_lite.model.entailment import MODEL as ENTAILMENT_MODEL
from rlpr_lite.model.entailment import Entailment
from rlpr_lite.model.hardware import choose_device
from rlpr_lite.records import Problem, Request, Rollout, Tokens

logger = logging.getLogger("rlpr_lite")


class Grader:
    """The user's function, or else the rules; and then the judge, if there is one, about their failures.

    Where `problems` have answers in free text and no judge is named, an entailment model stands in for one.
    """

    def __init__(self, options: GraderOptions, problems: Sequence[Problem] = ()) -> None:
        self._function = rewards.user_function(options.grader) if options.grader else None
        self._judge: Judge | None = None
        if options.judge and options.judge_url:
            self._judge = Judge(server(options.judge_url, options.judge), f"{options.judge} at {options.judge_url}")
        elif options.judge:
            self._judge = local_judge(options.judge, options)
        self._entailment: Entailment | None = None
        self.can_grade = True
        if not (options.grader or options.judge):
            self._entailment = _entailment(options.device) if is_free_text(problems) else None
            self.can_grade = self._entailment is not None or not are_sentences(problems)
        if not self.can_grade:
            logger.warning(REMEDY)

    @property
    def entailment_model(self) -> str | None:
        return None if self._entailment is None else ENTAILMENT_MODEL

    def keep_judgements_in(self, file: Path) -> None:
        if self._judge is not None:
            self._judge = Judge(self._judge.complete, self._judge.name, file)

    def __call__(self, rollouts: Sequence[Rollout]) -> list[bool | None]:
        if not self.can_grade:
            return [None] * len(rollouts)
        grades: list[bool | None] = (
            list(rewards.rule(rollouts))
            if self._function is None
            else [None if value is None else value >= 1 for value in self._function(rollouts)]
        )
        if self._judge is not None:
            doubts = {
                i: (each.problem, each.answer) for i, each in enumerate(rollouts) if each.answer and not grades[i]
            }
            for index, verdict in zip(doubts, self._judge.grade(list(doubts.values())), strict=True):
                grades[index] = verdict
        if self._entailment is not None:
            # Our closing asks for a few words, so a response that gave no answer by itself is heard whole.
            said = {i: each.answer if each.unaided else each.text for i, each in enumerate(rollouts) if not grades[i]}
            heard = self._entailment.grade([(rollouts[i].problem, text or "") for i, text in said.items()])
            for index, verdict in zip(said, heard, strict=True):
                grades[index] = verdict
        return grades


def _entailment(device: str) -> Entailment | None:
    own = choose_device(device)
    try:
        return Entailment(own)
    except UserError as error:
        logger.warning("No model judges the free-text answers. %s", error)
        return None


def local_judge(model: str, options: GraderOptions) -> Judge:
    # Loaded before the model under test, which plans with the memory that is left. Its prompts are short.
    prepared = prepare(model, {"device": options.device, "dtype": options.dtype, "memory": 1.0})
    source, engine = prepared.source, prepared.load(prepared.placed()).engine
    tokenizer = source.tokenizer

    def encode(prompt: str) -> Tokens:
        if not tokenizer.chat_template:
            return tuple(tokenizer.encode(prompt + "\nAnswer:"))
        turn = [{"role": "user", "content": prompt}]
        return tuple(
            tokenizer.apply_chat_template(turn, add_generation_prompt=True, enable_thinking=False, return_dict=False)
        )

    def reply(contexts: Sequence[Tokens]) -> list[str]:
        requests = {row: Request(context, REPLY_TOKENS, seed=0) for row, context in enumerate(contexts)}
        with engine.wave(contexts, REPLY_TOKENS) as wave:
            completions = wave.sample(requests, 0.0, source.stops)
        return [tokenizer.decode(completions[row].tokens, skip_special_tokens=True) for row in requests]

    def complete(prompts: Sequence[str]) -> list[str | None]:
        contexts, limit = [encode(prompt) for prompt in prompts], (source.context_length or 2**31) - REPLY_TOKENS
        asked = [context for context in contexts if len(context) <= limit]
        replies = engine.in_waves(reply, asked, max(map(len, asked), default=0) + REPLY_TOKENS)
        return [next(replies) if len(context) <= limit else None for context in contexts]

    return Judge(complete, source.fingerprint)
