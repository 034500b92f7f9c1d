"""Command-line options, made from the settings' declarations."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from auditor.commands.options import EVERYDAY, as_settings, help_text, settings_of
from auditor.core.messages import InputError, flag, listing
from auditor.core.setting_types import choices_of
from auditor.core.settings import CONFIG_FILE, Settings

REPEATABLE = ("slice_column", "label_map", "severity", "require", "labels", "threshold")
NAME_LISTS = ("predictors", "classes", "critical_classes", "grid_layers", "grid_poolings")
"""These take names separated by commas, and add up when they are repeated."""
HELP_ALL = "help_all"


class StrictCommand(TyperCommand):
    """A command that refuses two values for one option, and whose --help shows only the everyday options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple and len(values := _values_of(option, args)) > 1:
                template = f"{option.opts[0]} takes one value, and was given $given. Give one of them."
                raise InputError("repeated_option", template, given=listing(values))
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the options in groups. Typer does that only in its rich help, which is slow to load and draws boxes."""
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            section = getattr(parameter, "rich_help_panel", None)
            is_shown = not section or ctx.meta.get(HELP_ALL)
            if is_shown and (line := parameter.get_help_record(ctx)):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                groups.setdefault(section or usual, []).append(line)
        for title, lines in groups.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)


def _values_of(option: Any, args: list[str]) -> list[str]:
    """Return the distinct values that the arguments give to an option. Those of a switch are its spellings."""
    values = []
    for word, following in zip(args, [*args[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        if name in (*option.opts, *option.secondary_opts):
            values.append(name if option.is_flag else value if equals else following)
    return list(dict.fromkeys(values))


def _show_all_options(ctx: typer.Context, asked: bool) -> None:
    if asked:
        ctx.meta[HELP_ALL] = True
        typer.echo(ctx.get_help())
        raise typer.Exit


def _keyword_parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def _setting_option(key: str, command: str, section: str) -> inspect.Parameter:
    """Return the option for a setting. It is read as text, and the settings check it as they do a key of the file."""
    field, name, text = Settings.model_fields[key], flag(key), help_text(key, command)
    option = partial(Option, show_default=False, rich_help_panel=None if key in EVERYDAY[command].split() else section)
    if field.annotation is bool:
        spellings = name if key == "no_pdf" else f"{name}/--no-{name[2:]}"
        return _keyword_parameter(key, bool | None, option(spellings, help=text))
    kind = list[str] | None if key in (*REPEATABLE, *NAME_LISTS) else str | None
    if key in REPEATABLE:
        text += " Repeatable."
    value_name = "|".join(choices_of(field.annotation)) or field.title
    return _keyword_parameter(key, kind, option(name, help=text, metavar=value_name))


def with_options(function: Callable[..., None]) -> Callable[..., None]:
    """Return the function with the command's options in place of its `settings`, if it takes those."""
    command, declared = function.__name__, dict(inspect.signature(function).parameters)
    if not declared.pop("settings", None):
        return function
    sections = {key: title for key, title in settings_of(command).items() if key not in declared}
    reads_config = command != "init"

    def call(**values: Any) -> None:
        from auditor.core.configuration import open_settings

        given = {key: values[key] for key in (*sections, "model") if values.get(key) is not None}
        given |= {key: ",".join(given[key]) for key in NAME_LISTS if key in given}
        config = values.get("config") or (Path(CONFIG_FILE) if reads_config and Path(CONFIG_FILE).exists() else None)
        settings = open_settings(as_settings(given, command), config, calibrating=command == "calibrate")
        function(settings=settings, **{name: values[name] for name in declared})

    parameters = [*declared.values(), *(_setting_option(key, command, title) for key, title in sections.items())]
    if reads_config:
        config_help = f"The settings file. Default: {CONFIG_FILE}."
        parameters.append(_keyword_parameter("config", Path | None, Option(metavar="FILE", help=config_help)))
    show_all = Option("--help-all", help="Show every option.", callback=_show_all_options, is_eager=True)
    parameters.append(_keyword_parameter(HELP_ALL, bool | None, show_all))
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call
