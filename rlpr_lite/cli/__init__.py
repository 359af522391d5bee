"""Arguments and rendering only. Nothing here imports torch until a command needs a model."""

import logging
import os
import signal
import sys
from typing import NoReturn

import typer

from rlpr_lite.cli import ask, check, compare, data, eval, export, report, score, train
from rlpr_lite.cli.allocator import reuse_freed_memory
from rlpr_lite.cli.console import Messages, errors
from rlpr_lite.cli.text import plain
from rlpr_lite.errors import UserError, is_out_of_memory

app = typer.Typer(
    help="Teach a language model from questions and reference answers, and see whether it worked.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (check.check, train.train, report.report, ask.ask, export.export):
    app.command(rich_help_panel="From questions to a model")(command)
for command in (data.data, eval.eval, compare.compare, score.score):
    app.command(rich_help_panel="A closer look")(command)


def main() -> None:
    logger = logging.getLogger("rlpr_lite")
    logger.handlers, logger.propagate = [Messages()], False
    logger.setLevel(logging.INFO)
    reuse_freed_memory()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)  # so that temporary files are removed
    try:
        sys.exit(app(prog_name="rlpr-lite", standalone_mode=False))
    except UserError as error:
        _fail(str(error))
    except typer.TyperException as error:
        _fail(error.format_message() and f"{error.format_message().rstrip('.')}. See --help.")
    except OSError as error:
        _fail(f"{error}. Mend the path or its permissions, or free some space, then try again.")
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        _fail("Out of memory. Close other programs on the device, add --four-bit, or choose a smaller model.")


def _fail(message: str) -> NoReturn:
    if message:  # else the help has been shown
        errors.print(plain(f"Error: {message}"), style="red", soft_wrap=True)
    sys.exit(2)
