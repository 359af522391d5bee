"""`rlpr-lite report`."""

from pathlib import Path
from typing import Annotated

import typer

import rlpr_lite


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders; several are overlaid.")],
    out: Annotated[Path | None, typer.Option(help="The page.", show_default="RUN/report.html, or here")] = None,
) -> None:
    """Write one HTML page with the verdict, the curves and sample answers."""
    print(rlpr_lite.report(*runs, out=out))
