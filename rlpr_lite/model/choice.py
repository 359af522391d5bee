"""Use the fast engine only where it gives what the model's own forward gives."""

import logging
from typing import Any

import numpy as np
import torch
from torch import nn

from rlpr_lite.model.engine import Engine
from rlpr_lite.model.fast.engine import FastEngine
from rlpr_lite.model.fast.network import Network
from rlpr_lite.model.memory import Plan
from rlpr_lite.model.stock import StockEngine
from rlpr_lite.records import Request, Span, Tokens

logger = logging.getLogger("rlpr_lite")

_PROBE = "The river is three miles long. A boat goes one mile in an hour, so the trip down the river takes three hours."


def probe_spans(tokenizer: Any) -> list[Span]:
    """Two texts of different lengths, on which engines are compared."""
    probe = tuple(tokenizer.encode(_PROBE))[:32]
    return [Span(probe[:1], probe[1:]), Span(probe[4:5], probe[5:])]


def tolerance(dtype: torch.dtype) -> float:
    """The mean difference in log-probability that rounding explains."""
    return 1e-3 if dtype == torch.float32 else 0.12


def choose_engine(model: Any, plan: Plan, tokenizer: Any) -> Engine:
    stock = StockEngine(model, plan)
    try:
        return _checked_fast_engine(model, stock, probe_spans(tokenizer))
    except torch.OutOfMemoryError:
        raise
    except (NotImplementedError, AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0] if isinstance(error, NotImplementedError) else "its attention is its own"
        logger.info("Using stock generate for this %s model, which is slower: %s.", model.config.model_type, reason)
        return stock


def _checked_fast_engine(model: Any, stock: StockEngine, spans: list[Span]) -> FastEngine:
    config, output = model.config.get_text_config(), model.get_output_embeddings()
    kinds = set(getattr(config, "layer_types", None) or ()) - {"attention", "full_attention", "sliding_attention"}
    if kinds:
        raise NotImplementedError(f"it has {min(kinds)} layers")
    if not model.is_backend_compatible():
        raise NotImplementedError("its attention cannot be replaced")
    if type(output) is not nn.Linear or output.weight.requires_grad:
        raise NotImplementedError("its output layer is adapted or quantised")

    network = Network(model, stock.plan, fused_attention=True)
    engine = FastEngine(network, stock.plan)
    _check_window(network, config, spans[0].inputs)
    # On a CPU, plain matmuls are the faster way. They round the scores, which some models cannot bear.
    for fused in (False, True) if network.device.type == "cpu" else (True,):
        network.fused_attention = fused
        if _gap(engine, stock, spans) <= tolerance(network.dtype):
            return engine
    raise NotImplementedError("the fast path does not reproduce its output")


def _check_window(network: Network, config: Any, probe: Tokens) -> None:
    """A short probe cannot show a sliding window that the model applies through its mask alone."""
    windows = set()
    tree = network.tree([probe[:2]])

    def note_window(layer: Any, *states: torch.Tensor) -> torch.Tensor:
        windows.add(layer.window)
        return tree(layer, *states)

    with torch.inference_mode(), network.running():
        network.hidden(tree.tokens, tree.positions, note_window)
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    if slides and (window := getattr(config, "sliding_window", None)) and window not in windows:
        raise NotImplementedError("it does not pass on its sliding window")


def _gap(engine: FastEngine, stock: StockEngine, spans: list[Span]) -> float:
    """The worst mean difference in log-probability: of a tree with two roots, and from the cache."""
    probe = spans[0].context + spans[0].targets
    expected = [reading.log_probs for reading in stock.read(spans)]
    found = [reading.log_probs for reading in engine.read(spans)]
    with engine.wave([probe[:4]], len(probe)) as wave:
        wave.sample({0: Request(probe[:4], 2, seed=0)}, 1.0, ())
        found.append(wave.read_rows({0: Span(probe[:4], probe[4:])})[0].log_probs)
    expected.append(expected[0][3:])
    return float(np.max([np.abs(np.subtract(a, b)).mean() for a, b in zip(expected, found, strict=True)]))
