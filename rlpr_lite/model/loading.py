"""Weights and adapter, through transformers, bitsandbytes and peft."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from bitsandbytes.nn import Linear4bit
from peft import PeftModel
from transformers import BitsAndBytesConfig, GenerationConfig, Mxfp4Config

from rlpr_lite.config import ModelOptions
from rlpr_lite.errors import UserError
from rlpr_lite.model.adapters import with_new_adapter, with_saved_adapter
from rlpr_lite.model.hardware import choose_device
from rlpr_lite.model.planner import Placement
from rlpr_lite.model.probe import overflows_float16
from rlpr_lite.model.source import ModelSource, loading_errors


class Overflow(Exception):
    """fp16 was our own choice, and this model needs more range."""


def load_model(source: ModelSource, options: ModelOptions, placement: Placement) -> Any:
    """With its adapter. For training, one that has none gets a new one."""
    model = load_base(source, choose_device(placement.card.kind), placement.dtype, placement.plan.four_bit)
    if options.dtype == "auto" and placement.dtype == torch.float16 and overflows_float16(model, source.tokenizer):
        raise Overflow
    trainable = bool(placement.work.trained)
    if source.adapter is not None:
        return with_saved_adapter(model, source, trainable)
    return with_new_adapter(model, source, options.rank, options.seed) if trainable else model


def unwrapped(model: Any) -> Any:
    """The transformers model inside peft's wrapper. Its layers still apply the adapter."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """Those of transformers itself. A download still shows its own."""
    earlier = transformers.logging.set_tqdm_hook(lambda bar, given, named: bar(*given, **named | {"disable": True}))
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(earlier)


def load_base(source: ModelSource, device: torch.device, dtype: torch.dtype, four_bit: bool) -> Any:
    options: dict[str, Any] = {}
    if source.is_unpacked:
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    elif four_bit and not source.quantisation:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    capped = getattr(source.config.get_text_config(), "attn_logit_softcapping", None)
    with loading_errors(source.base), without_progress_bars():
        model, report = source.model_class.from_pretrained(
            source.base,
            revision=source.revision,
            dtype=dtype,
            device_map={"": device},
            attn_implementation="eager" if capped else None,  # the fused kernel cannot cap scores
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,  # on CUDA it would fetch code from the hub
            output_loading_info=True,
            **options,
        )
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{source.base} lacks {len(missing)} of its weights, such as {missing[0]}, so it would run on random ones. "
            "Save it again; to merge an adapter, use peft's merge_and_unload."
        )
    for layer in model.modules():
        if isinstance(layer, Linear4bit):
            layer.compute_dtype = dtype  # a quantised checkpoint may name one that this card lacks
            layer.support_avx512bf16_for_cpu = False  # that layout has no backward pass, and gives wrong gradients
    model.generation_config = GenerationConfig()  # the checkpoint's top-k, penalties and so on
    return model.requires_grad_(False)
