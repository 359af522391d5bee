"""Rollouts → right, wrong, or None where no judgement could be had."""

from collections.abc import Sequence
from pathlib import Path

from rlpr_lite import rewards
from rlpr_lite.commands.common.prepare import prepare
from rlpr_lite.config import GraderOptions
from rlpr_lite.evaluation.judge import REPLY_TOKENS, Complete, Judge, server
from rlpr_lite.records import Request, Rollout, Tokens


class Grader:
    """The user's function, or else the rules; and then the judge, if there is one, about their failures."""

    def __init__(self, options: GraderOptions) -> None:
        self._function = rewards.user_function(options.grader) if options.grader else None
        self._name = " at ".join(filter(None, (options.judge, options.judge_url)))
        self._judge: Judge | None = None
        if options.judge:
            url = options.judge_url
            self._judge = Judge(server(url, options.judge) if url else local_judge(options.judge, options), self._name)

    def keep_judgements_in(self, file: Path) -> None:
        if self._judge is not None:
            self._judge = Judge(self._judge.complete, self._name, file)

    def __call__(self, rollouts: Sequence[Rollout]) -> list[bool | None]:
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
        return grades


def local_judge(model: str, options: GraderOptions) -> Complete:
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

    return complete
