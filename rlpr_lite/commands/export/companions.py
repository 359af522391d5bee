"""What other programs read beside the weights, and transformers does not write."""

import json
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
    if config["model_type"] == base["model_type"]:
        config = _in_own_words(base, json.loads(source.config.to_json_string()), config)
    text = config.get("text_config") or config
    text.update(_former_rope(text.get("rope_parameters") or {}) | text)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    for weights in folder.glob("*.safetensors"):  # safetensors lets only their owner read them
        shutil.copymode(folder / "config.json", weights)


def _in_own_words(base: dict[str, Any], loaded: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """The base's file with only our changes. transformers renames keys and values that other programs rely on."""
    config = {name: value for name, value in base.items() if name != "quantization_config"}
    for name, value in saved.items():
        if name.endswith("_config") and all(isinstance(each.get(name), dict) for each in (base, loaded, saved)):
            config[name] = _in_own_words(base[name], loaded[name], value)
        elif value != loaded.get(name):
            config[name] = value
    return config | {name: saved["dtype"] for name in ("dtype", "torch_dtype") if name in config and "dtype" in saved}


def _former_rope(rope: dict[str, Any]) -> dict[str, Any]:
    """Ollama reads only the names of transformers 4, and silently takes another RoPE without them."""
    plain = {name: rope[name] for name in ("rope_theta", "partial_rotary_factor") if name in rope}
    scaling = {name: value for name, value in rope.items() if name not in plain}
    return plain | ({"rope_scaling": scaling} if plain and scaling != {"rope_type": "default"} else {})
