"""A short text on which a model is tried at start-up."""

from typing import Any

import torch
from torch import Tensor

from rlpr_lite.records import Span

_PROBE = "The river is three miles long. A boat goes one mile in an hour, so the trip down the river takes three hours."
_FLOAT16_ROOM = 2.0**15  # half of its range: other texts reach higher


def probe_spans(tokenizer: Any) -> list[Span]:
    """Two texts of different lengths, on which engines are compared."""
    probe = tuple(tokenizer.encode(_PROBE))[:32]
    return [Span(probe[:1], probe[1:]), Span(probe[4:5], probe[5:])]


def tolerance(dtype: torch.dtype) -> float:
    """The mean difference in log-probability that rounding explains."""
    return 1e-3 if dtype == torch.float32 else 0.12


@torch.no_grad()
def overflows_float16(model: Any, tokenizer: Any) -> bool:
    """Whether any layer's output comes near the end of fp16's range, in whatever precision the model has now."""
    peaks = [torch.zeros(())]

    def note(_module: Any, _inputs: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        if isinstance(first, Tensor) and first.is_floating_point() and first.numel():
            peaks.append(first.abs().max().float().cpu())

    hooks = [module.register_forward_hook(note) for module in model.get_decoder().modules()]
    try:
        model(input_ids=torch.tensor([probe_spans(tokenizer)[0].inputs], device=model.device), use_cache=False)
    finally:
        for hook in hooks:
            hook.remove()
    return not torch.stack(peaks).max() < _FLOAT16_ROOM
