"""How much work fits at once. These choices change speed and memory, never what is learnt."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Shape:
    """A model's sizes, as far as memory depends on them."""

    layers: int
    width: int
    inner: int
    heads: int
    key_width: int
    vocabulary: int
    recurrent_width: int = 0  # of the values in a delta-rule layer

    @classmethod
    def of(cls, config: Any) -> "Shape":
        config = config.get_text_config()
        layers = list(config.per_layer_config) if getattr(config, "is_heterogeneous", False) else [config]

        def size(name: str, usual: int) -> int:
            values = [getattr(layer, name, None) or usual for layer in layers]
            return max(max(value) if isinstance(value, list | tuple) else value for value in values)

        width, heads = size("hidden_size", 1024), size("num_attention_heads", 1)
        key_width = size("num_key_value_heads", heads) * size("head_dim", width // heads)
        recurrent = size("linear_num_value_heads", 0) * size("linear_value_head_dim", 0)
        inner = size("intermediate_size", 4 * width)
        return cls(size("num_hidden_layers", 32), width, inner, heads, key_width, config.vocab_size, recurrent)

    @property
    def projection_weights(self) -> int:
        layer = self.width * (2 * self.width + 2 * self.key_width + 3 * self.inner)
        return self.layers * layer + self.width * self.vocabulary

    def adapter_weights(self, rank: int) -> int:
        return self.layers * rank * (9 * self.width + 2 * self.key_width + 3 * self.inner)


@dataclass(frozen=True)
class Work:
    """The most that one process is asked to do in a step."""

    length: int  # of a prompt, its response and the reference after it
    sampled: int  # responses
    trained: int = 0  # responses in one update
    response: int = 0  # the part of `length` that a smaller budget would save


@dataclass(frozen=True)
class Plan:
    shape: Shape
    number_bytes: int
    device: str
    rank: int  # of the adapter being trained, or 0
    budget: int  # bytes that may be used above the loaded weights
    pack: bool = False  # copy the weights into the CPU's best layout: once for forward, once for backward
    four_bit: bool = False
    halvings: int = 0  # of every chunk, one for each time that memory ran out

    @property
    def head_rows(self) -> int:
        """Positions projected to the vocabulary at one time."""
        ideal = 2**23 if self.device == "cpu" else 2**26
        return max(min(ideal, self._room // 5 // self._logit_bytes) // self.shape.vocabulary >> self.halvings, 8)

    @property
    def read_tokens(self) -> int:
        """Tokens in a forward pass with no gradient."""
        return max(min(self._ideal_tokens, self._room // 5 // self._layer_bytes(1024)) >> self.halvings, 64)

    def read_budget(self, longest: int) -> int:
        """A long prompt leaves room beside it, or it would be read again for each of its continuations."""
        return max(self.read_tokens, longest + self.read_tokens // 2)

    @property
    def attention_block(self) -> int:
        """Small blocks of queries waste least; a GPU would rather have few calls."""
        return 128 if self.device == "cpu" else 512

    def wave_rows(self, rows: int, length: int) -> int:
        """How many of `rows` are sampled together: as few waves as fit, of even size."""
        most = min(rows, 128 if self.device == "cpu" else 256, self._phase_bytes // self._row_bytes(length))
        waves = -(-rows // max(most >> self.halvings, 1))
        return -(-rows // waves)

    def update_batch(self, longest: int) -> tuple[int, bool]:
        """Tokens in a micro-batch, and whether activations must be recomputed for the longest to fit."""
        for checkpointing in (False, True):
            fit = self._phase_bytes // self._update_bytes(longest, checkpointing)
            tokens = min(max(self._ideal_tokens, 2 * longest), fit) >> self.halvings
            if tokens >= longest:
                break
        return max(tokens, 1), checkpointing

    def tensor_peak(self, work: Work) -> int:
        """Estimated bytes of tensors above the loaded weights, if every response takes its whole budget."""
        length, shape = work.length, self.shape
        wave = self.wave_rows(work.sampled, length) * self._row_bytes(length)
        tokens, checkpointing = self.update_batch(length)
        tokens = min(max(tokens // length, 1), work.trained) * length
        update = tokens * self._update_bytes(length, checkpointing)
        head = min(self.head_rows, max(tokens, length)) * shape.vocabulary * self._logit_bytes
        unpacked = self.four_bit * shape.width * shape.inner * self.number_bytes
        # On CUDA the graphs keep the cache during the update.
        phases = wave + update + head if self.device == "cuda" else max(wave, update) + head
        return self._fixed_bytes + unpacked + phases

    def peak(self, work: Work) -> int:
        """The same as the process holds it, with what the allocator wastes."""
        return self._fixed_bytes + int(self._waste * (self.tensor_peak(work) - self._fixed_bytes))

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
        """A process holds more than its tensors: on a CPU, gaps in the heap, and in bf16 compiled kernels."""
        return 1.1 if self.device != "cpu" else 1.8 if self.number_bytes == 2 else 1.35

    @property
    def _phase_bytes(self) -> int:
        """For the cache, or for activations."""
        return int(self._room * (0.35 if self.device == "cuda" and self.rank else 0.65))

    @property
    def _logit_bytes(self) -> int:
        """The logit and its gradient, and on a GPU three more in fp32, which a CPU makes a few at a time."""
        return 2 * self.number_bytes + (2 if self.device == "cpu" else 12)

    def _row_bytes(self, length: int) -> int:
        keys = 2 * (self.shape.layers + 1) * self.shape.key_width * length * self.number_bytes
        return keys + 12 * self.shape.vocabulary

    def _layer_bytes(self, length: int) -> int:
        """What one layer keeps of one token for the backward pass."""
        shape, block = self.shape, self.attention_block
        seen = length // 2 + block  # keys, by the average block of queries
        attention = 2 * shape.key_width * seen // block + (shape.heads * seen if self.device == "cpu" else 0)
        norms = 2 * 4 * shape.width  # their inputs, in fp32
        recurrent = 4 * 64 * shape.recurrent_width  # without its kernel, a delta rule keeps many fp32 copies
        return norms + recurrent + (5 * shape.width + 4 * shape.inner + attention) * self.number_bytes

    def _update_bytes(self, length: int, checkpointing: bool) -> int:
        if checkpointing:
            return self.shape.layers * self.shape.width * self.number_bytes + 3 * self._layer_bytes(length) // 2
        return self.shape.layers * self._layer_bytes(length)
