"""Reinforcement learning from questions and reference answers, with no verifier.

Each command is a function of the same name. They load on first use, since most of them need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlpr_lite.errors import UserError
from rlpr_lite.records import Problem, Rollout

if TYPE_CHECKING:
    from rlpr_lite.checking import check
    from rlpr_lite.evaluation.compare import compare
    from rlpr_lite.evaluation.evaluate import eval
    from rlpr_lite.reader import read_problems as data
    from rlpr_lite.scoring import Scorer, score
    from rlpr_lite.training.start import train

__version__ = "0.1.0"
__all__ = ["Problem", "Rollout", "Scorer", "UserError", "check", "compare", "data", "eval", "score", "train"]

_HOMES = {
    "Scorer": "scoring:Scorer",
    "check": "checking:check",
    "compare": "evaluation.compare:compare",
    "data": "reader:read_problems",
    "eval": "evaluation.evaluate:eval",
    "score": "scoring:score",
    "train": "training.start:train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = _HOMES[name].split(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
