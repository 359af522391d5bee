"""Faster forwards for LoRA layers. The adapter is never folded in: bf16 would round a small update away."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from rlpr_lite.model.modes import replaced_forwards

_SHARED_INPUT = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}


def can_pack(device: str, dtype: torch.dtype) -> bool:
    if device != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32 and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, packed: "Packed") -> Tensor:
        context.packed = packed
        return packed(inputs.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.packed.transposed(gradient), None


class Packed:
    """Frozen weights side by side, copied into oneDNN's layout, which a plain matmul makes anew in each call."""

    def __init__(self, weights: Sequence[Tensor], bias: Tensor | None = None) -> None:
        self._weights, self._bias = weights, bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(torch.cat(list(weights)).detach(), 32)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            return _PackedProduct.apply(inputs, self)
        return torch.ops.mkldnn._linear_pointwise.default(inputs, self._packed, self._bias, "none", [], "")

    def added_to(self, other: Tensor, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.binary(inputs, other, self._packed, self._bias, "add")

    @cached_property
    def transposed(self) -> "Packed":
        """For the backward pass."""
        packed = Packed([torch.cat(list(self._weights)).T.contiguous()])
        packed._weights = ()  # they were made for this alone
        return packed


class Lora:
    """A LoRA layer's forward in the model's precision, where peft's goes through fp32 and back."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        name = layer.active_adapters[0]
        self.layer, self.base, self._scale = layer, layer.get_base_layer(), layer.scaling[name]
        self._down, self._up = layer.lora_A[name].weight, layer.lora_B[name].weight
        # Copies for sampling, at fixed addresses so that a captured graph sees each update.
        self.down, self.up = (torch.empty_like(weight, dtype=dtype) for weight in (self._down, self._up))

    @torch.no_grad()
    def refresh(self) -> None:
        self.down.copy_(self._down)
        self.up.copy_(self._up * (0 if self.layer.disable_adapters or self.layer.merged else self._scale))

    def matrices(self) -> tuple[Tensor, Tensor]:
        if not torch.is_grad_enabled():
            return self.down, self.up
        return self._down.to(self.down.dtype), (self._up * self._scale).to(self.up.dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _adapted(self.base, inputs, *self.matrices())


def _adapted(base: Callable[[Tensor], Tensor], inputs: Tensor, down: Tensor, up: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    return base(rows).addmm_(rows @ down.T, up.T).unflatten(0, inputs.shape[:-1])


class Fused:
    """Sibling layers as one packed matmul, and their adapters as two more."""

    def __init__(self, layers: Sequence[nn.Module], adapters: Mapping[nn.Module, Lora]) -> None:
        self._layers, self._adapters = layers, [adapters[layer] for layer in layers if layer in adapters]
        bases: list[Any] = [each.base for each in self._adapters] or list(layers)
        self._sizes = [base.out_features for base in bases]
        bias = None if bases[0].bias is None else torch.cat([base.bias for base in bases])
        self._base = Packed([base.weight for base in bases], bias)
        self._inputs: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def refresh(self) -> None:
        in_use = any(each.up.any() for each in self._adapters)
        self._packed = (
            [Packed([matrix]) for matrix in self._matrices()] if in_use and not torch.is_grad_enabled() else []
        )

    def _matrices(self) -> tuple[Tensor, Tensor]:
        downs, ups = zip(*(each.matrices() for each in self._adapters), strict=True)
        return torch.cat(downs), torch.block_diag(*ups)

    def _product(self, inputs: Tensor) -> Tensor:
        if self._packed:
            down, up = self._packed
            return up.added_to(self._base(inputs), down(inputs))
        if self._adapters and torch.is_grad_enabled():
            return _adapted(self._base, inputs, *self._matrices())
        return self._base(inputs)

    def forwards(self) -> dict[nn.Module, Callable[[Tensor], Tensor]]:
        return {layer: partial(self._output, index) for index, layer in enumerate(self._layers)}

    def _output(self, index: int, inputs: Tensor) -> Tensor:
        if inputs is not self._inputs or index not in self._outputs:
            outputs = self._product(inputs)
            if len(self._sizes) == 1:
                return outputs
            self._outputs = dict(enumerate(outputs.split_with_sizes(self._sizes, -1)))
        output = self._outputs.pop(index)
        self._inputs = inputs if self._outputs else None
        return output


class Linears:
    """A decoder's linear layers, with our forwards inside `running()`."""

    def __init__(self, decoder: nn.Module, dtype: torch.dtype, pack: bool) -> None:
        self._adapters = lora_layers(decoder, dtype)
        self._fused = list(fused_layers(decoder, self._adapters)) if pack else []

    def running(self) -> AbstractContextManager[None]:
        """Enter it with gradients on or off, as they will be inside."""
        forwards: dict[nn.Module, Callable[..., Any]] = dict(self._adapters)
        for adapter in self._adapters.values():
            adapter.refresh()
        for fused in self._fused:
            fused.refresh()
            forwards |= fused.forwards()
        return replaced_forwards(forwards)


def lora_layers(model: nn.Module, dtype: torch.dtype) -> dict[nn.Module, Lora]:
    """Those of the plain kind. Variants such as DoRA keep peft's forward."""
    return {layer: Lora(layer, dtype) for layer in model.modules() if _is_plain_lora(layer)}


def fused_layers(module: nn.Module, adapters: Mapping[nn.Module, Lora]) -> Iterator[Fused]:
    groups: dict[object, list[nn.Module]] = {}
    for name, child in module.named_children():
        base = adapters[child].base if child in adapters else child
        if type(base) is nn.Linear and can_pack(base.weight.device.type, base.weight.dtype):
            alike = _SHARED_INPUT.get(name, name), base.in_features, base.bias is None, child in adapters
            groups.setdefault(alike, []).append(child)
        elif not isinstance(child, LoraLayer):
            yield from fused_layers(child, adapters)
    yield from (Fused(layers, adapters) for layers in groups.values())


def _is_plain_lora(layer: Any) -> bool:
    if not isinstance(layer, LoraLayer) or len(layer.active_adapters) != 1:
        return False
    name = layer.active_adapters[0]
    is_linear = name in layer.lora_A and isinstance(layer.lora_A[name], nn.Linear)
    return is_linear and not layer.lora_variant and not layer.lora_bias[name]
