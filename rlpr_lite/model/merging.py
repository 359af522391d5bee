"""An adapter folded into plain weights, one tensor at a time, so that a model need not fit in memory twice."""

import copy
from pathlib import Path
from typing import Any

import torch
from bitsandbytes.nn import Linear4bit
from peft.tuners.lora import LoraLayer, ParamWrapper
from peft.utils.integrations import dequantize_bnb_weight
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from rlpr_lite.errors import UserError
from rlpr_lite.model.adapters import with_saved_adapter
from rlpr_lite.model.hardware import choose_device
from rlpr_lite.model.loading import load_base, unwrapped
from rlpr_lite.model.probe import overflows_float16
from rlpr_lite.model.source import ModelSource


@torch.no_grad()
def merged_model(source: ModelSource, four_bit: bool, dtype: torch.dtype | None, scratch: Path) -> Any:
    """Its weights lie in files under `scratch`. Without a `dtype` they are fp16, unless that overflows.

    After 4-bit training they are the unpacked 4-bit ones plus the adapter: the model that was trained and measured.
    """
    if source.quantisation and not source.is_four_bit:
        raise UserError(f"{source.base} is quantised in a way that cannot be merged. Use the run's adapter/ with peft.")
    device = choose_device("auto" if four_bit or source.is_four_bit else "cpu")
    # In the checkpoint's own precision the weights are mapped from its files, not copied.
    base = load_base(source, device, source.config.dtype or torch.float32, four_bit)
    adapted, config = unwrapped(with_saved_adapter(base, source)), copy.deepcopy(base.config)
    # bf16 has 3 bits fewer, and rounds away more of a small update.
    dtype = dtype or (torch.bfloat16 if overflows_float16(adapted, source.tokenizer) else torch.float16)
    for wrapper in [module for module in adapted.modules() if isinstance(module, ParamWrapper)]:
        wrapper.merge()  # the weights of experts
    vars(config).pop("quantization_config", None)
    with torch.device("meta"):
        plain = source.model_class.from_config(config, dtype=dtype)
    tensors: dict[str, Tensor] = {}
    for number, name in enumerate(plain.state_dict()):
        path, _, leaf = name.rpartition(".")
        layer = adapted.get_submodule(path)
        layer = layer.get_base_layer() if isinstance(layer, ParamWrapper) else layer
        tensor = _weight(layer, plain.get_submodule(path)) if leaf == "weight" else getattr(layer, leaf)
        tensor = tensor.to("cpu", dtype if tensor.is_floating_point() else tensor.dtype).contiguous()
        if tensor.isinf().any():
            raise UserError(f"{name} does not fit in {dtype}. Add --dtype bfloat16.")
        save_file({name: tensor}, scratch / str(number))
        tensors |= load_file(scratch / str(number))
    plain.load_state_dict(tensors, assign=True)
    if not torch.equal(plain.get_input_embeddings().weight, plain.get_output_embeddings().weight):
        plain.config.tie_word_embeddings = False  # an adapter may have changed one of the two
    plain.tie_weights()
    return plain


def _weight(layer: Any, plain: nn.Module) -> Tensor:
    is_adapted = isinstance(layer, LoraLayer)
    base = layer.get_base_layer() if is_adapted else layer
    if isinstance(base, Linear4bit):
        if is_adapted and layer.lora_variant:
            raise UserError("A DoRA adapter cannot be merged into 4-bit weights. Use the run's adapter/ with peft.")
        weight = dequantize_bnb_weight(base.weight).float()
        if is_adapted:
            weight += layer.get_delta_weight(layer.active_adapters[0]).reshape(weight.shape)
        return weight.T if isinstance(plain, Conv1D) else weight
    if not is_adapted:
        return layer.weight
    frozen, base.weight = base.weight, nn.Parameter(base.weight.to(torch.float32, copy=True))
    layer.merge()
    weight, base.weight = base.weight, frozen
    return weight
