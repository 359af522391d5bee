"""Arguments and rendering only. Nothing here imports torch until a command needs a model."""

import logging
import os
import sys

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
        errors.print(plain(f"Error: {error}"), style="red", soft_wrap=True)
        sys.exit(2)
    except typer.TyperException as error:
        if message := error.format_message():  # else the help has been shown
            errors.print(plain(f"Error: {message.rstrip('.')}. See --help."), style="red", soft_wrap=True)
        sys.exit(2)
