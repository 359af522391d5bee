"""Reinforcement learning from questions and reference answers, with no verifier.

Each command is a function of the same name. They load on first use, since most of them need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlpr_lite.errors import UserError
from rlpr_lite.records import Problem, Rollout

if TYPE_CHECKING:
    from rlpr_lite.asking import Reply, ask
    from rlpr_lite.checking import check, plan
    from rlpr_lite.evaluating import eval
    from rlpr_lite.evaluation.compare import compare
    from rlpr_lite.exporting.export import export
    from rlpr_lite.notebook import NotebookProgress
    from rlpr_lite.reader import read_problems as data
    from rlpr_lite.reporting.page import report
    from rlpr_lite.scoring import Scorer, score
    from rlpr_lite.training.metrics import StepReport
    from rlpr_lite.training.start import Run, train

__version__ = "0.2.0"
__all__ = [
    "NotebookProgress",
    "Problem",
    "Reply",
    "Rollout",
    "Run",
    "Scorer",
    "StepReport",
    "UserError",
    "ask",
    "check",
    "compare",
    "data",
    "eval",
    "export",
    "plan",
    "report",
    "score",
    "train",
]

_HOMES = {
    "NotebookProgress": "notebook",
    "Reply": "asking",
    "Run": "training.start",
    "Scorer": "scoring",
    "StepReport": "training.metrics",
    "ask": "asking",
    "check": "checking",
    "compare": "evaluation.compare",
    "data": "reader",
    "eval": "evaluating",
    "export": "exporting.export",
    "plan": "checking",
    "report": "reporting.page",
    "score": "scoring",
    "train": "training.start",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), "read_problems" if name == "data" else name)


def __dir__() -> list[str]:
    return __all__
