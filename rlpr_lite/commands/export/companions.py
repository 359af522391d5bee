"""What other programs read beside the weights, and transformers does not write."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from rlpr_lite.model.source import ModelSource
from rlpr_lite.runs.files import read_json

_KEPT = (
    *("tokenizer.model", "tekken.json", "vocab.json", "merges.txt", "added_tokens.json"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
)


def complete(folder: Path, source: ModelSource) -> None:
    def of_base(name: str) -> str:
        return cached_file(source.base, name, revision=source.revision, _raise_exceptions_for_missing_entries=False)

    for name in _KEPT:
        if (found := of_base(name)) and not (folder / name).exists():
            shutil.copyfile(found, folder / name)
    config, base = read_json(folder / "config.json"), read_json(Path(of_base("config.json")))
    text = config.get("text_config") or config
    text.update(_former_rope(text, base.get("text_config") or base))
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    for weights in folder.glob("*.safetensors"):  # safetensors lets only their owner read them
        shutil.copymode(folder / "config.json", weights)


def _former_rope(config: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    """Ollama reads only the names of transformers 4, and silently takes another RoPE without them."""
    rope = config.get("rope_parameters") or {}
    plain = {name: rope[name] for name in ("rope_theta", "partial_rotary_factor") if name in rope}
    scaling = {name: value for name, value in rope.items() if name not in plain}
    derived = plain | ({"rope_scaling": scaling} if plain and scaling != {"rope_type": "default"} else {})
    return derived | {
        name: value for name, value in base.items() if re.search("rope|rotary", name) and name not in config
    }
