"""A run's progress in a notebook's cell."""

import time
from typing import TYPE_CHECKING

from rlpr_lite.commands.report import parts
from rlpr_lite.commands.report.charts import Chart, Curves, charts

if TYPE_CHECKING:
    from rlpr_lite.runs.metrics import StepReport

_SECONDS_BETWEEN_DRAWINGS = 20  # drawing takes about a second, for which training waits


class NotebookProgress:
    """Give its two methods to `train` as the arguments of the same names. `check` and `eval` take `on_progress`."""

    def __init__(self) -> None:
        from IPython.display import display

        self._cell = display({"text/plain": "Starting…"}, raw=True, display_id=True)
        self._charts: list[Chart] = []
        self._drawn_at = -float("inf")

    def on_step(self, report: "StepReport") -> None:
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWINGS or report.progress == 1:
            self._charts = list(charts([Curves(report.history, report.accuracies)]))
            self._drawn_at = time.monotonic()
        self._show(report.status, report.progress)

    def on_progress(self, label: str, done: int, total: int) -> None:
        self._show(f"{label}: {done} of {total}", done / total)

    def _show(self, line: str, share: float) -> None:
        self._cell.update({"text/plain": line, "text/html": str(parts.progress(line, share, self._charts))}, raw=True)
