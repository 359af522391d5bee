"""Before any weight loads: the precision and the chunk sizes with which a job fits a card."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from rlpr_lite.config import ModelOptions
from rlpr_lite.errors import UserError
from rlpr_lite.model.fast.linear import can_pack
from rlpr_lite.model.hardware import GB, Card, choose_dtype
from rlpr_lite.model.memory import Plan, Shape, Work
from rlpr_lite.model.source import ModelSource, loading_errors

_NF4_BYTES = 0.516  # a weight, and its share of the quantised scales
_ENOUGH_ROWS = 8  # with smaller waves than this, sampling is so slow that 4-bit weights are the better trade
_SHORTEST_RESPONSE = 64


@dataclass(frozen=True)
class Placement:
    card: Card
    dtype: torch.dtype
    weight_bytes: int  # that are still to be loaded
    plan: Plan
    work: Work

    @property
    def peak(self) -> int:
        return self.weight_bytes + self.plan.peak(self.work)

    @property
    def fits(self) -> bool:
        return self.peak <= self.card.free

    def as_dict(self) -> dict[str, Any]:
        tokens, checkpointing = self.plan.update_batch(self.work.length)
        return {
            "card": self.card.name,
            "free_gb": round(self.card.free / GB, 2),
            "dtype": str(self.dtype).removeprefix("torch."),
            "four_bit": self.plan.four_bit,
            "weights_gb": round(self.weight_bytes / GB, 2),
            "rollout_batch": self.plan.wave_rows(self.work.sampled, self.work.length),
            "micro_batch_tokens": max(tokens, self.work.length),
            "checkpointing": checkpointing,
            "peak_gb": round(self.peak / GB, 2),
        }

    def __repr__(self) -> str:
        parts = [
            "Plan for the {card} ({free_gb:.1f} GB free): {weights_gb:.1f} GB of "
            + ("4-bit weights, computed in {dtype}" if self.plan.four_bit else "weights in {dtype}"),
            "responses {rollout_batch} at a time",
        ]
        facts = self.as_dict()
        if self.work.trained:
            parts.append("micro-batches of {micro_batch_tokens:,} tokens" + ", checkpointed" * facts["checkpointing"])
        return "; ".join([*parts, "up to {peak_gb:.1f} GB in all."]).format(**facts)


def place(source: ModelSource, options: ModelOptions, card: Card, work: Work) -> Placement:
    """16 bits if that leaves room to work, else 4. What cannot fit is refused."""
    if source.loaded is not None:  # its owner may change it, so no copy of its weights is kept
        dtype = source.loaded.get_input_embeddings().weight.dtype
        return Placement(card, dtype, 0, _plan(source, options, card, dtype, 0, rank=0), work)
    if (
        (source.quantisation or source.is_unpacked)
        and options.four_bit is not None
        and options.four_bit != source.is_four_bit
    ):
        raise UserError(f"{source.base} is quantised already. Give the model that it was made from, or drop the flag.")
    if work.trained and (method := source.quantisation.get("quant_method", "bitsandbytes")) != "bitsandbytes":
        raise UserError(f"{source.base} is quantised with {method}, which cannot be trained. Give the original model.")
    dtype = choose_dtype(options.dtype, card)
    quantisable, others = _count_weights(source)

    def placed(four_bit: bool) -> Placement:
        weights = int(
            quantisable * (_NF4_BYTES if four_bit else _stored_bytes(source, dtype)) + others * dtype.itemsize
        )
        plan = _plan(source, options, card, dtype, weights, options.rank if work.trained else 0)
        copies = (3.5 if work.trained else 2) * plan.shape.projection_weights * dtype.itemsize
        pack = can_pack(card.kind, dtype) and not (four_bit or source.quantisation) and copies <= plan.budget
        return Placement(card, dtype, weights, replace(plan, pack=pack, four_bit=four_bit), work)

    whole, small = placed(False), placed(True)
    can_quantise = not (source.quantisation or source.is_unpacked) and card.kind != "mps"
    cramped = options.four_bit is None and can_quantise and not _is_roomy(whole, options)
    chosen = small if source.is_four_bit or options.four_bit or cramped else whole
    if not chosen.fits:
        remedy = "Add --four-bit" if can_quantise and small.fits else _remedy(chosen, quantisable + others)
        raise UserError(
            f"{source.base} needs {chosen.peak / GB:.1f} GB{' even in 4 bits' * chosen.plan.four_bit}, "
            f"and the {card.name} has {card.free / GB:.1f} GB free. {remedy}."
        )
    return chosen


def _plan(source: ModelSource, options: ModelOptions, card: Card, dtype: torch.dtype, weights: int, rank: int) -> Plan:
    room = max(card.free - weights, 0)
    usual = room * (0.5 if card.kind == "cpu" else 0.9)  # other programs need the main memory too
    budget = min(options.memory * GB, room) if options.memory else usual
    return Plan(Shape.of(source.config), dtype.itemsize, card.kind, rank, int(budget))


def _count_weights(source: ModelSource) -> tuple[int, int]:
    """Those of the linear layers that bitsandbytes can quantise, and the rest."""
    with loading_errors(source.base), torch.device("meta"):
        model = source.model_class.from_config(source.config, trust_remote_code=False)
    layers = {module for module in model.modules() if isinstance(module, nn.Linear | Conv1D)}
    quantisable = sum(layer.weight.numel() for layer in layers - {model.get_output_embeddings()})
    return quantisable, model.num_parameters() - quantisable


def _stored_bytes(source: ModelSource, dtype: torch.dtype) -> float:
    """Of a linear layer's weight. Checkpoints that are quantised and name no width have 8 bits."""
    return source.quantisation.get("bits", 8) / 8 if source.quantisation else dtype.itemsize


def _is_roomy(placement: Placement, options: ModelOptions) -> bool:
    if options.memory or placement.card.kind == "cpu":  # small waves are asked for, or cost less than 4 bits do
        return placement.fits
    rows = min(placement.work.sampled, _ENOUGH_ROWS)
    return placement.fits and placement.plan.wave_rows(rows, placement.work.length) == rows


def _remedy(placement: Placement, parameters: int) -> str:
    tokens, work = placement.work.response, placement.work
    while (tokens := tokens // 2) >= _SHORTEST_RESPONSE:
        if replace(placement, work=replace(work, length=work.length - work.response + tokens)).fits:
            return f"It would fit with --max-new-tokens {tokens}"
    billions = 0.9 * parameters * placement.card.free / placement.peak / 1e9
    return f"A model of up to about {billions:.2g}B parameters would fit"
