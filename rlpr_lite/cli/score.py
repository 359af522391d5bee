"""`rlpr-lite score`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import rlpr_lite
from rlpr_lite.cli.console import counting, errors
from rlpr_lite.cli.options import Model, with_settings
from rlpr_lite.cli.text import plain
from rlpr_lite.config import SCORE_OPTIONS

if TYPE_CHECKING:
    from rlpr_lite.commands.common.quality import RewardQuality


@with_settings(SCORE_OPTIONS)
def score(
    model: Model,
    file: Annotated[str, typer.Argument(help="Rows of question, answer and response, and perhaps correct.")],
    **options: Any,
) -> None:
    """Give r, r′ and the reward of responses, one JSON object a line."""
    with counting() as counter:
        scores = rlpr_lite.score(model, file, on_progress=counter, **options)
    for row in scores.rows:
        print(json.dumps({"r": row.r, "r_base": row.r_base, "reward": row.reward}), flush=True)
        if Console().is_terminal:
            errors.print(Text.assemble("  ", *(_coloured(*token) for token in row.tokens)))
    if scores.quality is not None:
        _print_quality(scores.quality)


def _coloured(token: str, probability: float) -> Text:
    """From red at 0, through yellow, to green at 1."""
    red, green = (round(110 + 130 * min(2 * share, 1)) for share in (1 - probability, probability))
    return Text.assemble(plain(token), style=f"black on rgb({red},{green},110)")


def _print_quality(quality: "RewardQuality") -> None:
    def shown(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.3f}"

    table = Table(f"Mean over {quality.questions} questions", Column(justify="right"), box=None)
    for name, area in quality.auc.items():
        table.add_row(f"ROC-AUC of {name}", shown(area))
    table.add_row("Spearman, r with length", shown(quality.length_correlation))
    table.add_row("Spearman, r with entropy", shown(quality.entropy_correlation))
    errors.print(table)
