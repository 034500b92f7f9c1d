"""The settings as Python keywords: their types, their place in `help()`, and their names in error messages."""

import inspect
import json
import re
import shlex
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_origin

from auditor.commands.options import described, settings_of
from auditor.core.errors import AmbiguousInput, InputError, Options, flag, option_values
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
OWN_KEYWORDS = ("config", "data", "expect", "margin", "rows")
FUNCTIONS = {"run": "audit", "predict": "load"} | {
    name: name for name in ("calibrate", "compare", "export", "pool", "review", "sample", "verify")
}
"""The function that stands for each command."""
_KEYS = {flag(key): key for key in (*Settings.model_fields, *OWN_KEYWORDS)}
_SWITCHES = [flag(key) for key, field in Settings.model_fields.items() if field.annotation is bool]
_VALUES = (r"'[^']*'", r"(?<=--label-map )[^\s=]*=[^\s.,;]*", r"-?\d+(?:\.\d+)?(?![\w%,])", r"\w+(?:,\w+)+")
"""What can be told from the prose that follows a flag: a quoted value, a mapping, a number, or a list of names."""
_FLAG_AND_VALUE = re.compile(rf"(?<![\w-])(--[a-z]+(?:-[a-z]+)*)(?: ({'|'.join(_VALUES)}))?")


def keyword_type(key: str) -> str:
    """Return the annotation of a setting's keyword. None always means that it is not given."""
    field = Settings.model_fields[key]
    if kind := TYPES.get(key) or TYPES_BY_VALUE_NAME.get(field.title or ""):
        return f"{kind} | None"
    if choices := choices_of(field.annotation):
        return f"Literal{json.dumps(choices)} | None"
    containers: dict[Any, str] = {tuple: "str | Sequence[str]", dict: "Mapping[str, str]"}
    plain = next((each.__name__ for each in (bool, int, float) if field.annotation in (each, each | None)), "str")
    return f"{containers.get(get_origin(field.annotation), plain)} | None"


def stands_for(command: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function the Python form of a command.

    Its errors name keywords. If it takes `**options`, its signature and docstring list the command's settings.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*arguments: P.args, **keywords: P.kwargs) -> R:
            with naming_keywords():
                return function(*arguments, **keywords)

        signature = inspect.signature(function)
        own = dict(signature.parameters)
        if own.pop("options", None):
            texts = {key: described(key, command) for key in settings_of(command) if key not in own}
            if command == "run":
                texts["waivers"] = "Findings that are accepted until a date: check, class, reason, owner and expires."
            added = [
                inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=keyword_type(key))
                for key in texts
            ]
            call.__signature__ = signature.replace(parameters=[*own.values(), *added])  # type: ignore[attr-defined]
            lines = (
                textwrap.fill(f"{key}: {in_python(text)}", 110, subsequent_indent="    ") for key, text in texts.items()
            )
            call.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Settings:", *lines])
        return call

    return decorate


@contextmanager
def naming_keywords() -> Iterator[None]:
    """An InputError that leaves this block speaks of keywords and functions, in place of flags and commands."""
    try:
        yield
    except AmbiguousInput as error:
        lines = [in_python(str(error.message))]
        for description, options in error.readings.items():
            lines += [in_python(str(description)), f"  {_as_keywords(options)}"]
        error.args = ("\n".join(filter(None, lines)),)
        raise
    except InputError as error:
        error.args = (in_python(str(error)),)
        raise


def in_python(message: str) -> str:
    """Return a message with keywords for its flags, and functions for its commands.

    >>> in_python("Give --id-column '' or --no-redact, and --baseline, which `confide-audit calibrate` writes.")
    "Give id_column='' or redact=False, and `baseline`, which `auditor.calibrate` writes."
    >>> print(in_python("Check it, and add:\\n  --label-map 1=low --label-map '2=so so'"))
    Check it, and add:
      label_map={'1': 'low', '2': 'so so'}
    """

    def keyword(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name in _SWITCHES or name.replace("--no-", "--") in _SWITCHES:
            return found[0].replace(name, _as_keyword(name, None))
        if name not in _KEYS:
            return found[0]
        if value and re.fullmatch(r"[-\d.]+", value):
            return f"{_KEYS[name]}={value}"
        return _as_keyword(name, value.strip("'")) if value else f"`{_KEYS[name]}`"

    def pasted(found: re.Match[str]) -> str:
        return "  " + _as_keywords({"--label-map": shlex.split(found[0])[1::2]})

    message = re.sub(r"^  --label-map .*", pasted, message, flags=re.MULTILINE)
    message = re.sub(
        rf"`confide-audit ({'|'.join(FUNCTIONS)})`", lambda each: f"`auditor.{FUNCTIONS[each[1]]}`", message
    )
    return _FLAG_AND_VALUE.sub(keyword, message).replace("} label_map={", ", ")


def _as_keywords(options: Options) -> str:
    return ", ".join(_as_keyword(name, value) for name, value in options.items())


def _as_keyword(name: str, value: Any) -> str:
    if value is None:
        return f"{_KEYS[name]}=True" if name in _KEYS else f"{_KEYS[name.replace('--no-', '--')]}=False"
    if _KEYS[name] in ("label_map", "severity"):
        value = dict(each.rpartition("=")[::2] for each in option_values(value))
    return f"{_KEYS[name]}={value!r}"
