"""Changes to how a model's modules run, which last only inside a `with`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


@contextmanager
def replaced_forwards(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    earlier = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, own in earlier.items():
            vars(module).pop("forward", None)
            if own is not None:
                vars(module)["forward"] = own


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Dropout would make the trainer differ from the sampler."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def checkpointed(model: nn.Module) -> Any:
    """Recompute each layer in the backward pass. The library's switch needs training mode, hence dropout."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    return replaced_forwards({layer: partial(checkpoint, layer.forward, use_reentrant=False) for layer in layers})
