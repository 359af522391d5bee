"""Every setting once, with default and help. Flags, TOML keys and the settings page derive from it."""

import difflib
import math
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin

from rlpr_lite.errors import UserError

EVERYDAY, METHOD, EVIDENCE, DATA, HARDWARE = "Everyday", "Method", "Evidence", "Data", "Hardware"
CHOICE_ANSWERS = ("letter", "text", "from-0", "from-1")
METHOD_NAMES = {"rlpr": "RLPR", "sft": "fine-tuning", "paper": "the paper's RLPR", "dr-grpo": "Dr. GRPO"}
RECIPES = ("default", *METHOD_NAMES)
T = TypeVar("T")


def setting(default: Any, group: str, help: str, **limits: Any) -> Any:
    """Limits are `least`, `above`, `most` and `choices`."""
    return field(default=default, metadata={"group": group, "help": help, **limits})


@dataclass(frozen=True)
class Settings:
    steps: int | None = setting(None, EVERYDAY, "Steps to train; 100 if --minutes is not given.", least=1)
    minutes: float | None = setting(None, EVERYDAY, "Minutes to train; evaluation comes on top.", above=0)
    max_new_tokens: int | None = setting(
        None, EVERYDAY, "Longest response; by default a run's own, or taken from the model's lengths.", least=1
    )
    instruction: str | None = setting(None, EVERYDAY, "Your own words, to follow every question.")
    holdout: int | None = setting(
        None, EVERYDAY, "Rows kept back for the verdict, 0 for none; a quarter, up to 200.", least=0
    )
    seed: int = setting(0, EVERYDAY, "Fixes the split, the order of rows, and every sample.", least=0, most=2**63 - 1)

    recipe: str = setting("default", METHOD, "How to train; default tries which of rlpr and sft pays.", choices=RECIPES)
    reward: str = setting(
        "probability",
        METHOD,
        "probability, likelihood, rule, judge, majority, FILE.py:FUNCTION, or a mix like rule=1,probability=0.5.",
    )
    prompts_per_step: int = setting(8, METHOD, "Groups in a step.", least=1)
    group_size: int = setting(4, METHOD, "Responses to each prompt.", least=2)
    temperature: float = setting(0.8, METHOD, "Sampling temperature; 0 is greedy, for evaluation only.", least=0)
    lr: float | None = setting(None, METHOD, "The highest learning rate; by default, from the weights' size.", above=0)
    warmup_steps: int = setting(0, METHOD, "Steps over which the learning rate rises.", least=0)
    decay_from_step: int = setting(16, METHOD, "After this step the rate falls as 1/√step; 0 for never.", least=0)
    rank: int = setting(16, METHOD, "Rank of a new LoRA adapter.", least=1)
    updates_per_step: int = setting(4, METHOD, "Optimiser updates that share out a step's groups.", least=1)
    entropy_bonus: float = setting(0.001, METHOD, "Weight of the mean token entropy.", least=0)
    geometric: bool = setting(True, METHOD, "r is the answer's probability per word, not the mean over its tokens.")
    debias: bool = setting(True, METHOD, "Subtract r′, the reference's probability with no reasoning.")
    min_r: float = setting(0.05, METHOD, "A group in which no response reaches this r is not ranked by it.", least=0)
    filter: bool = setting(True, METHOD, "Drop groups whose rewards hardly differ.")
    filter_beta: float = setting(0.5, METHOD, "The filter's threshold, as a share of the usual reward std.", least=0)
    filter_from_step: int = setting(1, METHOD, "The first step at which the threshold applies.", least=1)
    refills: int = setting(0, METHOD, "Most further rounds of sampling to replace dropped groups.", least=0)
    close: bool = setting(True, METHOD, "Score a response with no answer tag by closing it; else its r is 0.")
    closing_weight: float = setting(1.0, METHOD, "Weight of teaching the answer tags and the stop.", least=0)
    reference_weight: float = setting(1.0, METHOD, "Weight of teaching the reference after good reasoning.", least=0)
    replays: int = setting(8, METHOD, "Earlier solutions that a step teaches again.", least=0)
    retries: int = setting(2, METHOD, "More tries at an unsolved question, each after a solved example.", least=0)
    template: str = setting(
        "auto",
        METHOD,
        "How the model is asked; auto is a run's own prompt, or the best of a few that are tried.",
        choices=("auto", "bare", "nothink", "think", "think-user", "answer", "examples", "worked"),
    )
    prompt_format: str = setting(
        "auto",
        METHOD,
        "The chat template, or plain text as for base models.",
        choices=("auto", "chat", "plain"),
    )

    eval_data: str | None = setting(None, EVIDENCE, "Rows for the verdict, in place of held-out ones.")
    samples: int | None = setting(
        None, EVIDENCE, "Samples a question; 4 for eval. A run gives their figures beside its greedy verdict.", least=1
    )
    judge: str | None = setting(None, EVIDENCE, "A model that grades the answers that the rules reject.")
    judge_url: str | None = setting(None, EVIDENCE, "The OpenAI-compatible server that has the judge.")
    grader: str | None = setting(None, EVIDENCE, "FILE.py:FUNCTION in place of the rules; 1 or more is right.")
    track: str | None = setting(None, EVIDENCE, "Also send the metrics to tensorboard, wandb, or both with a comma.")

    question_column: str | None = setting(None, DATA, "The column of questions, if its name is unusual.")
    answer_column: str | None = setting(None, DATA, "The column of answers, if its name is unusual.")
    context_column: Sequence[str] | None = setting(None, DATA, "A column to put before the question; repeat for more.")
    choices_column: Sequence[str] | None = setting(None, DATA, "The column of options, or repeat it for each.")
    reasoning_column: str | None = setting(None, DATA, "The column of worked solutions, if its name is unusual.")
    ignore_column: Sequence[str] | None = setting(
        None, DATA, "A column that the model does not need, though reward functions get it; repeat for more."
    )
    group_column: str | None = setting(None, DATA, "Rows with one value here are held out together, or not at all.")
    choice_answers: str | None = setting(
        None, DATA, "How an answer names its option, where that is unclear.", choices=CHOICE_ANSWERS
    )
    list_answers: str | None = setting(
        None, DATA, "Whether any item of a listed answer is right, or all are needed.", choices=("any", "all")
    )
    header: bool | None = setting(None, DATA, "Whether a table names its columns. If not, they are 1, 2 and so on.")
    split: str | None = setting(None, DATA, "The split of a hub or saved dataset.")
    subset: str | None = setting(None, DATA, "The configuration of a hub dataset, or the Excel sheet.")

    device: str = setting("auto", HARDWARE, "Where to run.", choices=("auto", "cuda", "mps", "cpu"))
    dtype: str = setting(
        "auto", HARDWARE, "Precision of the frozen model.", choices=("auto", "bfloat16", "float16", "float32")
    )
    four_bit: bool | None = setting(None, HARDWARE, "Quantise the frozen model to NF4; by default, only to fit.")
    base_model: str | None = setting(None, HARDWARE, "The new place of a run's local model, if it was moved.")
    backend: str = setting("transformers", HARDWARE, "What loads the model.", choices=("transformers", "unsloth"))
    num_processes: int | None = setting(None, HARDWARE, "Processes to train with, a GPU each.", least=1, most=256)
    memory: float | None = setting(None, HARDWARE, "GB to use above the weights; by default, by what is free.", above=0)
    checkpoint_minutes: float = setting(2.0, HARDWARE, "Time between checkpoints.", least=0)

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if is_repeatable(spec) and value is not None:
                # A list, as config.json gives it back, so that a resumed run finds it unchanged.
                items = list(value) if isinstance(value, list | tuple) else [value]
                object.__setattr__(self, spec.name, items or None)
            else:
                items = [value]
            for item in items:
                _validate(spec, item)
        if self.judge_url and not self.judge:
            raise UserError("--judge-url needs the name of the server's model. Add --judge NAME.")

    def part(self, kind: type[T], **own: Any) -> T:
        """A record of the few settings that one part needs, found by its fields' names."""
        shared = {spec.name for spec in fields(cast(Any, kind))} & set(ALL)
        return kind(**{name: getattr(self, name) for name in shared} | own)


@dataclass(frozen=True)
class ModelOptions:
    dtype: str
    four_bit: bool | None
    memory: float | None
    backend: str
    rank: int
    seed: int


@dataclass(frozen=True)
class GraderOptions:
    grader: str | None
    judge: str | None
    judge_url: str | None
    device: str
    dtype: str


@dataclass(frozen=True)
class Limits:
    """What a run is watched against."""

    steps: int | None
    minutes: float | None
    checkpoint_minutes: float
    max_new_tokens: int
    close: bool

    @property
    def step_limit(self) -> int | None:
        return 100 if self.steps is None and self.minutes is None else self.steps


def names_in(group: str) -> tuple[str, ...]:
    return tuple(spec.name for spec in fields(Settings) if spec.metadata["group"] == group)


def columns(options: Mapping[str, Any]) -> dict[str, Any]:
    """The data reader's arguments."""
    return {name: options.get(name) for name in names_in(DATA)}


ALL = tuple(spec.name for spec in fields(Settings))
MODEL_OPTIONS = ("template", "instruction", "prompt_format", "device", "dtype", "four_bit", "memory", "base_model")
REWARD_OPTIONS = ("reward", "geometric", "debias", "close")
SCORE_OPTIONS = (*MODEL_OPTIONS, *names_in(DATA), *REWARD_OPTIONS, "recipe")
EVAL_OPTIONS = (
    *(*MODEL_OPTIONS, *names_in(DATA)),
    *("samples", "max_new_tokens", "temperature", "seed", "judge", "judge_url", "grader"),
)
ASK_OPTIONS = (*MODEL_OPTIONS, "max_new_tokens", "temperature", "seed")

_PLAIN_GRPO = {
    "prompts_per_step": 16,
    "group_size": 8,
    "temperature": 1.0,
    "decay_from_step": 0,
    "min_r": 0.0,
    "closing_weight": 0.0,
    "reference_weight": 0.0,
    "replays": 0,
    "retries": 0,
}
_DR_GRPO = _PLAIN_GRPO | {"reward": "rule", "updates_per_step": 1, "filter": False, "entropy_bonus": 0.0}
_PAPER = _PLAIN_GRPO | {
    "max_new_tokens": 3072,
    "lr": 5e-5,
    "filter_from_step": 11,
    "refills": 3,
    "geometric": False,
    "updates_per_step": 4,
    "close": False,
    "template": "think",
    "filter_beta": 0.5,
}
_PAPER_BY_FAMILY = {
    "llama": {"template": "nothink", "temperature": 0.6, "filter_beta": 0.9},
    "gemma": {"template": "nothink", "temperature": 0.6, "filter_beta": 1.0},
}


def resolve(options: Mapping[str, Any], family: str, context_length: int | None) -> Settings:
    """The user's options, over the recipe's defaults for this model."""
    defaults: dict[str, Any] = dict(_DR_GRPO) if options.get("recipe") == "dr-grpo" else {}
    if options.get("recipe") == "paper":
        defaults |= _PAPER | next((own for name, own in _PAPER_BY_FAMILY.items() if family.startswith(name)), {})
        defaults["max_new_tokens"] = min(defaults["max_new_tokens"], (context_length or 2**31) // 2)
    return Settings(**defaults | dict(options))


def given(options: Mapping[str, Any], allowed: Collection[str], file: str | Path | None = None) -> dict[str, Any]:
    """The options that the user set, checked. They override those in a TOML file; None is not set."""
    values = {name.replace("-", "_"): value for name, value in _read_toml(file).items()}
    for name in (*values, *options):
        if name not in allowed:
            near = difflib.get_close_matches(name, allowed, n=1)
            hint = f"Did you mean {near[0]}?" if near else "See --help for the settings."
            raise UserError(f"There is no setting {name!r} here. {hint}")
    for name, value in options.items():
        if value is not None:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    checked = Settings(**values)
    return {name: getattr(checked, name) for name in values}


def _read_toml(file: str | Path | None) -> dict[str, Any]:
    try:
        return {} if file is None else tomllib.loads(Path(file).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read settings from {file}: {error}. Give a TOML file of lines like lr = 1e-4."
        ) from error


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def help_text(spec: Field[Any]) -> str:
    choices = f" One of {', '.join(spec.metadata['choices'])}." if "choices" in spec.metadata else ""
    return spec.metadata["help"] + choices


def value_type(spec: Field[Any]) -> type:
    return (get_args(spec.type) or (spec.type,))[0]


def is_repeatable(spec: Field[Any]) -> bool:
    return get_origin(value_type(spec)) is Sequence


def _validate(spec: Field[Any], value: Any) -> None:
    if value is None and spec.default is None:
        return
    kind, limits = str if is_repeatable(spec) else value_type(spec), spec.metadata
    if not isinstance(value, (int, float) if kind is float else kind) or isinstance(value, bool) != (kind is bool):
        need = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
    elif kind is float and not math.isfinite(cast(float, value)):
        need = "a finite number"
    elif "choices" in limits and value not in limits["choices"]:
        need = "one of " + ", ".join(limits["choices"])
    elif "least" in limits and value < limits["least"]:
        need = f"at least {limits['least']}"
    elif "above" in limits and value <= limits["above"]:
        need = f"above {limits['above']}"
    elif "most" in limits and value > limits["most"]:
        need = f"at most {limits['most']}"
    else:
        return
    raise UserError(f"{flag(spec.name)} is {value!r}, but must be {need}.")
