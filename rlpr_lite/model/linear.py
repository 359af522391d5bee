"""Faster forwards for the frozen projections and their LoRA adapters. The weights are left as they are."""

from collections.abc import Callable
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn


def can_pack(weight: Tensor) -> bool:
    return (
        weight.device.type == "cpu"
        and weight.dtype == torch.bfloat16
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, packed: "Packed") -> Tensor:
        context.weight = packed.weight
        return packed.product(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.weight, None


class Packed:
    """A frozen linear layer with a copy of its weight in oneDNN's layout, which it would redo each call."""

    def __init__(self, layer: nn.Linear) -> None:
        self.weight, self._bias = layer.weight, layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 32)

    def product(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(inputs, self._packed, self._bias, "none", [], "")

    def __call__(self, inputs: Tensor) -> Tensor:
        return _PackedProduct.apply(inputs, self) if inputs.requires_grad else self.product(inputs)


def frozen_forward(layer: nn.Module, pack: bool) -> Callable[[Tensor], Tensor]:
    if pack and type(layer) is nn.Linear and can_pack(layer.weight):
        return Packed(layer)
    return layer.__call__


def is_plain_lora(layer: nn.Module) -> bool:
    if not isinstance(layer, LoraLayer) or len(layer.active_adapters) != 1:
        return False
    name = layer.active_adapters[0]
    is_linear = name in layer.lora_A and isinstance(layer.lora_A[name], nn.Linear)
    return is_linear and not layer.lora_variant and not layer.lora_bias[name]


class Lora:
    """A LoRA layer's forward in the model's precision, where peft's goes through fp32 and back."""

    def __init__(self, layer: Any, dtype: torch.dtype, pack: bool) -> None:
        name = layer.active_adapters[0]
        self._layer, self._scale = layer, layer.scaling[name]
        self._base = frozen_forward(layer.get_base_layer(), pack)
        self._down, self._up = layer.lora_A[name].weight, layer.lora_B[name].weight
        # Copies for sampling, at fixed addresses so that a captured graph sees each update.
        self._cast = [
            torch.empty_like(w.T, dtype=dtype, memory_format=torch.contiguous_format)
            for w in (self._down, self._up)
        ]
        self._active = False

    @torch.no_grad()
    def refresh(self) -> None:
        self._active = not (self._layer.disable_adapters or self._layer.merged)
        self._cast[0].copy_(self._down.T)
        self._cast[1].copy_(self._up.T * self._scale if self._active else 0)

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2)
        down, up = self._cast
        if self._active and torch.is_grad_enabled():
            down, up = self._down.T.to(rows.dtype), (self._up.T * self._scale).to(rows.dtype)
        return torch.addmm(self._base(rows), rows @ down, up).unflatten(0, inputs.shape[:-1])
