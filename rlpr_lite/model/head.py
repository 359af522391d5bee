"""From logits to what training needs, a few rows at a time: tokens × vocabulary is never held."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from rlpr_lite.records import Request

Project = Callable[[Tensor], Tensor]  # [tokens, features] → [tokens, vocabulary]
# (which targets, their log-probabilities, their entropies) → their share of the loss
TokenLoss = Callable[[Tensor, Tensor, Tensor], Tensor]

_BLOCK = 128
_GREEDY = 1e-5  # stands for temperature 0, so that one code path serves both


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
    probabilities = logits.to(torch.float32, copy=True).mul_(inverse_temperature).softmax(-1)
    if spare := -logits.shape[-1] % _BLOCK:
        probabilities = F.pad(probabilities, (0, spare))
    blocks = probabilities.unflatten(-1, (-1, _BLOCK))
    block = _invert(blocks.sum(-1), uniforms[:, :1])
    inside = blocks.take_along_dim(block[..., None], dim=1)[:, 0]
    offset = _invert(inside, uniforms[:, 1:])
    return block * _BLOCK + offset, inside.gather(1, offset).log()


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    cumulative = weights.cumsum(-1)
    return (cumulative[:, :-1] <= uniform * cumulative[:, -1:]).sum(-1, keepdim=True)


def _distribution(logits: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
    """Log-probabilities, probabilities and entropy, in fp32."""
    log_probs = logits.to(torch.float32, copy=True).div_(temperature).log_softmax(-1)
    probabilities = log_probs.exp()
    return log_probs, probabilities, -torch.linalg.vecdot(probabilities, log_probs)


def read(project: Project, features: Tensor, targets: Tensor, rows: int) -> Tensor:
    """[2, tokens]: each target's log-probability at temperature 1, and the entropy there."""
    parts = []
    for chunk, chosen in zip(features.split(rows), targets.split(rows), strict=True):
        log_probs, _, entropy = _distribution(project(chunk), 1.0)
        parts.append(torch.stack([log_probs.gather(1, chosen[:, None])[:, 0], entropy]))
    return torch.cat(parts, dim=1)


def backward(
    project: Project,
    features: Tensor,
    targets: Tensor,
    indices: Tensor,
    loss: TokenLoss,
    temperature: float,
    rows: int,
) -> None:
    """Backpropagate `loss`. Each chunk's logits give their gradient at once, so none is kept or redone."""
    gradients = []
    for chunk, chosen, index in zip(
        features.detach().split(rows), targets[:, None].split(rows), indices.split(rows), strict=True
    ):
        logits = project(chunk.requires_grad_())
        log_probs, probabilities, entropy = _distribution(logits.detach(), temperature)
        leaves = log_probs.gather(1, chosen)[:, 0].requires_grad_(), entropy.requires_grad_()
        slopes = torch.autograd.grad(loss(index, *leaves), leaves, materialize_grads=True)
        by_log_prob, by_entropy = (slope[:, None] / temperature for slope in slopes)
        # d log p(target) = onehot − p, and d entropy = −p (log p + entropy)
        constant = -by_log_prob - by_entropy * entropy.detach()[:, None]
        torch.addcmul(constant, log_probs, -by_entropy, out=log_probs)
        by_logit = log_probs.mul_(probabilities).scatter_add_(1, chosen, by_log_prob)
        gradients += torch.autograd.grad(logits, chunk, by_logit.to(logits.dtype))
    features.backward(torch.cat(gradients))
