"""Arguments and rendering only. Nothing here imports torch until a command needs a model."""

import logging
import os
import sys
from typing import NoReturn

import typer

from rlpr_lite.cli import check, compare, data, evaluate, score, train
from rlpr_lite.cli.console import Messages, errors
from rlpr_lite.cli.text import plain
from rlpr_lite.errors import UserError

app = typer.Typer(
    help="Teach a language model from questions and reference answers, and see whether it worked.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (train.train, check.check, evaluate.eval, compare.compare, score.score, data.data):
    app.command()(command)


def main() -> None:
    logger = logging.getLogger("rlpr_lite")
    logger.handlers, logger.propagate = [Messages()], False
    logger.setLevel(logging.INFO)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        sys.exit(app(prog_name="rlpr-lite", standalone_mode=False))
    except UserError as error:
        _fail(str(error))
    except typer.TyperException as error:
        _fail(error.format_message() and f"{error.format_message().rstrip('.')}. See --help.")
    except RuntimeError as error:
        if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
            raise
        _fail("Out of memory. Give a smaller --memory (the GB to use above the weights), or a smaller model.")


def _fail(message: str) -> NoReturn:
    if message:  # else the help has been shown
        errors.print(plain(f"Error: {message}"), style="red", soft_wrap=True)
    sys.exit(2)
