"""Use the fastest engine that gives what the model's own forward gives."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from rlpr_lite.errors import UserError
from rlpr_lite.model.engine import Engine
from rlpr_lite.model.fast.engine import FastEngine
from rlpr_lite.model.fast.network import Network
from rlpr_lite.model.fast.state import StateEngine
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.padded import PaddedEngine
from rlpr_lite.model.probe import probe_spans, tolerance
from rlpr_lite.model.stock import StockEngine
from rlpr_lite.records import Request, Span

logger = logging.getLogger("rlpr_lite")

Check = Callable[[Engine], bool]
_FAILURES = NotImplementedError, AttributeError, LookupError, TypeError, ValueError, RuntimeError, AssertionError
_DEVICE_FAULT = re.compile("CUDA|CUBLAS|CUDNN|device", re.IGNORECASE)


def choose_engine(model: Any, plan: Plan, tokenizer: Any) -> Engine:
    stock, spans, kind = StockEngine(model, plan), probe_spans(tokenizer), model.config.model_type
    try:
        expected = [reading.log_probs for reading in stock.read(spans)]
    except torch.OutOfMemoryError:
        raise
    except _FAILURES as error:
        raise UserError(
            f"This {kind} model does not run on text alone: {_first_line(error)}.\nChoose another."
        ) from error
    check = partial(_agrees, spans=spans, expected=expected, dtype=model.get_input_embeddings().weight.dtype)
    reasons = []
    for build in (_fast, partial(_plain, StateEngine), partial(_plain, PaddedEngine)):
        try:
            engine = build(model, plan, check)
            break
        except torch.OutOfMemoryError:
            raise
        except _FAILURES as error:
            reasons.append(_first_line(error))
            if _DEVICE_FAULT.search(str(error)):
                logger.warning("A faster engine failed on this device: %s", error)
    else:
        engine = stock
    if reasons:
        logger.info("Using the %s engine for this %s model, which is slower: %s.", engine.name, kind, reasons[-1])
    return engine


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:200] or type(error).__name__


def _require_plain_head(model: Any) -> None:
    output = model.get_output_embeddings()
    if type(output) is not nn.Linear or output.weight.requires_grad:
        raise NotImplementedError("its output layer is adapted or quantised")


def _plain(kind: type[PaddedEngine], model: Any, plan: Plan, check: Check) -> Engine:
    _require_plain_head(model)
    if not check(engine := kind(model, plan)):
        raise NotImplementedError(f"the {kind.name} engine does not reproduce its output")
    return engine


def _fast(model: Any, plan: Plan, check: Check) -> Engine:
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ()) - {"attention", "full_attention", "sliding_attention"}
    if kinds:
        raise NotImplementedError(f"it has {min(kinds)} layers")
    if not model.is_backend_compatible():
        raise NotImplementedError("its attention cannot be replaced")
    _require_plain_head(model)
    network = Network(model, plan, fused_attention=True)
    engine = FastEngine(network, plan)
    _check_window(network, config)
    # On a CPU, plain matmuls are the faster way. They round the scores, which some models cannot bear.
    for fused in (False, True) if network.device.type == "cpu" else (True,):
        network.fused_attention = fused
        if check(engine):
            return engine
    raise NotImplementedError("the fast engine does not reproduce its output")


def _check_window(network: Network, config: Any) -> None:
    """A short probe cannot show a sliding window that the model applies through its mask alone."""
    windows = set()
    tree = network.tree([(0, 0)])

    def note_window(layer: Any, *states: torch.Tensor) -> torch.Tensor:
        windows.add(layer.window)
        return tree(layer, *states)

    with torch.inference_mode(), network.running():
        network.hidden(tree.tokens, tree.positions, note_window)
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    if slides and (window := getattr(config, "sliding_window", None)) and window not in windows:
        raise NotImplementedError("it does not pass on its sliding window")


def _agrees(engine: Engine, spans: list[Span], expected: Sequence[Sequence[float]], dtype: torch.dtype) -> bool:
    """In reading two texts at once, in sampling after prompts of two lengths, and in scoring from there."""
    probe = spans[0].context + spans[0].targets
    pairs = list(zip(expected, (reading.log_probs for reading in engine.read(spans)), strict=True))
    prompts, scored = [probe[:4], probe[:9]], [Span(probe[:size], probe[size:]) for size in (4, 6, 9)]
    with engine.wave(prompts, len(probe)) as wave:
        sampled = wave.sample({row: Request(prompt, 4, seed=0) for row, prompt in enumerate(prompts)}, 1.0, ())
        readings = wave.read_all([scored[:2], scored[2:]])
    pairs += [(expected[0][len(span.context) - 1 :], readings[span].log_probs) for span in scored]
    again = engine.read([Span(prompt, sampled[row].tokens) for row, prompt in enumerate(prompts)])
    pairs.append(([*sampled[0].log_probs, *sampled[1].log_probs], again[0].log_probs + again[1].log_probs))
    return bool(np.max([np.abs(np.subtract(a, b)).mean() for a, b in pairs]) <= tolerance(dtype))
