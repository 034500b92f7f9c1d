"""How options are declared. Each type takes its value as a terminal, a TOML file or a Python caller gives it."""

from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def option(default: Any, value_name: str | None, description: str, **bounds: Any) -> Any:
    """Declare a setting. `value_name` stands for its value in --help, unless that is a switch or a list of choices."""
    return Field(default, title=value_name, description=description, **bounds)


class Options(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True, allow_inf_nan=False
    )
    title: ClassVar[str]
    """Of the section, in --help and in the file that `init` writes."""

    def changed(self, **values: Any) -> Self:
        """Return a copy with these values, which are validated. The others stay as they are, and share their tables."""
        validated = self.model_validate(values)
        return self.model_copy(update={name: getattr(validated, name) for name in values})


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    """Wrap a string in a list, and return any other value as it is."""
    return [value] if isinstance(value, str) else value


def _wrap_single(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _parse_pairs(value: Any) -> Any:
    """Return NAME=VALUE texts as a dictionary."""
    if not isinstance(value, str | list | tuple):
        return value
    pairs: dict[str, str] = {}
    for item in as_list(value):
        key, equals, target = str(item).rpartition("=")
        if not equals:
            raise ValueError("write it as name=value")
        if pairs.setdefault(key, target) != target:
            raise ValueError(f'"{key}" is given two values')
    return pairs


def _path_or_date_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path | date) else value


def as_share(value: Any) -> Any:
    """Return a percentage as a share. Shifting the text's own digits keeps 0.7% exactly 0.007."""
    if isinstance(value, str) and value.rstrip().endswith("%"):
        with suppress(ValueError):
            return float(f"{value.strip('% ')}e-2")
    return value


def _blank_is_none(value: Any) -> Any:
    return None if isinstance(value, str) and not value else value


def _strip_and_lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Lower, Pairs = BeforeValidator(_strip_and_lower), BeforeValidator(_parse_pairs)
AsText = BeforeValidator(_path_or_date_as_text)
Listed, Several = BeforeValidator(as_list), BeforeValidator(_wrap_single)
Text = Annotated[str | None, AsText]
Table = Annotated[Any, AsText]  # a path or, from Python, a table
OptionalTable = Annotated[Table, BeforeValidator(_blank_is_none)]
OptionalText = Annotated[Text, BeforeValidator(_blank_is_none)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
Share = Annotated[float | None, BeforeValidator(as_share), BeforeValidator(_blank_is_none)]


def choices_of(annotation: Any) -> tuple[str, ...]:
    """Return the values of a `Literal` type, which may be optional, and nothing for any other type."""
    literals = [each for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal]
    return get_args(literals[0]) if literals and get_origin(annotation) is not dict else ()
