"""`rlpr-lite train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import rlpr_lite
from rlpr_lite.cli.console import errors, speaks
from rlpr_lite.cli.dashboard import Dashboard
from rlpr_lite.cli.options import Config, Data, Model, source, training_options, with_settings
from rlpr_lite.cli.text import plain
from rlpr_lite.config import ALL


@with_settings(ALL)
def train(
    model: Model,
    data: Data,
    out: Annotated[Path | None, typer.Option(help="The run folder.", show_default="runs/MODEL-DATA")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    config: Config = None,
    **options: Any,
) -> None:
    """Train a LoRA adapter, and say whether held-out accuracy rose."""
    options = training_options(options, config)
    try:
        with Dashboard() as dashboard:
            hooks: dict[str, Any] = {"on_step": dashboard.on_step, "on_progress": dashboard.counter}
            run = rlpr_lite.train(model, source(data), out=out, resume=resume, **hooks, **options)
    except KeyboardInterrupt:
        errors.print("Stopped. To go on, run the same command with --resume.", soft_wrap=True)
        raise typer.Exit(130) from None
    if speaks():
        errors.print(plain(f"The adapter is in {run.adapter}, and the report in {run.report}."), soft_wrap=True)
        print(run.verdict)
