"""`ask`: one question, asked as in training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlpr_lite.commands.common.prepare import Prepared, prepare
from rlpr_lite.config import ASK_OPTIONS, given
from rlpr_lite.errors import UserError
from rlpr_lite.model.hardware import releasing_memory
from rlpr_lite.records import Problem, Tokens
from rlpr_lite.rollout import seed_for
from rlpr_lite.runs.folder import run_of

OPEN_BUDGET = 2048
OnText = Callable[[str, str], None]  # "base" or "trained", and that model's response so far


@dataclass(frozen=True)
class Reply:
    text: str
    answer: str | None
    base: "Reply | None" = None  # with `compare`, that of the model without its adapter, under its best prompt

    def _repr_html_(self) -> str:
        from rlpr_lite.commands.report import parts

        return str(parts.replies([("Base", self.base), ("Trained", self)] if self.base else [("", self)]))


@releasing_memory
def ask(
    model: str | Path,
    question: str,
    *,
    system: str | None = None,
    compare: bool = False,
    on_text: OnText | None = None,
    **options: Any,
) -> Reply:
    """The model's reasoning and answer. It decodes as the verdict did, unless you give a temperature."""
    if not question.strip():
        raise UserError("The question is empty. Give it in quotes after the model.")
    options = given(options, ASK_OPTIONS)
    prepared = prepare(model, options)
    if (
        prepared.fixed_budget(prepared.template.style) is None
    ):  # one question shows no lengths, and its response is watched
        longest = min(OPEN_BUDGET, (prepared.source.context_length or 2**31) // 2)
        prepared = prepared.asking(prepared.template.style, longest)
    if compare and prepared.source.adapter is None:
        raise UserError(f"{model} has no adapter, so there is no base to compare it with. Give a run folder.")
    (problem,) = prepared.fitting([Problem(question.strip(), (), system)]).values()
    policy, seed = prepared.load(prepared.placed([problem])), seed_for(prepared.settings.seed, "ask")

    def reply(side: str, asked: Prepared) -> Reply:
        def watch(tokens: Tokens) -> None:
            if on_text is not None:
                on_text(side, asked.template.text(tokens).rstrip("\ufffd"))  # a character may be half written

        sampler = asked.sampler(policy, as_used="temperature" not in options)
        ((rollout,),) = sampler.groups([problem], [seed], 1, answer=True, watch=watch)
        watch(rollout.completion.tokens)
        return Reply(rollout.text, rollout.answer)

    base = None
    if compare:
        run = (
            None if options.keys() & {"template", "instruction", "max_new_tokens"} else run_of(Path(model).expanduser())
        )
        with policy.as_started():
            base = reply("base", prepared.asking_as(((run and run.config()) or {}).get("before")))
    return replace(reply("trained", prepared), base=base)
