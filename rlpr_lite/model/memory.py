"""How much work fits at once. These choices change speed and memory, never what is learnt."""

import ctypes
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch

from rlpr_lite.model.linear import can_pack

GB = 2**30
T = TypeVar("T")
_BYTES_PER_LOGIT = 18  # the logit, its gradient, and three in fp32


@dataclass(frozen=True)
class Shape:
    """A model's sizes, as far as memory depends on them."""

    layers: int
    width: int
    inner: int
    heads: int
    key_width: int
    vocabulary: int

    @classmethod
    def of(cls, config: Any) -> "Shape":
        config = config.get_text_config()

        def size(name: str, usual: int) -> int:
            value = getattr(config, name, None) or usual
            return max(value) if isinstance(value, list) else value

        width, heads = config.hidden_size, size("num_attention_heads", 1)
        key_width = size("num_key_value_heads", heads) * size("head_dim", width // heads)
        inner = size("intermediate_size", 4 * width)
        return cls(config.num_hidden_layers, width, inner, heads, key_width, config.vocab_size)

    @property
    def projection_weights(self) -> int:
        layer = self.width * (2 * self.width + 2 * self.key_width + 3 * self.inner)
        return self.layers * layer + self.width * self.vocabulary

    def adapter_weights(self, rank: int) -> int:
        return self.layers * rank * (9 * self.width + 2 * self.key_width + 3 * self.inner)


@dataclass(frozen=True)
class Plan:
    shape: Shape
    number_bytes: int
    device: str
    rank: int  # of the adapter being trained, or 0
    budget: int  # bytes that may be used above the loaded weights
    pack: bool  # copy the weights into the CPU's best layout: once for forward, once for backward

    @property
    def head_rows(self) -> int:
        """Positions projected to the vocabulary at one time."""
        ideal = 2**23 if self.device == "cpu" else 2**26
        return max(min(ideal, self._room // 5 // _BYTES_PER_LOGIT) // self.shape.vocabulary, 8)

    @property
    def read_tokens(self) -> int:
        """Tokens in a forward pass with no gradient."""
        return max(min(self._ideal_tokens, self._room // 5 // self._layer_bytes(1024)), 64)

    def wave_rows(self, length: int) -> int:
        """Rows sampled together."""
        return max(min(128 if self.device == "cpu" else 256, self._phase_bytes // self._row_bytes(length)), 1)

    def waves(self, rows: Sequence[T], length: int) -> list[Sequence[T]]:
        """As few waves as fit, of even size."""
        count = -(-len(rows) // self.wave_rows(length))
        return [rows[len(rows) * number // count : len(rows) * (number + 1) // count] for number in range(count)]

    def update_batch(self, longest: int) -> tuple[int, bool]:
        """Tokens in a micro-batch, and whether activations must be recomputed for the longest to fit."""
        fit = self._phase_bytes // self._update_bytes(longest, checkpointing=False)
        checkpointing = fit < longest
        if checkpointing:
            fit = self._phase_bytes // self._update_bytes(longest, checkpointing=True)
        return max(min(max(self._ideal_tokens, 2 * longest), fit), 1), checkpointing

    def peak(self, rows: int, length: int) -> int:
        """Estimated bytes above the loaded weights for training steps of `rows` sequences."""
        tokens, checkpointing = self.update_batch(length)
        update = min(max(tokens, length), rows * length) * self._update_bytes(length, checkpointing)
        wave = min(rows, self.wave_rows(length)) * self._row_bytes(length)
        scratch = self.head_rows * self.shape.vocabulary * _BYTES_PER_LOGIT
        phases = update + wave if self.device == "cuda" else max(update, wave)
        return self._fixed_bytes + int(self._waste * (scratch + phases))

    @property
    def _ideal_tokens(self) -> int:
        return 1024 if self.device == "cpu" else 8192

    @property
    def _fixed_bytes(self) -> int:
        # An adapter weight has a gradient, two moments and a copy for sampling.
        adapter = self.shape.adapter_weights(self.rank) * (16 + self.number_bytes)
        return adapter + self.pack * (1 + bool(self.rank)) * self.shape.projection_weights * self.number_bytes

    @property
    def _room(self) -> int:
        return int(max(self.budget - self._fixed_bytes, 0) / self._waste)

    @property
    def _waste(self) -> float:
        """A process holds more than its tensors: on a CPU, gaps in the heap and compiled kernels."""
        return 1.8 if self.device == "cpu" else 1.1

    @property
    def _phase_bytes(self) -> int:
        """For the cache, or for activations. On CUDA the graphs keep the cache during the update."""
        return int(self._room * (0.35 if self.device == "cuda" and self.rank else 0.65))

    def _row_bytes(self, length: int) -> int:
        keys = 2 * (self.shape.layers + 1) * self.shape.key_width * length * self.number_bytes
        return keys + 12 * self.shape.vocabulary

    def _layer_bytes(self, length: int) -> int:
        """What one layer keeps of one token for the backward pass."""
        shape = self.shape
        scores = shape.heads * length * 2 // 3 if self.device == "cpu" else 0
        return (12 * shape.width + 5 * shape.inner + scores) * self.number_bytes

    def _update_bytes(self, length: int, checkpointing: bool) -> int:
        if checkpointing:
            return self.shape.layers * self.shape.width * self.number_bytes + 2 * self._layer_bytes(length)
        return (self.shape.layers + 1) * self._layer_bytes(length)


def reuse_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, and each step then pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    available, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (allowed := limit.read_text().strip()).isdigit():  # psutil sees past a container
        return min(available, int(allowed) - used_bytes(device))
    return available


def used_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    return psutil.Process().memory_info().rss


def plan_for(model: Any, rank: int, gigabytes: float | None) -> Plan:
    share = 0.5 if model.device.type == "cpu" else 0.9  # other programs need the main memory too
    budget = gigabytes * GB if gigabytes else share * free_bytes(model.device)
    number_bytes = model.get_input_embeddings().weight.element_size()
    shape = Shape.of(model.config)
    pack = (
        can_pack(model.get_input_embeddings().weight)
        and (3.5 if rank else 2) * shape.projection_weights * number_bytes <= budget
    )
    return Plan(shape, number_bytes, model.device.type, rank, int(budget), pack)
