"""`report`: runs → one HTML page that needs no network and runs no script."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlpr_lite.commands.report.charts import COLOURS, Curves, charts
from rlpr_lite.errors import UserError
from rlpr_lite.evaluation.compare import Comparison, compare
from rlpr_lite.evaluation.results import Result, read_results
from rlpr_lite.runs.files import written_whole
from rlpr_lite.runs.folder import RunFolder

QUESTIONS_SHOWN, GROUPS_SHOWN = 100, 5
_OUR_OPENING = b"<!doctype html><!-- rlpr-lite report -->"

_templates = Environment(
    loader=PackageLoader("rlpr_lite.commands.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
parts: Any = _templates.get_template("parts.html").module


@dataclass(frozen=True)
class _Run:
    name: str
    config: dict[str, Any]
    verdict: dict[str, Any] | None
    comparison: Comparison | None
    before: dict[str, Result]  # the base model's, by id
    curves: Curves
    groups: list[dict[str, Any]]


def report(*runs: str | Path, out: str | Path | None = None) -> Path:
    """Write the page, and give its path: without `out`, report.html in the run's folder, or here for several runs."""
    if not runs:
        raise UserError("There is no run to report on. Give one or more run folders.")
    folders = [RunFolder(Path(run).expanduser()) for run in runs]
    names = [folder.path.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else [str(folder.path) for folder in folders]
    shown = list(map(_read, folders, names))
    path = Path(out).expanduser() if out else folders[0].report if len(folders) == 1 else Path("report.html")
    if path.exists() and not (path.is_file() and _is_report(path)):
        raise UserError(f"{path} exists and is not a report. Choose another --out.")
    page = _templates.get_template("report.html").render(
        runs=shown, charts=list(charts([run.curves for run in shown])), colours=COLOURS, most=QUESTIONS_SHOWN
    )
    with written_whole(path) as partial:
        partial.write_bytes(_OUR_OPENING + page.encode(errors="backslashreplace"))
    return path


def framed(page: Path) -> str:
    """A report for a notebook's cell, whose styles it must not touch."""
    return str(parts.frame(page.read_text(encoding="utf-8")))


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_OUR_OPENING)) in (_OUR_OPENING, b"")


def _read(folder: RunFolder, name: str) -> _Run:
    config = folder.config()
    if config is None:
        raise UserError(
            f"{folder.path} is not a run folder. Give the folder that `train` wrote, which has config.json."
        )
    verdict, metrics, groups = folder.verdict(), folder.lines("metrics.jsonl"), folder.lines("samples.jsonl")
    accuracies = {int(step): value for step, value in (verdict or {}).get("accuracy_by_step", {}).items()}
    comparison, before, pass_at_k = None, [], []
    if verdict and "difference" in verdict:
        before = read_results(folder.evaluation("base"))
        comparison = compare(before, read_results(folder.evaluation("trained")))
        sides = (verdict.get("sampled", verdict)[side]["pass_at_k"] for side in ("base", "trained"))
        pass_at_k = [{int(k): share for k, share in side.items()} for side in sides]
        if len(accuracies) < 2:  # too short a run for a curve, so the verdict's two points stand in
            accuracies = {0: comparison.base.accuracy, len(metrics): comparison.trained.accuracy}
    spaced = sorted({(len(groups) - 1) * number // (GROUPS_SHOWN - 1) for number in range(GROUPS_SHOWN)})
    shown = [groups[index] for index in spaced] if groups else []
    by_id = {result.id: result for result in before}
    return _Run(name, config, verdict, comparison, by_id, Curves(metrics, accuracies, pass_at_k), shown)
