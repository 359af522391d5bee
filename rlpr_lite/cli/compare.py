"""`rlpr-lite compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from rlpr_lite.cli.options import AsJson
from rlpr_lite.cli.text import plain

if TYPE_CHECKING:
    from rlpr_lite.evaluation.compare import Comparison

QUESTIONS_SHOWN = 10


def compare(
    base: Annotated[Path, typer.Argument(help="The eval file of the model before training.")],
    trained: Annotated[Path, typer.Argument(help="The eval file of the model after training.")],
    as_json: AsJson = False,
) -> None:
    """Compare two eval files: did accuracy change, and which questions were gained and lost?"""
    from rlpr_lite.evaluation.compare import compare as compare_files

    comparison = compare_files(base, trained)
    if as_json:
        print(json.dumps(comparison.as_dict(), allow_nan=False))
        return
    console = Console(highlight=False)
    console.print(_accuracy_table(comparison), "", _support_table(comparison), "")
    _print_questions(console, comparison)
    if comparison.ungraded:
        console.print(
            f"Failed judgements: {comparison.ungraded}, counted as neither right nor wrong. "
            f"Problems left out of P, E, S and O for that reason: {comparison.undecided}.\n"
        )
    console.print(plain(comparison.verdict), style="bold", soft_wrap=True)


def _accuracy_table(comparison: "Comparison") -> Table:
    sides = comparison.base, comparison.trained
    size = f"{comparison.base.problems:,} problems × {comparison.base.samples} samples"
    table = Table(size, Column("base", justify="right"), Column("trained", justify="right"), box=None)
    table.add_row("accuracy", *(f"{side.accuracy:.1%}" for side in sides))
    table.add_row("95% CI", *(f"{side.low:.1%} to {side.high:.1%}" for side in sides))
    for k in sorted(comparison.base.pass_at_k.keys() & comparison.trained.pass_at_k.keys()):
        table.add_row(f"pass@{k}", *(f"{side.pass_at_k[k]:.1%}" for side in sides))
    return table


def _support_table(comparison: "Comparison") -> Table:
    support = comparison.support
    table = Table("", Column(justify="right"), "", box=None, show_header=False)
    table.add_row("P", str(support.preserved), "solved at least once by both")
    table.add_row("E", str(support.expanded), "by the trained model only")
    table.add_row("S", str(support.shrunk), "by the base only")
    table.add_row("O", str(support.out_of_reach), "by neither")
    for name, rate, meaning in (
        ("SRR", support.srr, "share of the base's solved problems that were kept"),
        ("NDR", support.ndr, "share of the trained model's solved problems that are new"),
        ("SDS", support.sds, "harmonic mean of those two"),
        ("NSCR", support.nscr, "gained less lost, over all that either solved"),
    ):
        table.add_row(name, "n/a" if rate is None else f"{rate:.3f}", meaning)
    return table


def _print_questions(console: Console, comparison: "Comparison") -> None:
    for title, results in (("Gained", comparison.gained), ("Lost", comparison.lost)):
        if not results:
            continue
        console.print(title, style="bold")
        for result in results[:QUESTIONS_SHOWN]:
            line = " ".join(f"{result.id} {result.question or ''}".split())
            console.print(plain(f"  {line}"), no_wrap=True, overflow="ellipsis")
        if len(results) > QUESTIONS_SHOWN:
            console.print(f"  and {len(results) - QUESTIONS_SHOWN} more, which --json lists")
        console.print()
