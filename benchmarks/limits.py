"""This machine's ceilings, and the least time that a training step can take under them."""

import time
from dataclasses import dataclass

import torch

from rlpr_lite.model.fast.linear import Packed, can_pack
from rlpr_lite.model.hardware import choose_device, choose_dtype, present_card
from rlpr_lite.model.memory import Shape


def _best_seconds(work, device):
    times = []
    for _ in range(12):
        started = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


@dataclass(frozen=True)
class Ceilings:
    flops: float
    bandwidth: float  # bytes read a second
    number_bytes: int

    @classmethod
    def measure(cls):
        device = choose_device("auto")
        dtype = choose_dtype("auto", present_card(device))
        size = 2048 if device.type == "cpu" else 8192
        square = torch.randn(size, size, dtype=dtype, device=device)
        product = Packed([square]) if can_pack(device.type, dtype) else square.matmul
        large = torch.ones(2**27, device=device)  # far beyond any cache
        flops = 2 * size**3 / _best_seconds(lambda: product(square), device)
        return cls(flops, large.nbytes / _best_seconds(large.sum, device), square.element_size())

    def step_seconds(self, shape: Shape, prompts, prompt_tokens, completion_tokens, decode_steps):
        """Of the rollout and of the update, counting only the frozen weights' matmuls.

        A decode step reads every weight once. The backward pass needs no gradient for the weights.
        """
        weights = shape.projection_weights
        prefill = 2 * (weights - shape.width * shape.vocabulary) * prompts * prompt_tokens / self.flops
        responses = 2 * weights * completion_tokens / self.flops
        reading = decode_steps * weights * self.number_bytes / self.bandwidth
        return prefill + max(responses, reading), 2 * (prefill + responses)
