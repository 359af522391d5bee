"""`rlpr-lite export`."""

from pathlib import Path
from typing import Annotated

import typer

import rlpr_lite


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or an adapter's.")],
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    dtype: Annotated[str, typer.Option(help="float16, bfloat16 or float32; auto is float16 where safe.")] = "auto",
    push: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Upload it to the hub, privately.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone see what is pushed.")] = False,
    base_model: Annotated[Path | None, typer.Option(help="The new place of the run's local model.")] = None,
) -> None:
    """Merge the adapter into a model for transformers, vLLM, llama.cpp or Ollama."""
    print(rlpr_lite.export(run, out=out, dtype=dtype, push=push, public=public, base_model=base_model))
