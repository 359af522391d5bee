"""What processes send each other: JSON and safetensors. Unlike a pickle, a message cannot name code to run."""

import json
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from safetensors import torch as safetensors
from torch import Tensor

_PLAIN = {str, int, float, bool, type(None)}


def encode(value: Any) -> bytes:
    """Of plain data, tensors and our own records. A field that is marked `local` stays behind."""
    tensors: dict[str, Tensor] = {}

    def tagged(value: Any) -> Any:
        kind = type(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if kind in (list, tuple):
            return [kind.__name__, value if set(map(type, value)) <= _PLAIN else list(map(tagged, value))]
        if isinstance(value, Mapping):
            return ["dict", [tagged(item) for pair in value.items() for item in pair]]
        if isinstance(value, Path):
            return ["path", [str(value)]]
        if isinstance(value, Tensor):
            tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
            return ["tensor", [name]]
        own = {name: getattr(value, name) for name in _fields(kind)}
        return ["record", [kind.__module__, kind.__name__, tagged(own)]]

    return json.dumps(tagged(value)).encode() + b"\n" + safetensors.save(tensors)


def decode(message: bytes) -> Any:
    text, _, rest = message.partition(b"\n")
    tensors = safetensors.load(rest)

    def built(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        tag, items = value
        items = list(map(built, items)) if list in map(type, items) else items
        match tag:
            case "list":
                return items
            case "tuple":
                return tuple(items)
            case "dict":
                return dict(zip(items[::2], items[1::2], strict=True))
            case "path":
                return Path(*items)
            case "tensor":
                return tensors[items[0]]
        module, name, own = items
        kind = vars(sys.modules[module])[name]
        return kind(**{field: own[field] for field in _fields(kind)})

    return built(json.loads(text))


def _fields(kind: Any) -> list[str]:
    if isinstance(kind, type) and kind.__module__.startswith("rlpr_lite."):
        if is_dataclass(kind):
            return [field.name for field in fields(kind) if not field.metadata.get("local")]
        if issubclass(kind, tuple):
            return list(vars(kind)["_fields"])
    raise TypeError(f"{kind} is not one of our records, so it cannot pass between processes")
