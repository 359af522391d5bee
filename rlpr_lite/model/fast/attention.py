"""Our attention, plugged into the model's own code through `AttentionInterface`.

The model computes queries, keys and values as ever. Who attends to whom is up to the `attend`
callable that we pass to its forward: a tree of packed sequences, or a preallocated cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface

NAME = "rlpr_lite"


def rounded(length: int, unit: int = 64) -> int:
    """Lengths come in few sizes, since a CPU compiles a matmul kernel for each new shape."""
    return -(-length // unit) * unit


def rounded_rows(rows: int) -> int:
    """Likewise: 1, 2, 4, 8, 12, 16, 20, 24, 28, 32, 40, …"""
    unit = max(1 << max((rows - 1).bit_length() - 3, 0), 4)
    return rows if rows <= 2 else rounded(rows, unit)


@dataclass(frozen=True)
class Layer:
    """How one layer attends."""

    index: int
    scale: float
    window: int | None
    softcap: float | None


# (layer, query, key, value), each [batch, heads, tokens, dim] → [batch, tokens, heads, dim]
Attend = Callable[[Layer, Tensor, Tensor, Tensor], Tensor]


def _dispatch(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(isinstance(options.get(name), Tensor) for name in ("s_aux", "position_bias")):
        raise NotImplementedError("its attention has a bias of its own")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    layer = Layer(module.layer_idx, scale, options.get("sliding_window"), options.get("softcap"))  # type: ignore[arg-type]
    return options["attend"](layer, query, key, value), None


AttentionInterface.register(NAME, _dispatch)


def additive_mask(visible: Tensor, distance: Tensor, layer: Layer, like: Tensor, repeats: int) -> Tensor:
    """[..., queries, keys] of booleans → the mask for `attention`, whose queries come `repeats` times."""
    if layer.window is not None:
        visible = visible & (distance < layer.window)
    mask = like.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
    return mask if mask.shape[-2] == 1 else torch.cat([mask] * repeats, dim=-2)


class Prefix(NamedTuple):
    """Keys and values that come before each row's own, and how to multiply by those of a row."""

    keys: Tensor
    values: Tensor
    product: Callable[[Tensor, Tensor], Tensor]


def attention(
    layer: Layer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    fused: bool,
    prefix: Prefix | None = None,
) -> Tensor:
    """Query heads that share a key head become its extra queries, so that keys need not be expanded."""
    batch, heads, tokens, dim = query.shape
    fused = fused and layer.softcap is None and prefix is None
    if fused and query.requires_grad:  # that kernel's backward pass is parallel over heads, so it needs them all
        key, value = (each.repeat_interleave(heads // each.shape[1], dim=1) for each in (key, value))
        mask = mask[..., :tokens, :]
    query = query.reshape(batch, key.shape[1], -1, dim)
    if fused:
        mixed = F.scaled_dot_product_attention(query, key, value, mask, scale=layer.scale)
    else:
        scores = query @ key.contiguous().mT  # the matmul would copy strided keys transposed, which is slower
        if prefix is None:
            mixed = _weights(layer, scores, mask) @ value
        else:
            weights = _weights(layer, torch.cat([prefix.product(query, prefix.keys.mT), scores], -1), mask)
            earlier, own = weights.split_with_sizes([prefix.keys.shape[2], key.shape[2]], -1)
            mixed = (own @ value).add_(prefix.product(earlier, prefix.values))
    return mixed.reshape(batch, heads, tokens, -1).transpose(1, 2)


def _weights(layer: Layer, scores: Tensor, mask: Tensor) -> Tensor:
    if layer.softcap is None:
        return torch.add(mask, scores, alpha=layer.scale).softmax(-1)
    return ((scores * (layer.scale / layer.softcap)).tanh() * layer.softcap + mask).softmax(-1)
