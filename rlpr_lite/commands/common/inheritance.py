"""What a trained model brings with it: it is asked and scored as it was trained, and on the same weights."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rlpr_lite.records import PromptStyle
from rlpr_lite.runs.folder import run_of
from rlpr_lite.runs.migrations import former_style

_INHERITED = ("template", "instruction", "prompt_format", "max_new_tokens", "four_bit")
_EXPORT_MARK = re.compile(r"\{#- rlpr-lite (\{[^#]*\}) -#\}")  # ends our part of an exported chat template
_FORMER_MARK = re.compile(r"\{#- rlpr-lite (think|think-user|nothink) -#\}")  # in the exports of 0.2


@dataclass(frozen=True)
class Inheritance:
    options: dict[str, Any] = field(default_factory=dict)
    style: PromptStyle | None = None
    chat_template: str | None = None  # an export's, without our part


def of_run(path: Path) -> Inheritance | None:
    config = run.config() if (run := run_of(path)) else None
    if config is None:
        return None
    options = {name: config["settings"][name] for name in _INHERITED if config["settings"].get(name)}
    return Inheritance(options, PromptStyle.of(config["prompt"]))


def of_export(tokenizer: Any) -> Inheritance:
    source = str(tokenizer.chat_template or "")
    if mark := _EXPORT_MARK.search(source):
        saved = json.loads(mark[1])
        return Inheritance(saved["settings"], PromptStyle.of(saved["prompt"]), source[mark.end() :])
    if mark := _FORMER_MARK.search(source):
        return Inheritance({"template": mark[1]}, PromptStyle.of(former_style(mark[1])))
    return Inheritance()


def export_mark(style: PromptStyle, prompt_format: str, max_new_tokens: int) -> str:
    settings = {"template": style.name, "prompt_format": prompt_format, "max_new_tokens": max_new_tokens}
    saved = json.dumps({"settings": settings | {"instruction": style.instruction or None}, "prompt": asdict(style)})
    return "{#- rlpr-lite " + saved.replace("#", "\\u0023") + " -#}"
