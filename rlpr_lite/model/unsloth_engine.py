"""`--backend unsloth`: its loader, kernels and offloaded checkpointing, under the same loop.

Run as a module, this is the plain path that it is checked against: unsloth patches transformers for a whole process.
"""

import json
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from accelerate.utils import patch_environment
from torch import Tensor
from transformers import GenerationConfig

from rlpr_lite.config import ModelOptions
from rlpr_lite.errors import UserError
from rlpr_lite.model.adapters import LORA_ALPHA
from rlpr_lite.model.engine import Engine, Wave
from rlpr_lite.model.hardware import choose_device
from rlpr_lite.model.loading import load_model, unwrapped
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.padded import PaddedEngine
from rlpr_lite.model.planner import Placement
from rlpr_lite.model.probe import probe_spans, tolerance
from rlpr_lite.model.source import ModelSource, loading_errors
from rlpr_lite.model.stock import StockEngine
from rlpr_lite.model.unsloth_import import import_unsloth
from rlpr_lite.records import Tokens


class UnslothEngine(PaddedEngine):
    """Its training forward drops 4-D masks and its decode has its own cache, so it gets padded rows and `generate`."""

    name = "unsloth"

    def __init__(self, model: Any, plan: Plan) -> None:
        super().__init__(model, replace(plan, pack=False))
        self._modes = import_unsloth().FastLanguageModel

    @contextmanager
    def wave(self, prompts: Sequence[Tokens], room: int) -> Iterator[Wave]:
        self._modes.for_inference(self._model)
        try:
            yield self
        finally:
            self._modes.for_training(self._model, use_gradient_checkpointing=False)  # drops its copy of the adapter

    @contextmanager
    def _running(self, checkpointing: bool) -> Iterator[None]:
        self._modes.for_training(self._model, use_gradient_checkpointing=checkpointing and "unsloth")
        try:
            yield
        finally:
            self._modes.for_inference(self._model)

    def _hidden(self, tokens: Tensor) -> Tensor:
        dtype = self._model.get_output_embeddings().weight.dtype
        with (
            patch_environment(UNSLOTH_RETURN_HIDDEN_STATES="1"),
            torch.autocast(tokens.device.type, dtype, enabled=dtype != torch.float32),
        ):
            hidden = self._model(input_ids=tokens, use_cache=False).logits
        if hidden.shape[1] != tokens.shape[1]:
            raise UserError(f"unsloth cut short a row of {tokens.shape[1]:,} tokens. Leave out --backend.")
        return hidden


def load_with_unsloth(source: ModelSource, options: ModelOptions, placement: Placement) -> tuple[Any, Engine]:
    loader = import_unsloth().FastLanguageModel
    expected = _in_a_plain_process(source, options, placement)
    with loading_errors(source.base):
        model, _ = loader.from_pretrained(
            source.adapter or source.base,
            revision=None if source.adapter else source.revision,
            use_exact_model_name=True,  # or it swaps in a repository of its own
            max_seq_length=min(2 * placement.work.length, source.context_length or 2**31),  # it truncates past this
            dtype=placement.dtype,
            load_in_4bit=placement.plan.four_bit,
            device_map={"": choose_device(placement.card.kind)},
            trust_remote_code=False,
        )
    if source.adapter is None:
        model = loader.get_peft_model(
            model,
            r=options.rank,
            lora_alpha=LORA_ALPHA,
            target_modules="all-linear",
            random_state=options.seed % 2**32,
        )
    # The adapter must load anywhere, on the model that the user named.
    model.active_peft_config.base_model_name_or_path, model.active_peft_config.revision = source.base, source.revision
    unwrapped(model).generation_config = GenerationConfig()
    engine = UnslothEngine(model, placement.plan)
    gap = np.abs(np.subtract(_probed(engine, source), expected)).mean()
    if not gap <= tolerance(placement.dtype):
        raise UserError(
            f"unsloth's log-probabilities for {source.base} are {gap:.2g} away from those of transformers, "
            "so it would train another model than the one that you will use. Leave out --backend."
        )
    return model, engine


def _probed(engine: Engine, source: ModelSource) -> list[float]:
    return [value for reading in engine.read(probe_spans(source.tokenizer)) for value in reading.log_probs]


def _in_a_plain_process(source: ModelSource, options: ModelOptions, placement: Placement) -> list[float]:
    job = pickle.dumps((source, options, placement, choose_device(placement.card.kind).index))
    done = subprocess.run([sys.executable, "-m", __name__], input=job, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"Cannot check unsloth against transformers: {cause}\nLeave out --backend to see more.")
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    source, options, placement, index = pickle.load(sys.stdin.buffer)
    if index is not None:
        torch.cuda.set_device(index)
    plain = unwrapped(load_model(source, replace(options, dtype=placement.as_dict()["dtype"]), placement))
    print(json.dumps(_probed(StockEngine(plain, placement.plan), source)))
