"""What every command does before any weights load, so that mistakes show early."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlpr_lite.config import Settings, resolve
from rlpr_lite.errors import UserError
from rlpr_lite.model.policy import load_policy
from rlpr_lite.model.source import ModelSource, find_model, loaded_model
from rlpr_lite.records import Problem
from rlpr_lite.rollout import ANSWER_TOKENS, CLOSING_TOKENS, Sampler, longest_reference
from rlpr_lite.run import prompt_settings_of_run
from rlpr_lite.template import Template, has_think_tags

logger = logging.getLogger("rlpr_lite")


@dataclass(frozen=True)
class Prepared:
    source: ModelSource
    settings: Settings
    template: Template

    def load(self, trainable: bool = False) -> Sampler:
        return Sampler(load_policy(self.source, self.settings, trainable), self.template, self.settings)

    def fitting(self, problems: Sequence[Problem]) -> dict[int, Problem]:
        """By row number from 1, the problems that leave room for a response. The rest are reported."""
        rows, limit = dict(enumerate(problems, 1)), self.source.context_length
        if limit is None:
            return rows
        room = limit - self.settings.max_new_tokens - CLOSING_TOKENS - ANSWER_TOKENS
        frame = len(self.template.prompt(Problem("", (), system="?"))) + 8

        def fits(problem: Problem) -> bool:
            texts = problem.question, problem.system or "", *problem.answers
            if frame + sum(len(text.encode()) for text in texts) <= room:
                return True  # a token is at least a byte, so most rows need no tokenising
            return len(self.template.prompt(problem)) + longest_reference(self.template, problem) <= room

        long = [number for number, problem in rows.items() if not fits(problem)]
        cause = f"the model reads {limit:,} tokens, and responses may take {self.settings.max_new_tokens:,}"
        if len(long) == len(rows):
            raise UserError(f"No row fits: {cause}. Lower --max-new-tokens, or shorten the questions.")
        if long:
            shown = ", ".join(map(str, long[:5])) + (", …" if len(long) > 5 else "")
            logger.warning("Leaving out %d over-long rows (%s): %s.", len(long), shown, cause)
        for number in long:
            del rows[number]
        return rows


def prepare(
    model: str | Path, options: Mapping[str, Any], revision: str | None = None, training: bool = False
) -> Prepared:
    if training and options.get("temperature") == 0:
        raise UserError("Training needs responses that differ. Give a --temperature above 0.")
    if not isinstance(model, str | os.PathLike):
        raise UserError("The model must be a hub name or a folder. A loaded model is for Scorer, with its tokenizer.")
    model = os.fspath(model)
    return _prepared(find_model(model, revision), prompt_settings_of_run(Path(model).expanduser()) | dict(options))


def prepare_loaded(model: Any, tokenizer: Any, options: Mapping[str, Any]) -> Prepared:
    return _prepared(loaded_model(model, tokenizer), options)


def _prepared(source: ModelSource, options: Mapping[str, Any]) -> Prepared:
    chat = Template(source.tokenizer, source.stops, "nothink", options.get("prompt_format", "auto")).chat
    thinks = chat and has_think_tags(source.tokenizer)
    settings = resolve(
        dict(options) | {"prompt_format": "chat" if chat else "plain"},
        source.config.model_type,
        thinks,
        source.context_length,
    )
    template = Template(source.tokenizer, source.stops, settings.template, settings.prompt_format)
    return Prepared(source, settings, template)
