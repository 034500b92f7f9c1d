"""The errors that users are meant to see: bad input, and input that can be read in several ways."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from auditor.core.messages import WITHHELD, Message, RowText, is_public, listing


class InputError(ValueError):
    """Bad input or usage. Takes the arguments of a `Message`, which names the thing, the fact and the way out."""

    def __init__(self, kind: str, template: str, /, **values: object) -> None:
        self.message = Message(kind, template, **values)
        super().__init__(str(self.message))

    @property
    def kind(self) -> str:
        return self.message.kind

    @property
    def values(self) -> dict[str, object]:
        return self.message.values

    def redacted(self, public: Collection[str]) -> "InputError":
        """Return a copy that holds no row text, apart from the `public` names."""
        message = self.message.redacted(public)
        return InputError(message.kind, message.template, **message.values)

    def __reduce__(self) -> tuple[Any, ...]:
        """Let Ray and joblib pass the error on from a worker. By default they call the class with its text alone."""
        return ValueError.__new__, (type(self), *self.args), vars(self)


Options = Mapping[str, str | Sequence[str] | None]
"""Command-line options by flag. A list repeats its flag, and None stands for a flag that takes no value."""
Readings = Mapping[Message | str, Options] | Mapping[Message, Options] | Mapping[str, Options]
"""For each way to read an input, its description and the options that choose it."""


class AmbiguousInput(InputError):
    """Input that can be read in several ways. It offers the user a command for each of its `readings`."""

    def __init__(self, kind: str, template: str, readings: Readings, /, **values: object) -> None:
        super().__init__(kind, template, **values)
        self.readings = readings
        self.args = (self.with_commands([]),)

    def with_commands(self, command: Sequence[str]) -> str:
        """Return the message, with the user's command completed for each reading.

        >>> readings = {"The first:": {"--a": "x y"}, "Both:": {"--b": ["2", "3"], "--c": None}}
        >>> print(AmbiguousInput("example", "Which?", readings).with_commands(["run", "--a", "old", "--b=1"]))
        Which?
        The first:
          run --b=1 --a 'x y'
        Both:
          run --a old --b=1 --b 2 --b 3 --c
        """
        lines = [str(self.message)]
        for description, options in self.readings.items():
            lines += [str(description), f"  {shlex.join(_completed(command, options))}"]
        return "\n".join(filter(None, lines))

    def redacted(self, public: Collection[str]) -> InputError:
        """Return a copy with its commands if all their values are public, and otherwise with only their flags."""
        message = self.message.redacted(public)
        options = [option for reading in self.readings.values() for option in reading.items()]
        values = [each for _, value in options for each in option_values(value)]
        if not all(is_public(part, public) for value in values for part in re.split("[,=]", value)):
            flags = ", ".join(dict.fromkeys(name for name, _ in options))
            return InputError(message.kind, f"{message.template} {flags} {WITHHELD}", **message.values)
        readings: dict[Message | str, Options] = {}
        for description, chosen in self.readings.items():
            readings[description.redacted(public) if isinstance(description, Message) else description] = chosen
        return AmbiguousInput(message.kind, message.template, readings, **message.values)


class MissingOptions(AmbiguousInput):
    """Bad input that one set of options would fix."""

    def __init__(self, kind: str, template: str, options: Options, /, **values: object) -> None:
        super().__init__(kind, template, {"": options}, **values)


def option_values(value: str | Sequence[str] | None) -> list[str]:
    """Return the values of one entry of `Options`."""
    return [value] if isinstance(value, str) else list(value or ())


def _completed(command: Sequence[str], options: Options) -> list[str]:
    """Return the command with the options added. A single value replaces the one that the command gave."""
    replaced = {name for name, value in options.items() if isinstance(value, str)}
    words = [
        word
        for before, word in zip(["", *command], command, strict=False)
        if before not in replaced and word.partition("=")[0] not in replaced
    ]
    for name, value in options.items():
        if value is None:
            words.append(name)
        for each in option_values(value):
            words += [name, each]
    return words


def suggest_nearest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice most like a mistyped word.

    >>> suggest_nearest("alfa", ["alpha", "k"])
    'Did you mean "alpha"?'
    """
    known = list(choices)
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f'Did you mean "{close[0]}"?' if close else f"Choose from: {listing(known, 12)}."


def suggest_nearest_in_file(name: str, classes: Sequence[str]) -> RowText:
    """Return the sentence of `nearest` for a class. The classes may have been read from a file's labels."""
    return RowText(*classes, shown=suggest_nearest(name, classes))


def flag(key: str) -> str:
    """Return the command line's name for a setting."""
    return "--" + key.replace("_", "-")
