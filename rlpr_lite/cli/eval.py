"""`rlpr-lite eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

import rlpr_lite
from rlpr_lite.cli.console import counting
from rlpr_lite.cli.options import AsJson, Data, Model, source, with_settings
from rlpr_lite.config import EVAL_OPTIONS

if TYPE_CHECKING:
    from rlpr_lite.evaluation.results import Summary


@with_settings(EVAL_OPTIONS)
def eval(
    model: Model,
    data: Data,
    out: Annotated[Path | None, typer.Option(help="A file for every sample; an unfinished one is resumed.")] = None,
    before: Annotated[bool, typer.Option("--before", help="Measure a run's starting model, at its best.")] = False,
    trained_rows: Annotated[bool, typer.Option("--trained-rows", help="Keep the rows that a run trained on.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure a model's accuracy."""
    with counting() as counter:
        summary = rlpr_lite.eval(
            model, source(data), out=out, before=before, trained_rows=trained_rows, on_progress=counter, **options
        ).summary
    if as_json:
        print(json.dumps(asdict(summary)))
    elif summary.accuracy is None:
        print(summary)
    else:
        Console(highlight=False).print(_table(summary))


def _table(summary: "Summary") -> Table:
    table = Table(box=None, show_header=False)
    interval = f"95% CI {summary.low:.1%} to {summary.high:.1%}"
    table.add_row(f"accuracy (Avg@{summary.samples})", f"{summary.accuracy:.1%} ({interval})", style="bold")
    table.add_row("problems", f"{summary.problems:,}")
    for k, share in summary.pass_at_k.items():
        table.add_row(f"pass@{k}", f"{share:.1%}")
    table.add_row("answer entropy", f"{summary.answer_entropy:.2f} nats")
    table.add_row("length", f"{summary.mean_tokens:.0f} tokens")
    table.add_row("answered unaided", f"{summary.unaided:.0%}")
    table.add_row("cut off", f"{summary.cut_off:.0%}")
    if summary.ungraded:
        table.add_row("failed judgements", f"{summary.ungraded}, counted as neither right nor wrong")
    return table
