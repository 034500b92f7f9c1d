"""Command-line options, made from the settings' declarations."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Option
from typer.core import TyperCommand

from auditor import settings as declared
from auditor.errors import flag
from auditor.settings import CONFIG_FILE, Settings

REPEATABLE = ("slice_column", "label_map", "severity", "require", "labels", "threshold")
EVERYDAY = (
    "baseline",
    "model",
    "reference",
    "calibration",
    "require",
    "labels",
    "label_column",
    "history",
    "period",
    "out",
)
"""These come first in --help, with a command's own options. All others stand under their section's title."""


class GroupedHelp(TyperCommand):
    """Typer groups options only in its rich help, which takes long to load and draws boxes around them."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Everyday options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Everyday options"
            if line := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(line)
        for title, lines in groups.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)


def _parameter(key: str, title: str | None) -> inspect.Parameter:
    """The option for a setting. It is read as text, and the settings check it as they do a key of the file."""
    field = Settings.model_fields[key]
    name, text = flag(key), str(field.description)
    group = None if key in EVERYDAY else title
    if field.annotation is bool:
        kind: Any = bool | None
        option = Option(
            name if key == "no_pdf" else f"{name}/--no-{name[2:]}", help=text, show_default=False, rich_help_panel=group
        )
    else:
        kind = list[str] | None if key in REPEATABLE else str | None
        choices = "|".join(field.annotation.__args__) if "Literal" in str(get_origin(field.annotation)) else None  # type: ignore[union-attr]
        if field.default:
            text += f" Default: {','.join(field.default) if isinstance(field.default, tuple) else field.default}."
        option = Option(name, help=text, metavar=choices or "VALUE", show_default=False, rich_help_panel=group)
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def with_options(function: Callable[..., None], sections: list[str], *, file: bool) -> Callable[..., None]:
    """The function with options in place of `settings`: these sections' or keys' and, with `file`, --config."""
    own = {name: each for name, each in inspect.signature(function).parameters.items() if name != "settings"}
    titles: dict[str, str | None] = {}
    for name in sections:
        section = getattr(declared, name, None)
        fields = section.model_fields if section else {name: Settings.model_fields[name]}
        titles |= {
            key: section and section.title for key, field in fields.items() if field.description and key not in own
        }
    keys = [key for key in EVERYDAY if key in titles] + [key for key in titles if key not in EVERYDAY]

    def call(config: Path | None = None, **values: Any) -> None:
        from auditor.auditing.recovery import open_settings

        given = {key: values[key] for key in (*keys, "model") if values.get(key) is not None}
        config = config or (Path(CONFIG_FILE) if file and Path(CONFIG_FILE).exists() else None)
        settings = open_settings(given, config, calibrating="Planning" in sections)
        function(settings=settings, **{name: values[name] for name in own})

    config = Annotated[Path | None, Option(metavar="FILE", help=f"The settings file. Default: {CONFIG_FILE}.")]
    call.__annotations__["config"] = config  # Typer prefers a function's own annotation to its signature's
    extra = [inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=config)] * file
    call.__signature__ = inspect.Signature([*own.values(), *(_parameter(key, titles[key]) for key in keys), *extra])  # type: ignore[attr-defined]
    return call
