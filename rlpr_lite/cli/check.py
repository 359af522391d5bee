"""`rlpr-lite check`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

import rlpr_lite
from rlpr_lite.cli.console import counting
from rlpr_lite.cli.options import AsJson, Config, Data, Model, source, with_settings
from rlpr_lite.cli.text import plain
from rlpr_lite.config import ALL

if TYPE_CHECKING:
    from rlpr_lite.checking import Check


@with_settings(ALL)
def check(
    model: Model,
    data: Data,
    rows: Annotated[int, typer.Option(help="Questions to try.")] = 24,
    config: Config = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Say in minutes whether training is likely to help, and what it will cost."""
    with counting() as counter:
        result = rlpr_lite.check(model, source(data), rows=rows, config=config, on_progress=counter, **options)
    if as_json:
        print(json.dumps(asdict(result)))
        return
    console = Console(highlight=False)
    console.print(_table(result))
    for number, line in enumerate(result.advice):
        console.print(plain("\n" + line), style=None if number else "bold")
    console.print(plain("\n" + result.command), soft_wrap=True)


def _table(result: "Check") -> Table:
    trial, base, data, cost = result.trial, result.trial.base, result.data, result.cost
    table = Table(box=None, show_header=False)
    for name, value in (
        ("tried", f"{base.problems} of {data.rows:,} rows, {base.samples} samples each"),
        ("accuracy", f"{base.accuracy:.0%} (95% CI {base.low:.0%} to {base.high:.0%})"),
        ("solved at least once", f"{base.pass_at_k[max(base.pass_at_k)]:.0%}"),
        (
            "r with reasoning, r′ without",
            f"{trial.r:.2f}, {trial.r_base:.2f}; higher in {trial.lifted:.0%} of responses",
        ),
        (
            "r tells right from wrong",
            "unknown" if trial.reward_auc is None else f"ROC-AUC {trial.reward_auc:.2f}",
        ),
        ("groups with usable spread", f"{trial.usable:.0%}"),
        ("responses", f"{base.mean_tokens:.0f} tokens; {base.cut_off:.0%} cut off"),
        ("references", "{} tokens, at most {}".format(*data.reference_tokens)),
        ("near-duplicate rows", f"{data.duplicates:,}"),
        ("answer stands in the question", f"{data.given_away:.0%}"),
        ("commonest answer", f"{data.commonest_answer:.0%} of rows"),
        ("time", f"{cost.step_seconds:.1f} s a step, about {cost.minutes:.0f} min in all"),
        ("memory", f"about {cost.gigabytes:.1f} GB"),
    ):
        table.add_row(name, value)
    return table
