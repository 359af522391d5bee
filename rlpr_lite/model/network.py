"""The model as our fast paths call it: tokens → hidden states → logits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from rlpr_lite.model import attention, head
from rlpr_lite.model.linear import fused_layers, lora_layers
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.tree import Tree
from rlpr_lite.records import Tokens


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


class Network:
    """Calls are valid inside `running()`. Outside it the model is untouched, so it may be someone else's."""

    def __init__(self, model: Any, plan: Plan, fused_attention: bool) -> None:
        self.model, self.fused_attention, self._block = model, fused_attention, plan.attention_block
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.get_input_embeddings().weight.dtype
        self._decoder, self.output = model.get_decoder(), head.Output(model, plan.pack)
        self._adapters = lora_layers(self._decoder, self.dtype)
        self._fused = list(fused_layers(self._decoder, self._adapters)) if plan.pack else []

    @contextmanager
    def running(self, checkpointing: bool = False) -> Iterator[None]:
        """Enter it with gradients on or off, as they will be inside."""
        forwards: dict[nn.Module, Callable[..., Any]] = dict(self._adapters)
        for adapter in self._adapters.values():
            adapter.refresh()
        for fused in self._fused:
            fused.refresh()
            forwards |= fused.forwards()
        with ExitStack() as stack:
            stack.callback(self._decoder.set_attn_implementation, self._decoder.config._attn_implementation)
            self._decoder.set_attn_implementation(attention.NAME)
            stack.enter_context(without_dropout(self.model))
            stack.enter_context(replaced_forwards(forwards))
            if checkpointing:
                stack.enter_context(checkpointed(self._decoder))
            yield

    def tree(self, sequences: Sequence[Tokens]) -> Tree:
        return Tree(sequences, self._block, self.fused_attention, self.device)

    def hidden(self, tokens: Tensor, positions: Tensor, attend: attention.Attend) -> Tensor:
        # Our attention takes no mask, but without one some models search the tokens for padding, on the host.
        output = self._decoder(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            position_ids=positions,
            use_cache=False,
            attend=attend,
        )
        return output.last_hidden_state
