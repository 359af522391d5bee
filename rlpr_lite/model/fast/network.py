"""The model as our fast paths call it: tokens → hidden states → logits."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from rlpr_lite.model import head
from rlpr_lite.model.fast import attention
from rlpr_lite.model.fast.linear import Linears
from rlpr_lite.model.fast.tree import Tree
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.modes import checkpointed, without_dropout
from rlpr_lite.records import Tokens


class Network:
    """Calls are valid inside `running()`. Outside it the model is untouched, so it may be someone else's."""

    def __init__(self, model: Any, plan: Plan, fused_attention: bool) -> None:
        self.model, self.fused_attention, self._block = model, fused_attention, plan.attention_block
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.get_input_embeddings().weight.dtype
        self._decoder, self.output = model.get_decoder(), head.Output(model, plan.pack)
        self._linears = Linears(self._decoder, self.dtype, plan.pack)

    @contextmanager
    def running(self, checkpointing: bool = False) -> Iterator[None]:
        """Enter it with gradients on or off, as they will be inside."""
        with ExitStack() as stack:
            stack.callback(self._decoder.set_attn_implementation, self._decoder.config._attn_implementation)
            self._decoder.set_attn_implementation(attention.NAME)
            stack.enter_context(without_dropout(self.model))
            stack.enter_context(self._linears.running())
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
