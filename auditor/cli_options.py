"""Command-line options, made from the settings' declarations."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Option

from auditor import settings as declared
from auditor.settings import CONFIG_FILE, Settings, flag, load_settings

REPEATABLE = ("slice_column", "label_map", "severity")


def _parameter(key: str) -> inspect.Parameter:
    """The option for a setting. It is read as text, and the settings check it as they do a key of the file."""
    field = Settings.model_fields[key]
    name, text = flag(key), str(field.description)
    if field.annotation is bool:
        kind: Any = bool | None
        option = Option(name if key == "no_pdf" else f"{name}/--no-{name[2:]}", help=text, show_default=False)
    else:
        kind = list[str] | None if key in REPEATABLE else str | None
        choices = "|".join(field.annotation.__args__) if "Literal" in str(get_origin(field.annotation)) else None  # type: ignore[union-attr]
        if field.default:
            text += f" Default: {','.join(field.default) if isinstance(field.default, tuple) else field.default}."
        option = Option(name, help=text, metavar=choices or "VALUE", show_default=False)
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def with_options(function: Callable[..., None], sections: list[str], *, file: bool) -> Callable[..., None]:
    """The function with options in place of its `settings`: those of these sections and, with `file`, --config."""
    own = {name: each for name, each in inspect.signature(function).parameters.items() if name != "settings"}
    fields = [item for section in sections for item in getattr(declared, section).model_fields.items()]
    keys = [key for key, field in fields if field.description and key not in own]

    def call(config: Path | None = None, **values: Any) -> None:
        given = {key: values[key] for key in (*keys, "model") if values.get(key) is not None}
        config = config or (Path(CONFIG_FILE) if file and Path(CONFIG_FILE).exists() else None)
        settings = load_settings(given, config, calibrating="Planning" in sections)
        function(settings=settings, **{name: values[name] for name in own})

    config = Annotated[Path | None, Option(metavar="FILE", help=f"The settings file. Default: {CONFIG_FILE}.")]
    extra = [inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=config)] * file
    call.__signature__ = inspect.Signature([*own.values(), *extra, *map(_parameter, keys)])  # type: ignore[attr-defined]
    return call
