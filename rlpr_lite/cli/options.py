"""Flags made from the settings."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from rlpr_lite.config import ALL, Settings, flag, given, help_text, is_repeatable, value_type

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A hub name, or a model, adapter or run folder.")]
Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="Files, a saved dataset or a hub name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings; flags override it.")]
Command = Callable[..., None]


def with_settings(names: Collection[str], **own_defaults: str) -> Callable[[Command], Command]:
    """Turn a command's **options into a flag for each setting. One that is not given arrives as None."""

    def decorate(command: Command) -> Command:
        *own, _options = inspect.signature(command).parameters.values()
        added = [_parameter(spec, own_defaults.get(spec.name)) for spec in fields(Settings) if spec.name in names]
        vars(command)["__signature__"] = inspect.Signature([*own, *added])
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return command

    return decorate


def _parameter(spec: Field[Any], own_default: str | None) -> inspect.Parameter:
    kind, name = list[str] if is_repeatable(spec) else value_type(spec), flag(spec.name)
    option = typer.Option(
        f"{name}/--no-{name[2:]}" if kind is bool else name,
        help=help_text(spec),
        show_default=own_default or (spec.default is not None and str(spec.default).lower()),
        rich_help_panel=spec.metadata["group"],
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def training_options(options: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """Checked before torch loads, and with unsloth imported before transformers is."""
    options = given(options, ALL, config)
    if options.get("backend") == "unsloth":
        from rlpr_lite.model.unsloth_import import import_unsloth

        import_unsloth()
    return options


def source(data: list[str]) -> str | list[str]:
    return data[0] if len(data) == 1 else data
