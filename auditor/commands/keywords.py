"""Presents the settings as Python keywords: their types, their entries in `help()`, and their names in errors."""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_origin

from auditor.commands.options import help_text, settings_of
from auditor.core.messages import AmbiguousInput, InputError, Message, RowText, flag, option_values
from auditor.core.setting_types import choices_of
from auditor.core.settings import Settings

P = ParamSpec("P")
R = TypeVar("R")
TYPES = {
    "labels": "Data | Sequence[Data]",
    "layer": "int | str",
    "max_error": "float | str",
    "period": "str | date",
    "threshold": "float | str | Sequence[float | str] | Mapping[str, float]",
    "waivers": "Sequence[Mapping[str, object]]",
}
"""The settings that take more kinds of value than their declaration shows."""
TYPES_BY_VALUE_NAME = {"DATA": "Data", "DIR": "str | Path", "FILE": "str | Path", "MODEL": "str | Path"}
OTHER_KEYWORDS = ("config", "data", "expect", "margin", "new_class", "rows")
SAME_NAME = ("calibrate", "compare", "export", "pool", "review", "sample", "verify")
FUNCTIONS = {"run": "audit", "predict": "load"} | {name: name for name in SAME_NAME}  # by command
_KEYS = {flag(key): key for key in (*Settings.model_fields, *OTHER_KEYWORDS)}
_SWITCHES = [flag(key) for key, field in Settings.model_fields.items() if field.annotation is bool]
_EXAMPLES = (r"'[^']*'", r"(?<=--label-map )[^\s=]*=[^\s.,;]*", r"-?\d+(?:\.\d+)?(?![\w%,])", r"\w+(?:,\w+)+")
"""The values that a template may write after a flag: a quoted one, a mapping, a number, or a list of names."""
_FLAG_AND_VALUE = re.compile(rf"(?<![\w-])(--[a-z]+(?:-[a-z]+)*)(?: ({'|'.join(_EXAMPLES)}))?")


def keyword_type(key: str) -> str:
    """Return the annotation of a setting's keyword. None always means that it is not given."""
    field = Settings.model_fields[key]
    if kind := TYPES.get(key) or TYPES_BY_VALUE_NAME.get(field.title or ""):
        return f"{kind} | None"
    if choices := choices_of(field.annotation):
        return f"Literal{json.dumps(choices)} | None"
    containers: dict[Any, str] = {tuple: "str | Sequence[str]", dict: "Mapping[str, str]"}
    plain = next((base.__name__ for base in (bool, int, float) if field.annotation in (base, base | None)), "str")
    return f"{containers.get(get_origin(field.annotation), plain)} | None"


def api_of(command: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function the Python form of a command.

    Its errors name keywords. If it takes `**options`, its signature and docstring list the command's settings.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*arguments: P.args, **keywords: P.kwargs) -> R:
            with python_errors():
                return function(*arguments, **keywords)

        signature = inspect.signature(function)
        declared = dict(signature.parameters)
        if declared.pop("options", None):
            texts = {key: help_text(key, command) for key in settings_of(command) if key not in declared}
            if command == "run":
                texts["waivers"] = "Findings that are accepted until a date: check, class, reason, owner and expires."
            added = [
                inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=keyword_type(key))
                for key in texts
            ]
            parameters = [*declared.values(), *added]
            call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
            entries = (f"{key}: {with_keywords(text)}" for key, text in texts.items())
            lines = (textwrap.fill(entry, 110, subsequent_indent="    ") for entry in entries)
            call.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Settings:", *lines])
        return call

    return decorate


@contextmanager
def python_errors() -> Iterator[None]:
    """Make an InputError that leaves this block name keywords and functions, in place of flags and commands."""
    try:
        yield
    except InputError as error:
        lines = [in_python(error.message)]
        for description, options in error.readings.items() if isinstance(error, AmbiguousInput) else ():
            lines.append(in_python(description) if isinstance(description, Message) else with_keywords(description))
            lines.append("  " + ", ".join(_keyword_text(name, value) for name, value in options.items()))
        error.args = ("\n".join(filter(None, lines)),)
        raise


def in_python(message: Message) -> str:
    """Return a message's text for a Python caller. Only templates are rewritten, never the values in them.

    >>> in_python(Message("example", "$column is no use to --id-column.", column=RowText("a --redact")))
    '"a --redact" is no use to `id_column`.'
    """
    if message.kind == "label_map_options" and isinstance(pairs := message.values["pairs"], RowText):
        labels, classes = pairs.values[::2], pairs.values[1::2]
        return f"label_map={dict(zip(labels, classes, strict=True))}"
    nested = {name: in_python(value) for name, value in message.values.items() if isinstance(value, Message)}
    return str(Message(message.kind, with_keywords(message.template), **message.values | nested))


def with_keywords(template: str) -> str:
    """Return a template or help text with keywords for its flags, and functions for its commands.

    >>> with_keywords("Give --id-column '' or --no-redact, and --baseline, which `confide-audit calibrate` writes.")
    "Give id_column='' or redact=False, and `baseline`, which `auditor.calibrate` writes."
    """

    def keyword(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name in _SWITCHES or name.replace("--no-", "--") in _SWITCHES:
            return match[0].replace(name, _keyword_text(name, None))
        if name not in _KEYS:
            return match[0]
        if value and re.fullmatch(r"[-\d.]+", value):
            return f"{_KEYS[name]}={value}"
        return _keyword_text(name, value.strip("'")) if value else f"`{_KEYS[name]}`"

    for command, function in FUNCTIONS.items():
        template = template.replace(f"`confide-audit {command}`", f"`auditor.{function}`")
    return _FLAG_AND_VALUE.sub(keyword, template)


def _keyword_text(name: str, value: Any) -> str:
    if value is None:
        return f"{_KEYS[name]}=True" if name in _KEYS else f"{_KEYS[name.replace('--no-', '--')]}=False"
    if _KEYS[name] in ("label_map", "severity"):
        value = dict(pair.rpartition("=")[::2] for pair in option_values(value))
    return f"{_KEYS[name]}={value!r}"
