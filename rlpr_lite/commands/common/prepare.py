"""What every command does before any weights load, so that mistakes show early."""

import heapq
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rlpr_lite.commands.common.inheritance import Inheritance, local_base, of_adapter, of_export
from rlpr_lite.config import ModelOptions, Settings, resolve
from rlpr_lite.errors import UserError
from rlpr_lite.model.chat import Chat
from rlpr_lite.model.hardware import Card, choose_device, present_card, release_memory, warn_of_unused_card
from rlpr_lite.model.loading import Overflow
from rlpr_lite.model.memory import Work
from rlpr_lite.model.planner import Placement, place
from rlpr_lite.model.policy import Policy, load_policy
from rlpr_lite.model.processes import ONE_PROCESS, ProcessGroup
from rlpr_lite.model.source import ModelSource, find_model, loaded_model
from rlpr_lite.model.unsloth_import import import_unsloth
from rlpr_lite.recipe import CONSTANTS, Recipe
from rlpr_lite.records import Problem, PromptStyle
from rlpr_lite.rewards import pooling
from rlpr_lite.rollout import ANSWER_TOKENS, CLOSING_TOKENS, Sampler
from rlpr_lite.runs.folder import model_of_run
from rlpr_lite.template import SHOWS_ROWS, STYLES, Template

logger = logging.getLogger("rlpr_lite")

_RECORDED = ("temperature", "instruction", "prompt_format", "seed", "judge", "grader")
_LONGEST_TOKENISED = 32  # rows, chosen by their characters, among which the planner finds the most tokens


@dataclass(frozen=True)
class Prepared:
    """What the settings leave open of the prompt and the budget is provisional, until a PromptSearch settles it."""

    source: ModelSource
    settings: Settings
    chat: Chat
    template: Template
    max_new_tokens: int
    inherited_budgets: Mapping[str, int | None]  # by the name of the prompt that it was trained with
    is_exported: bool

    def asking(self, style: PromptStyle, max_new_tokens: int) -> "Prepared":
        return replace(self, template=Template(self.chat, style), max_new_tokens=max_new_tokens)

    def asking_as(self, saved: Mapping[str, Any] | None) -> "Prepared":
        """As `as_saved` gave it, if it did."""
        return self.asking(PromptStyle.of(saved["prompt"]), saved["max_new_tokens"]) if saved else self

    def style_named(self, name: str) -> PromptStyle:
        return _as_used(self.source, self.chat, _style(self.chat, name, self.template.style))

    def fixed_budget(self, style: PromptStyle) -> int | None:
        return self.settings.max_new_tokens or self.inherited_budgets.get(style.name)

    def first_budget(self, style: PromptStyle) -> int:
        usual = 1024 if style.thinks else 128 if style.direct else 256
        return self.fixed_budget(style) or min(usual, (self.source.context_length or 2**31) // 2)

    def as_saved(self) -> dict[str, Any]:
        """How a model is to be asked, for whatever opens it later."""
        saved = {"prompt": asdict(self.template.style), "max_new_tokens": self.max_new_tokens}
        return saved | {"prompt_format": self.settings.prompt_format}

    def warn_if_exported(self) -> None:
        if self.is_exported:
            logger.warning(
                "An export does not know which rows it was trained on, so they may count as held out here. "
                "Give its run folder to have them left out."
            )

    @property
    def manner(self) -> str:
        return f"the {self.template.style.name} prompt, with up to {self.max_new_tokens} new tokens"

    @property
    def lacks_examples(self) -> bool:
        return self.template.style.name in SHOWS_ROWS and not self.template.style.examples

    def conditions(self, as_used: bool = False) -> dict[str, Any]:
        """What an eval file records of how its samples were drawn and graded."""
        recorded = {name: getattr(self.settings, name) for name in _RECORDED}
        recorded |= {"template": self.template.style.name, "max_new_tokens": self.max_new_tokens}
        return recorded | ({"temperature": self.template.style.temperature, "as_used": True} if as_used else {})

    def work(self, problems: Sequence[Problem], samples: int | None) -> Work:
        """Of `samples` responses to each problem or, with None, of training on them."""
        settings = self.settings
        longest = heapq.nlargest(_LONGEST_TOKENISED, problems, key=lambda each: sum(map(len, _texts(each))))
        length = self.max_new_tokens + CLOSING_TOKENS + ANSWER_TOKENS + max(map(self._tokens, longest), default=0)
        if samples is None:
            trained = math.ceil(settings.prompts_per_step / settings.updates_per_step) * settings.group_size
            rows = settings.prompts_per_step * (settings.group_size + settings.retries), trained
            sampled, trained = (math.ceil(count / (settings.num_processes or 1)) for count in rows)
        else:
            sampled, trained = max(samples * len(problems), 1), 0
        return Work(length, sampled, trained, self.max_new_tokens)

    def placed(self, problems: Sequence[Problem] = (), samples: int | None = 1, card: Card | None = None) -> Placement:
        loaded = self.source.loaded
        card = card or present_card(choose_device(self.settings.device) if loaded is None else loaded.device)
        return place(self.source, self.settings.part(ModelOptions), card, self.work(problems, samples))

    def load(self, placement: Placement, processes: ProcessGroup = ONE_PROCESS) -> Policy:
        warn_of_unused_card(self.settings.device)
        options = self.settings.part(ModelOptions)
        with suppress(Overflow):
            return load_policy(self.source, options, placement, processes)
        logger.info("This model overflows fp16, so it gets fp32.")
        release_memory()
        options = replace(options, dtype="float32")
        return load_policy(self.source, options, place(self.source, options, placement.card, placement.work), processes)

    def sampler(self, policy: Policy, as_used: bool = False) -> Sampler:
        settings = self.settings
        temperature = self.template.style.temperature if as_used else settings.temperature
        own_pooling = pooling(settings.reward, settings.geometric)
        return Sampler(policy, self.template, self.max_new_tokens, temperature, settings.close, own_pooling)

    def recipe(self, lr: float = 0.0) -> Recipe:
        """`lr` is for where the settings have none."""
        own = {"lr": self.settings.lr or lr, "max_new_tokens": self.max_new_tokens}
        return self.settings.part(Recipe, **CONSTANTS.get(self.settings.recipe, {}) | own)

    def _tokens(self, problem: Problem) -> int:
        return len(self.template.prompt(problem)) + self.template.reference_tokens(problem)

    def _too_long(self, problems: Sequence[Problem]) -> Iterator[int]:
        """By number from 1, the rows that leave no room for a response."""
        room = (self.source.context_length or 2**62) - self.max_new_tokens - CLOSING_TOKENS - ANSWER_TOKENS
        frame = len(self.template.prompt(Problem("", (), system="?"))) + 8
        for number, problem in enumerate(problems, 1):
            # A token is at least a byte, so most rows need no tokenising.
            if frame + sum(len(text.encode()) for text in _texts(problem)) > room and self._tokens(problem) > room:
                yield number

    def all_fit(self, problems: Sequence[Problem]) -> bool:
        return not any(self._too_long(problems))

    def fitting(self, problems: Sequence[Problem]) -> dict[int, Problem]:
        """By row number from 1, the problems that leave room for a response. The rest are reported."""
        rows, long = dict(enumerate(problems, 1)), list(self._too_long(problems))
        if long:
            limit = self.source.context_length
            cause = f"the model reads {limit:,} tokens, and responses may take {self.max_new_tokens:,}"
            if len(long) == len(rows):
                raise UserError(f"No row fits: {cause}. Lower --max-new-tokens, or shorten the questions.")
            shown = ", ".join(map(str, long[:5])) + (", …" if len(long) > 5 else "")
            logger.warning("Leaving out %d over-long rows (%s): %s.", len(long), shown, cause)
        for number in long:
            del rows[number]
        return rows


def _texts(problem: Problem) -> tuple[str, ...]:
    return problem.question, problem.system or "", *problem.answers


def _style(chat: Chat, name: str, like: PromptStyle) -> PromptStyle:
    thinks = chat.prompts_thinking if name in ("bare", "worked") else STYLES[name].thinks
    kept = {field: getattr(like, field) for field in ("usual_system", "instruction", "cue", "frame")}
    return replace(STYLES[name], thinks=thinks, **kept)


def _as_used(source: ModelSource, chat: Chat, style: PromptStyle) -> PromptStyle:
    return thinking(source, style) if style.thinks and chat.prompts_thinking else style


def thinking(source: ModelSource, style: PromptStyle) -> PromptStyle:
    """For a thinking model. Those repeat themselves under greedy decoding, so they sample if their maker has them."""
    return replace(style, thinks=True, temperature=source.temperature)


def prepare(
    model: str | Path,
    options: Mapping[str, Any],
    revision: str | None = None,
    training: bool = False,
    style: PromptStyle | None = None,
) -> Prepared:
    """`style` is that of a run which is resumed."""
    if training and options.get("temperature") == 0:
        raise UserError("Training needs responses that differ. Give a --temperature above 0.")
    if not isinstance(model, str | os.PathLike):
        raise UserError("The model must be a hub name or a folder. A loaded model is for Scorer, with its tokenizer.")
    if options.get("backend") == "unsloth":
        import_unsloth()
    path = Path(model).expanduser()
    name = model_of_run(path.resolve()) if path.is_dir() else os.fspath(model)
    source = find_model(name, revision, local_base(Path(name), options.get("base_model")))
    prepared = _prepared(source, options, of_adapter(Path(source.adapter)) if source.adapter else None, style)
    if prepared.lacks_examples and not training:
        name = prepared.template.style.name
        raise UserError(f"--template {name} shows training rows, so it is for train and check. Choose another.")
    return prepared


def prepare_loaded(model: Any, tokenizer: Any, options: Mapping[str, Any]) -> Prepared:
    return _prepared(loaded_model(model, tokenizer), options, None, None)


def _prepared(
    source: ModelSource, given: Mapping[str, Any], own: Inheritance | None, style: PromptStyle | None
) -> Prepared:
    exported = of_export(source.tokenizer)
    inherited = own or exported
    options = inherited.options | {
        name: value for name, value in given.items() if (name, value) != ("template", "auto")
    }
    chat = Chat(source.tokenizer, source.stops, options.get("prompt_format", "auto"), exported.chat_template)
    options["prompt_format"] = "chat" if chat.has_turns else "plain"
    settings = resolve(options, source.config.model_type, source.context_length)
    name = settings.template if settings.template != "auto" else "think-user" if chat.prompts_thinking else "nothink"
    style = style or inherited.style
    if style is None or style.name != name:
        style = _style(chat, name, style or STYLES[name])
    style = _as_used(source, chat, replace(style, instruction=settings.instruction or ""))
    budgets = {inherited.style.name: inherited.max_new_tokens} if inherited.style else {}
    prepared = Prepared(source, settings, chat, Template(chat, style), 0, budgets, exported.style is not None)
    return prepared.asking(style, prepared.first_budget(style))
