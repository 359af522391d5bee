"""What every command does before any weights load, so that mistakes show early."""

import heapq
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlpr_lite.config import ModelOptions, Settings, resolve
from rlpr_lite.errors import UserError
from rlpr_lite.model.hardware import Card, choose_device, present_card
from rlpr_lite.model.memory import Work
from rlpr_lite.model.optimiser import default_rate
from rlpr_lite.model.planner import Placement, place
from rlpr_lite.model.policy import Policy, load_policy
from rlpr_lite.model.processes import ONE_PROCESS, ProcessGroup
from rlpr_lite.model.source import ModelSource, find_model, loaded_model
from rlpr_lite.model.unsloth_import import import_unsloth
from rlpr_lite.recipe import Recipe
from rlpr_lite.records import Problem
from rlpr_lite.rollout import ANSWER_TOKENS, CLOSING_TOKENS, Sampler, longest_reference
from rlpr_lite.runs.folder import inherited_settings, model_of_run
from rlpr_lite.template import Template, exported_style, has_think_tags

logger = logging.getLogger("rlpr_lite")

_LONGEST_TOKENISED = 32  # rows, chosen by their characters, among which the planner finds the most tokens


@dataclass(frozen=True)
class Prepared:
    source: ModelSource
    settings: Settings
    template: Template

    def placed(self, problems: Sequence[Problem] = (), samples: int | None = 1, card: Card | None = None) -> Placement:
        """The plan for `samples` responses to each problem or, with None, for training on them."""
        settings, loaded = self.settings, self.source.loaded
        longest = heapq.nlargest(_LONGEST_TOKENISED, problems, key=lambda each: sum(map(len, _texts(each))))
        length = settings.max_new_tokens + CLOSING_TOKENS + ANSWER_TOKENS + max(map(self._tokens, longest), default=0)
        if samples is None:
            trained = math.ceil(settings.prompts_per_step / settings.updates_per_step) * settings.group_size
            rows = settings.prompts_per_step * settings.group_size, trained
            sampled, trained = (math.ceil(count / (settings.num_processes or 1)) for count in rows)
        else:
            sampled, trained = max(samples * len(problems), 1), 0
        card = card or present_card(choose_device(settings.device) if loaded is None else loaded.device)
        return place(
            self.source, settings.part(ModelOptions), card, Work(length, sampled, trained, settings.max_new_tokens)
        )

    def load(self, placement: Placement, processes: ProcessGroup = ONE_PROCESS) -> Policy:
        return load_policy(self.source, self.settings.part(ModelOptions), placement, processes)

    def sampler(self, policy: Policy) -> Sampler:
        settings = self.settings
        return Sampler(policy, self.template, settings.max_new_tokens, settings.temperature, settings.close)

    def recipe(self, policy: Policy, **constants: Any) -> Recipe:
        return self.settings.part(Recipe, **constants | {"lr": self.settings.lr or default_rate(policy)})

    def _tokens(self, problem: Problem) -> int:
        return len(self.template.prompt(problem)) + longest_reference(self.template, problem)

    def fitting(self, problems: Sequence[Problem]) -> dict[int, Problem]:
        """By row number from 1, the problems that leave room for a response. The rest are reported."""
        rows, limit = dict(enumerate(problems, 1)), self.source.context_length
        if limit is None:
            return rows
        room = limit - self.settings.max_new_tokens - CLOSING_TOKENS - ANSWER_TOKENS
        frame = len(self.template.prompt(Problem("", (), system="?"))) + 8

        def fits(problem: Problem) -> bool:
            # A token is at least a byte, so most rows need no tokenising.
            return frame + sum(len(text.encode()) for text in _texts(problem)) <= room or self._tokens(problem) <= room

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


def _texts(problem: Problem) -> tuple[str, ...]:
    return problem.question, problem.system or "", *problem.answers


def prepare(
    model: str | Path, options: Mapping[str, Any], revision: str | None = None, training: bool = False
) -> Prepared:
    if training and options.get("temperature") == 0:
        raise UserError("Training needs responses that differ. Give a --temperature above 0.")
    if not isinstance(model, str | os.PathLike):
        raise UserError("The model must be a hub name or a folder. A loaded model is for Scorer, with its tokenizer.")
    if options.get("backend") == "unsloth":
        import_unsloth()
    path = Path(model).expanduser()
    name = model_of_run(path.resolve()) if path.is_dir() else os.fspath(model)
    return _prepared(find_model(name, revision), inherited_settings(path) | dict(options))


def prepare_loaded(model: Any, tokenizer: Any, options: Mapping[str, Any]) -> Prepared:
    return _prepared(loaded_model(model, tokenizer), options)


def _prepared(source: ModelSource, options: Mapping[str, Any]) -> Prepared:
    options = exported_style(source.tokenizer) | dict(options)
    chat = Template(source.tokenizer, source.stops, "nothink", options.get("prompt_format", "auto")).chat
    thinks = chat and has_think_tags(source.tokenizer)
    settings = resolve(
        options | {"prompt_format": "chat" if chat else "plain"},
        source.config.model_type,
        thinks,
        source.context_length,
    )
    template = Template(source.tokenizer, source.stops, settings.template, settings.prompt_format)
    return Prepared(source, settings, template)
