"""LoRA adapters through peft: a new one on the text model's linear layers, or a saved one, whole."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from transformers.pytorch_utils import Conv1D

from rlpr_lite.errors import UserError
from rlpr_lite.model.source import ModelSource, loading_errors

LORA_ALPHA = 32  # fixed, so that the best learning rate depends little on the rank
_ROUTERS = {"gate", "router"}


def with_new_adapter(model: Any, source: ModelSource, rank: int, seed: int) -> Any:
    paths = list(_adaptable(model))
    if not paths:
        raise UserError(f"{source.base} has no linear layer that LoRA can adapt. Choose another model.")
    config = LoraConfig(
        r=rank,
        lora_alpha=LORA_ALPHA,
        target_modules=paths,
        task_type="CAUSAL_LM",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return get_peft_model(model, config, revision=source.revision)


def _adaptable(model: Any) -> Iterator[str]:
    """Not a vision tower; not a router, whose choices would jump; not what a state-space kernel reads directly."""
    inside = set(model.get_decoder().modules()) - set(getattr(model.get_output_embeddings(), "modules", list)())
    for path, module in model.named_modules():
        parent, _, name = path.rpartition(".")
        if module in inside and isinstance(module, nn.Linear | Conv1D) and _ROUTERS.isdisjoint(path.split(".")):
            is_read_directly = name in ("out_proj", "dt_proj") and hasattr(model.get_submodule(parent), "A_log")
            if not is_read_directly:
                yield path


def with_saved_adapter(model: Any, source: ModelSource, trainable: bool = False) -> Any:
    if rows := added_vocabulary(source):
        model.resize_token_embeddings(rows, mean_resizing=False)
    with loading_errors(str(source.adapter)):
        adapted = PeftModel.from_pretrained(model, source.adapter, is_trainable=trainable)
        # peft only warns of tensors that fit nowhere, and only this second call reports them.
        unused = adapted.load_adapter(source.adapter, "default", is_trainable=trainable).unexpected_keys
    # With its embeddings, peft saves a trained module under two names.
    twins = {name.replace(".weight", ".modules_to_save.weight") for name in source.adapter_shapes}
    if unused := [name for name in unused if name not in twins]:
        raise UserError(
            f"{len(unused)} tensors of {source.adapter} fit no layer of {source.base}, such as {unused[0]}. "
            "Give the model that it was trained on with --base-model."
        )
    return adapted


def added_vocabulary(source: ModelSource) -> int | None:
    """The number of embeddings, if an adapter has more than its base."""
    config = source.config.get_text_config()
    saved = [
        shape[0]
        for name, shape in source.adapter_shapes.items()
        if re.search(r"(embed\w*|wte)\.(base_layer\.)?weight$", name)
    ]
    rows = max(saved, default=0)
    return rows if rows > config.vocab_size else None
