"""`rlpr-lite ask`."""

from typing import Annotated, Any

import typer
from rich.console import Console
from rich.live import Live
from rich.table import Column, Table

import rlpr_lite
from rlpr_lite.cli.options import Model, with_settings
from rlpr_lite.cli.text import plain
from rlpr_lite.config import ASK_OPTIONS


@with_settings(ASK_OPTIONS, temperature="0", max_new_tokens="the run's")
def ask(
    model: Model,
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="In quotes.")],
    compare: Annotated[bool, typer.Option("--compare", help="Show the base model beside the trained one.")] = False,
    system: Annotated[str | None, typer.Option(help="A system message, if the training rows had one.")] = None,
    **options: Any,
) -> None:
    """Ask one question, and watch the reasoning and the answer arrive."""
    (_side_by_side if compare else _streamed)(model, question, system=system, **options)


def _streamed(model: str, question: str, **options: Any) -> None:
    shown = 0

    def show(_side: str, text: str) -> None:
        nonlocal shown
        print(plain(text[shown:]).plain, end="", flush=True)
        shown = max(shown, len(text))

    reply = rlpr_lite.ask(model, question, on_text=show, **options)
    print(plain(f"\n\n{_answer_line(reply.answer)}").plain)


def _side_by_side(model: str, question: str, **options: Any) -> None:
    texts, console = {"base": "", "trained": ""}, Console(highlight=False)

    def table() -> Table:
        both = Table(*(Column(side, ratio=1, overflow="fold") for side in texts), expand=True, show_lines=True)
        both.add_row(*map(plain, texts.values()))
        return both

    live = Live(console=console, transient=True, get_renderable=table)

    def show(side: str, text: str) -> None:
        texts[side] = text
        if console.is_terminal:
            live.start()  # not sooner, as loading has messages of its own

    try:
        reply = rlpr_lite.ask(model, question, compare=True, on_text=show, **options)
    finally:
        live.stop()
    whole = table()
    whole.add_row(*(plain(_answer_line(each.answer)) for each in (reply.base, reply) if each), style="bold")
    console.print(whole)


def _answer_line(answer: str | None) -> str:
    return f"Answer: {answer}" if answer else "No answer."
