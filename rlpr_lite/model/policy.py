"""A loaded model with its adapter."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from transformers import AutoModelForCausalLM, GenerationConfig
from transformers.pytorch_utils import Conv1D

from rlpr_lite.config import Settings
from rlpr_lite.errors import UserError
from rlpr_lite.model.choice import choose_engine
from rlpr_lite.model.memory import plan_for, reuse_freed_memory
from rlpr_lite.model.source import ModelSource, loading_errors

logger = logging.getLogger("rlpr_lite")

_PROBE = "The river is three miles long. A boat goes one mile in an hour, so the trip down the river takes three hours."


class Policy:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        memory: float | None = None,
        fresh: bool = True,
        borrowed: bool = False,
    ) -> None:
        """`fresh` says that the model without its adapter is the one that the user started from.

        A `borrowed` model may be changed by its owner, so no copy of its weights is kept.
        """
        self.model, self.tokenizer = model, tokenizer
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._fresh = fresh
        self._start = {} if fresh else self.copy_weights()
        self.inner = model.get_base_model() if isinstance(model, PeftModel) else model
        self.device: torch.device = self.inner.device
        rank = model.active_peft_config.r if self.weights and isinstance(model, PeftModel) else 0
        plan = plan_for(self.inner, rank, memory)
        probe = tuple(tokenizer.encode(_PROBE))[:32]
        self.engine = choose_engine(self.inner, replace(plan, pack=plan.pack and not borrowed), probe)

    @contextmanager
    def as_started(self) -> Iterator[None]:
        """The model that the user started from: for r′, and for "before"."""
        if not self._fresh:
            with self.using(self._start):
                yield
        elif isinstance(self.model, PeftModel):
            with self.model.disable_adapter():
                yield
        else:
            yield

    @contextmanager
    def using(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        current = self.copy_weights()
        try:
            self.load_weights(weights)
            yield
        finally:
            self.load_weights(current)

    @torch.no_grad()
    def restart(self) -> None:
        """Make the adapter give the starting model again."""
        zeroed = {name: weight * ("lora_B" not in name) for name, weight in self.weights.items()}
        self.load_weights(zeroed if self._fresh else self._start)

    def copy_weights(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's model card is an empty form
        self.tokenizer.save_pretrained(folder)


def load_policy(source: ModelSource, settings: Settings, trainable: bool = False) -> Policy:
    if source.loaded is not None:
        return Policy(source.loaded, source.tokenizer, settings.memory, borrowed=True)
    device = choose_device(settings.device)
    dtype = choose_dtype(settings.dtype, device, source.config.model_type)
    logger.info("Loading %s on %s in %s.", source.adapter or source.base, device, str(dtype).removeprefix("torch."))
    if device.type == "cpu":
        reuse_freed_memory()
    transformers.logging.disable_progress_bar()
    capped = getattr(source.config.get_text_config(), "attn_logit_softcapping", None)
    with loading_errors(source.base):
        model, report = AutoModelForCausalLM.from_pretrained(
            source.base,
            revision=source.revision,
            dtype=dtype,
            device_map={"": device},
            attn_implementation="eager" if capped else None,  # the fused kernel cannot cap scores
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{source.base} lacks {len(missing)} of its weights, such as {missing[0]}, so it would run on random ones. "
            "Save it again; to merge an adapter, use peft's merge_and_unload."
        )
    model.requires_grad_(False)
    model.generation_config = GenerationConfig()  # the checkpoint's top-k, penalties and so on
    if source.adapter is not None:
        with loading_errors(source.adapter):
            model = PeftModel.from_pretrained(model, source.adapter, is_trainable=trainable)
    elif trainable:
        model = _with_new_adapter(model, source, settings)
    return Policy(model, source.tokenizer, settings.memory, fresh=source.adapter is None or not trainable)


def _with_new_adapter(model: Any, source: ModelSource, settings: Settings) -> Any:
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=32,  # fixed, so that the best learning rate depends little on the rank
        target_modules="all-linear",
        task_type="CAUSAL_LM",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        return get_peft_model(model, config, revision=source.revision)


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind in present if present[kind])
    if not present[name]:
        raise UserError(f"PyTorch finds no {name} device here. Leave out --device to use the best one present.")
    return torch.device(name)


def choose_dtype(name: str, device: torch.device, family: str) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float32 if family.startswith("gemma") else torch.float16  # Gemma overflows fp16
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float32
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")) else torch.float32
