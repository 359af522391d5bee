"""A run's progress: a live panel on a terminal, and a plain line a step elsewhere."""

from typing import TYPE_CHECKING, Self

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.text import Text

from rlpr_lite.cli.console import Counter, errors
from rlpr_lite.cli.text import plain

if TYPE_CHECKING:
    from rlpr_lite.runs.metrics import StepReport

_FIGURES = (
    ("reward", "reward", ".3f"),
    ("r", "r", ".3f"),
    ("r′", "r_base", ".3f"),
    ("length", "length", ".0f"),
    ("entropy", "entropy", ".2f"),
    ("format", "format", ".0%"),
    ("filtered", "filtered", ".0%"),
    ("cut off", "cut_off", ".0%"),
)


class Dashboard:
    def __init__(self) -> None:
        self.counter = Counter()
        self._live = Live(self.counter.bar, console=errors, refresh_per_second=1)

    def __enter__(self) -> Self:
        if errors.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def on_step(self, report: "StepReport") -> None:
        title, figures = report.status, _figures(report)
        if errors.is_terminal:
            table = Columns([Text.assemble((f"{name} ", "dim"), value) for name, value in figures], padding=(0, 3))
            body = Group(ProgressBar(1, report.progress), "", table, *(["", _sample(report)] if report.groups else []))
            self._live.update(Group(Panel(body, title=title, title_align="left"), self.counter.bar))
        else:
            errors.print("  ".join([title, *map(" ".join, figures)]), soft_wrap=True)


def _figures(report: "StepReport") -> list[tuple[str, str]]:
    metrics = report.metrics
    unit, count = ("tokens/s", metrics["completion_tokens"]) if report.groups else ("rows/s", metrics["direct_rows"])
    return [
        *((label, format(metrics[key], style)) for label, key, style in _FIGURES if metrics[key] is not None),
        (unit, f"{count / metrics['seconds']:.0f}"),
        ("memory", f"{report.memory / 2**30:.1f} GB"),
    ]


def _sample(report: "StepReport") -> RenderableType:
    group = report.groups[0]
    rollout, reward = max(zip(group.rollouts, group.rewards, strict=True), key=lambda pair: pair[1])
    lines = (
        ("question", rollout.problem.question),
        ("reference", " | ".join(rollout.problem.answers)),
        (f"best response ({reward:.2f})", rollout.text),
    )
    return Group(*(Text.assemble((f"{name} ", "bold"), plain(_shortened(text))) for name, text in lines))


def _shortened(text: str, half: int = 160) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 2 * half else f"{text[:half]} … {text[-half:]}"
