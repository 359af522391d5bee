"""The device that a model runs on: what it can compute, and how much memory it has."""

import functools
import gc
import logging
import math
import os
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ParamSpec, TypeVar

import psutil
import torch

from rlpr_lite.errors import UserError

logger = logging.getLogger("rlpr_lite")

GB = 2**30
P = ParamSpec("P")
T = TypeVar("T")

# The GB that each offers to programs, which is a little under its nominal size.
_CARDS = {"t4": 14.7, "l4": 22.0, "rtx3090": 23.6, "rtx4090": 23.6, "a100-40": 39.4, "a100-80": 79.1, "h100": 79.1}
_CUDA_CONTEXT = GB // 2
_DRIVERS_CARDS = Path("/proc/driver/nvidia/gpus")


@dataclass(frozen=True)
class Card:
    name: str
    kind: str  # cuda, mps or cpu
    free: int  # bytes
    bfloat16: bool  # it computes in that at full speed


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind in present if present[kind])
    if not present[name]:
        raise UserError(f"PyTorch finds no {name} device here. Leave out --device to use the best one present.")
    return torch.device(name, torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def warn_of_unused_card(name: str) -> None:
    is_meant = name != "auto" or "CUDA_VISIBLE_DEVICES" in os.environ
    if not (is_meant or torch.cuda.is_available()) and any(_DRIVERS_CARDS.glob("*")):
        logger.warning(
            "This machine has an NVIDIA card, but torch %s cannot use it, and the CPU is many times slower. "
            "Install the build for your driver, from pytorch.org.",
            torch.__version__,
        )


def present_card(device: torch.device, sharers: int = 1) -> Card:
    """`sharers` is the number of processes on this machine, which have a GPU each but one main memory."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
        free = min(free + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)
        bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Card(torch.cuda.get_device_name(device), "cuda", free, bfloat16)
    if device.type == "mps":
        free = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return Card("Apple GPU", "mps", free, torch.backends.mps.is_macos_or_newer(14, 0))
    free, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (most := limit.read_text().strip()).isdigit():  # psutil sees past a container
        free = min(free, int(most) - used_bytes(device))
    features = torch.cpu.get_capabilities()
    return Card("CPU", "cpu", free // sharers, any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")))


def weakest(cards: Sequence[Card]) -> Card:
    """What all of them can do."""
    return replace(min(cards, key=lambda card: card.free), bfloat16=all(card.bfloat16 for card in cards))


def named_card(name: str) -> Card:
    """One that need not be present: a known name, or a size in GB, which is taken to have bf16."""
    key = name.strip().lower()
    try:
        gigabytes = _CARDS.get(key) or float(key.removesuffix("gb"))
    except ValueError:
        gigabytes = math.nan
    if not 1 <= gigabytes < math.inf:
        raise UserError(f"There is no card {name!r}. Give a size in GB, such as 24, or one of {', '.join(_CARDS)}.")
    label = key.upper() if key in _CARDS else f"{gigabytes:g} GB card"
    return Card(label, "cuda", int(gigabytes * GB) - _CUDA_CONTEXT, bfloat16=key != "t4")


def choose_dtype(name: str, card: Card) -> torch.dtype:
    if name != "auto":
        return getattr(torch, name)
    if card.bfloat16:
        return torch.bfloat16
    return torch.float16 if card.kind == "cuda" else torch.float32


def used_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    return psutil.Process().memory_info().rss


def release_memory() -> None:
    gc.collect()  # models are full of reference cycles
    torch.cuda.empty_cache()


def releasing_memory(command: Callable[P, T]) -> Callable[P, T]:
    """A command leaves no model behind, so that a notebook can run the next one."""

    @functools.wraps(command)
    def released(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return command(*arguments, **options)
        except BaseException as error:
            link: BaseException | None = error
            while link is not None:  # a notebook keeps the last traceback, whose frames hold the model
                traceback.clear_frames(link.__traceback__)
                link = link.__context__
            raise
        finally:
            release_memory()

    return released
