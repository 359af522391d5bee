"""From logits to what training needs, a few rows at a time: tokens × vocabulary is never held."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rlpr_lite.model.fast.linear import Packed
from rlpr_lite.records import Request, Tokens

Project = Callable[[Tensor], Tensor]  # [tokens, features] → [tokens, vocabulary]
# (which targets, their log-probabilities, their entropies) → their share of the loss
TokenLoss = Callable[[Tensor, Tensor, Tensor], Tensor]

_BLOCK = 128
_CPU_CACHE_ELEMENTS = 2**20
_FP32_HEAD_ELEMENTS = 2**21  # of the head's weight, cast at one time
_GREEDY = 1e-5  # stands for temperature 0, so that one code path serves both


class Output:
    """A model's output layer: hidden states → logits."""

    def __init__(self, model: Any, pack: bool = False) -> None:
        self._layer = layer = model.get_output_embeddings()
        self._project = Packed([layer.weight], layer.bias) if pack else layer
        config = model.config.get_text_config()
        self._softcap = getattr(config, "final_logit_softcapping", None)
        # Granite divides its logits, and Cohere multiplies them. The engine's first check finds any other way.
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self.vocabulary: int = layer.out_features

    def logits(self, hidden: Tensor) -> Tensor:
        return self._adjusted(self._project(hidden.to(self._layer.weight.dtype)))

    def fp32_logits(self, hidden: Tensor) -> Tensor:
        """For rewards: a bf16 logit near 20 is only good to 6% of its probability."""
        hidden, rows, layer = hidden.float(), _FP32_HEAD_ELEMENTS // hidden.shape[-1], self._layer
        logits = torch.cat([F.linear(hidden, part.float()) for part in layer.weight.split(rows)], dim=-1)
        return self._adjusted(logits if layer.bias is None else logits + layer.bias)

    def _adjusted(self, logits: Tensor) -> Tensor:
        logits = logits if self._scale == 1 else logits * self._scale
        return logits if self._softcap is None else (logits / self._softcap).tanh() * self._softcap


def draws(request: Request) -> Tensor:
    """The [max_tokens, 2] uniform numbers that decide a request's tokens."""
    generator = torch.Generator().manual_seed(request.seed)
    return torch.rand(request.max_tokens, 2, generator=generator) * (1 - 1e-6)  # never rounds up to 1


def inverse(temperature: float) -> float:
    return 1 / max(temperature, _GREEDY)


def pick(logits: Tensor, uniforms: Tensor, inverse_temperature: Tensor | float) -> tuple[Tensor, Tensor]:
    """Sample a token a row, exactly, and give its log-probability.

    First a block of the vocabulary, then a token in it: two short cumulative sums in place of one
    long one, which is slow and loses rare tokens to rounding.
    """
    if len(logits) > (size := _rows_at_once(logits)):
        parts = map(pick, logits.split(size), uniforms.split(size), itertools.repeat(inverse_temperature))
        tokens, log_probs = map(torch.cat, zip(*parts, strict=True))
        return tokens, log_probs
    probabilities = logits.to(torch.float32, copy=True).mul_(inverse_temperature).softmax(-1)
    if spare := -logits.shape[-1] % _BLOCK:
        probabilities = F.pad(probabilities, (0, spare))
    blocks = probabilities.unflatten(-1, (-1, _BLOCK))
    block = _invert(blocks.sum(-1), uniforms[:, :1])
    inside = blocks.take_along_dim(block[..., None], dim=1)[:, 0]
    offset = _invert(inside, uniforms[:, 1:])
    return block * _BLOCK + offset, inside.gather(1, offset).log()


def _rows_at_once(logits: Tensor) -> int:
    """On a CPU, as many as stay in its cache."""
    return max(_CPU_CACHE_ELEMENTS // logits.shape[1], 1) if logits.device.type == "cpu" else len(logits)


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    cumulative = weights.cumsum(-1)
    return (cumulative[:, :-1] <= uniform * cumulative[:, -1:]).sum(-1, keepdim=True)


def _distributions(logits: Tensor, temperature: float) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Rows, and their log-probabilities, probabilities and entropy in fp32. The next part overwrites them."""
    size = _rows_at_once(logits)
    buffers = logits.new_empty(2, min(size, len(logits)), logits.shape[1], dtype=torch.float32)
    for start in range(0, len(logits), size):
        rows = slice(start, start + size)
        log_probs, probabilities = buffers[:, : len(logits[rows])]
        torch.log_softmax(probabilities.copy_(logits[rows]).mul_(1 / temperature), -1, out=log_probs)
        torch.exp(log_probs, out=probabilities)
        yield rows, log_probs, probabilities, -(probabilities * log_probs).sum(-1)


@functools.lru_cache(maxsize=2)
def _indicator(tokens: Tokens, vocabulary: int, device: torch.device) -> Tensor:
    indicator = torch.zeros(vocabulary)
    indicator[[token for token in tokens if token < vocabulary]] = 1
    return indicator.to(device)


def read(project: Project, features: Tensor, targets: Tensor, ends: Tokens, chunk_rows: int) -> Tensor:
    """[3, tokens]: each target's log-probability at temperature 1, the entropy there, and the probability of `ends`."""
    parts = []
    for chunk, chosen in zip(features.split(chunk_rows), targets[:, None].split(chunk_rows), strict=True):
        logits = project(chunk)
        is_end = _indicator(ends, logits.shape[1], logits.device)
        for rows, log_probs, probabilities, entropy in _distributions(logits, 1.0):
            parts.append(torch.stack([log_probs.gather(1, chosen[rows])[:, 0], entropy, probabilities @ is_end]))
    return torch.cat(parts, dim=1)


def backward(
    project: Project,
    features: Tensor,
    targets: Tensor,
    indices: Tensor,
    loss: TokenLoss,
    temperature: float,
    chunk_rows: int,
) -> None:
    """Backpropagate `loss`. Each chunk's logits give their gradient at once, so none is kept or redone."""
    gradients: list[Tensor] = []
    chunks = (each.split(chunk_rows) for each in (features.detach(), targets[:, None], indices))
    for chunk, chosen, index in zip(*chunks, strict=True):
        logits = project(chunk.requires_grad_())
        by_logit = torch.empty_like(logits)
        for rows, log_probs, probabilities, entropy in _distributions(logits.detach(), temperature):
            leaves = log_probs.gather(1, chosen[rows])[:, 0].requires_grad_(), entropy.requires_grad_()
            slopes = torch.autograd.grad(loss(index[rows], *leaves), leaves, materialize_grads=True)
            by_log_prob, by_entropy = (slope[:, None] / temperature for slope in slopes)
            # d log p(target) = onehot − p, and d entropy = −p (log p + entropy)
            constant = -by_log_prob - by_entropy * entropy.detach()[:, None]
            log_probs.mul_(-by_entropy).add_(constant).mul_(probabilities)
            by_logit[rows] = log_probs.scatter_add_(1, chosen[rows], by_log_prob)
        gradients += torch.autograd.grad(logits, chunk, by_logit)
    features.backward(torch.cat(gradients))
