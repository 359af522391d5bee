"""Curves, drawn by matplotlib. No text of the user's goes into a chart."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # apart without colour vision
_SMOOTHED_FROM = 20  # steps


@dataclass(frozen=True)
class Curves:
    """Of one run."""

    metrics: Sequence[Mapping[str, Any]]
    accuracies: Mapping[int, float]  # by step
    pass_at_k: Sequence[Mapping[int, float]] = field(default=())  # of the base, and of the trained model

    def of(self, name: str) -> dict[int, float]:
        return {line["step"]: line[name] for line in self.metrics if line.get(name) is not None}


class Chart(NamedTuple):
    title: str
    source: str  # a data URL


def charts(runs: Sequence[Curves]) -> Iterator[Chart]:
    """Those for which any run has values. Each has a solid line a run, and some a dashed one."""
    for title, solid, dashed, is_share, is_noisy in (
        ("Held-out accuracy", [run.accuracies for run in runs], [], True, False),
        ("pass@k (dashed: before)", *_pass_at_k(runs), True, False),
        ("Reward", [run.of("reward") for run in runs], [], False, True),
        ("r, and r′ (dashed)", [run.of("r") for run in runs], [run.of("r_base") for run in runs], False, True),
        ("Tokens a response", [run.of("length") for run in runs], [], False, True),
        ("Entropy", [run.of("entropy") for run in runs], [], False, True),
        ("Well-formed responses", [run.of("format") for run in runs], [], True, True),
        ("Groups filtered out", [run.of("filtered") for run in runs], [], True, True),
    ):
        if any(solid):
            yield Chart(title, _drawn(solid, dashed, "k" if "@k" in title else "step", is_share, is_noisy))


def _pass_at_k(runs: Sequence[Curves]) -> tuple[list[Mapping[int, float]], list[Mapping[int, float]]]:
    pairs = [run.pass_at_k or ({}, {}) for run in runs]
    return [after for _, after in pairs], [before for before, _ in pairs]


def _drawn(
    solid: Sequence[Mapping[int, float]], dashed: Sequence[Mapping[int, float]], x: str, is_share: bool, is_noisy: bool
) -> str:
    figure = Figure(figsize=(3.4, 2.1))
    axes = figure.add_axes((0.15, 0.2, 0.82, 0.76), xlabel=x)
    for style, lines in (("-", solid), ("--", dashed)):
        for number, points in enumerate(lines):
            xs, ys, colour = list(points), np.array(list(points.values())), COLOURS[number % len(COLOURS)]
            if is_noisy and len(xs) >= _SMOOTHED_FROM:
                axes.plot(xs, ys, style, color=colour, alpha=0.2, linewidth=0.8)
                window = np.ones(len(xs) // _SMOOTHED_FROM * 2 + 3)
                ys = np.convolve(ys, window, "same") / np.convolve(np.ones(len(xs)), window, "same")
            axes.plot(
                xs,
                ys,
                style,
                color=colour,
                marker={"-": "o", "--": "x"}[style] if len(xs) < _SMOOTHED_FROM else "",
                markersize=3,
            )
    axes.set_ylim((-0.02, 1.02) if is_share else (min(axes.get_ylim()[0], 0), axes.get_ylim()[1]))
    if is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
