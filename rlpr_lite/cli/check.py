"""`rlpr-lite check`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

import rlpr_lite
from rlpr_lite.cli.console import counting
from rlpr_lite.cli.options import AsJson, Config, Data, Model, source, training_options, with_settings
from rlpr_lite.cli.text import plain
from rlpr_lite.config import ALL


@with_settings(ALL)
def check(
    model: Model,
    data: Data,
    rows: Annotated[int, typer.Option(help="Questions to try.")] = 24,
    card: Annotated[str | None, typer.Option(help="Only plan, for a GPU such as t4, a100-40 or 24 (GB).")] = None,
    config: Config = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Say in minutes whether training is likely to help, and what it will cost."""
    if card is not None:
        placement = rlpr_lite.plan(model, source(data), card=card, config=config, **options)
        print(json.dumps(placement.as_dict()) if as_json else placement)
        return
    options = training_options(options, config)
    with counting() as counter:
        result = rlpr_lite.check(model, source(data), rows=rows, on_progress=counter, **options)
    print(json.dumps(asdict(result)) if as_json else plain(repr(result)).plain)
