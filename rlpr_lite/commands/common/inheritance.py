"""What a trained model brings with it: it is asked as it was trained, and on the same weights."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlpr_lite.errors import UserError
from rlpr_lite.model.fingerprint import fingerprint
from rlpr_lite.records import PromptStyle
from rlpr_lite.runs.files import read_json
from rlpr_lite.runs.folder import PROMPT_FILE, run_of
from rlpr_lite.runs.migrations import former_style

_EXPORT_MARK = re.compile(r"\{#- rlpr-lite (\{[^#]*\}) -#\}")  # ends our part of an exported chat template
_FORMER_MARK = re.compile(r"\{#- rlpr-lite (think|think-user|nothink) -#\}")  # in the exports of 0.2


@dataclass(frozen=True)
class Inheritance:
    style: PromptStyle | None = None
    max_new_tokens: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    chat_template: str | None = None  # an export's, without our part

    @classmethod
    def of(cls, saved: Mapping[str, Any], chat_template: str | None = None) -> "Inheritance":
        """From what `Prepared.as_saved` gave."""
        style = PromptStyle.of(saved["prompt"])
        options = {name: saved.get(name) for name in ("prompt_format", "four_bit")}
        options |= {"template": style.name, "instruction": style.instruction}
        own = {name: value for name, value in options.items() if value}
        return cls(style, saved.get("max_new_tokens"), own, chat_template)


def of_adapter(folder: Path) -> Inheritance | None:
    if (folder / PROMPT_FILE).is_file():
        return Inheritance.of(read_json(folder / PROMPT_FILE))
    config = run.config() if (run := run_of(folder)) else None  # formats 1 and 2 have it only there
    return Inheritance.of(config["settings"] | {"prompt": config["prompt"]}) if config else None


def local_base(adapter: Path, given: str | None) -> str | None:
    """Where an adapter's local model lies: as given, or as it lay beside the adapter. None leaves it to peft's path."""
    saved = read_json(adapter / PROMPT_FILE).get("base") if (adapter / PROMPT_FILE).is_file() else None
    if given is None and saved is None:
        return None
    place = str((Path(given).expanduser() if given else adapter / (saved or {})["relative_path"]).resolve())
    if Path(place).is_dir() and (saved is None or fingerprint(place) == saved["fingerprint"]):
        return place
    if given:
        raise UserError(f"{given} is not the model that {adapter} was trained on. Give --base-model its folder.")
    return None


def of_export(tokenizer: Any) -> Inheritance:
    source = str(tokenizer.chat_template or "")
    if mark := _EXPORT_MARK.search(source):
        return Inheritance.of(json.loads(mark[1]), source[mark.end() :])
    if mark := _FORMER_MARK.search(source):
        return Inheritance.of({"prompt": former_style(mark[1])})
    return Inheritance()


def export_mark(saved: Mapping[str, Any]) -> str:
    return "{#- rlpr-lite " + json.dumps(saved).replace("#", "\\u0023") + " -#}"
