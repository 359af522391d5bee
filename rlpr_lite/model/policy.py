"""A loaded model with its adapter."""

import logging
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor

from rlpr_lite.config import Settings
from rlpr_lite.model.choice import choose_engine
from rlpr_lite.model.engine import Engine
from rlpr_lite.model.loading import load_model, unwrapped
from rlpr_lite.model.planner import Placement
from rlpr_lite.model.source import ModelSource
from rlpr_lite.model.unsloth_engine import load_with_unsloth

logger = logging.getLogger("rlpr_lite")

_LAYERS_SIZED = 31


class Policy:
    def __init__(self, model: Any, tokenizer: Any, engine: Engine, fresh: bool) -> None:
        """`fresh` says that the model without its adapter is the one that the user started from."""
        self.model, self.tokenizer, self.engine = model, tokenizer, engine
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._fresh = fresh
        self._start = {} if fresh else self.copy_weights()
        self.inner = unwrapped(model)
        self.device: torch.device = self.inner.device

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

    @torch.no_grad()
    def typical_weight(self) -> float:
        """The root mean square of an adapted layer's frozen weights: the median of some, spread over the model."""
        layers = [layer.get_base_layer() for layer in self.model.modules() if isinstance(layer, LoraLayer)]
        weights = map(dequantize_module_weight, random.Random(0).sample(layers, min(len(layers), _LAYERS_SIZED)))
        return median(float(weight.float().square().mean().sqrt()) for weight in weights)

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


def load_policy(source: ModelSource, settings: Settings, placement: Placement) -> Policy:
    training = bool(placement.work.trained)
    if source.loaded is None:
        logger.info("%r\nLoading %s.", placement, source.adapter or source.base)
    if settings.backend == "unsloth" and training:
        with redirect_stdout(sys.stderr):  # its banners
            model, engine = load_with_unsloth(source, settings, placement)
    else:
        model = load_model(source, settings, placement) if source.loaded is None else source.loaded
        engine = choose_engine(unwrapped(model), placement.plan, source.tokenizer)
    return Policy(model, source.tokenizer, engine, fresh=source.adapter is None or not training)
