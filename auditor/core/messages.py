"""Errors and notes for the user, each with a kind and values, so that code never has to read a sentence."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

WITHHELD = "(withheld, as row text is redacted)"
_PLACEHOLDER = re.compile(r"\$([a-z_]+)")


class RowText:
    """Values from a user's file, which may be or contain the text of a row: cells, labels, ids or column names.

    Only a `Message` shows them. Formatted in any other way they are withheld, so that a mistake cannot leak them.
    `shown` replaces the usual quoted list, for values that need another layout.
    """

    def __init__(self, *values: object, most: int = 8, shown: str | None = None) -> None:
        self.values = [str(value) for value in values]
        self._shown = listing(self.values, most) if shown is None else shown

    @staticmethod
    def verbatim(text: object) -> "RowText":
        """Return text to be shown without quotation marks, such as a library's error about a file."""
        return RowText(text, shown=str(text))

    def render(self, public: Collection[str] | None) -> str:
        """Return the values as text. If `public` is given, withhold them unless all are known to be public."""
        if public is None or all(is_public(value, public) for value in self.values):
            return self._shown
        return WITHHELD

    def __repr__(self) -> str:
        return WITHHELD


class Message:
    """An error's text or a note. Code and tests read its `kind` and `values`; only people read its sentences.

    `$name` in the template stands for the value of that name, which may be a `RowText` or another `Message`.

    >>> message = Message("unknown_labels", "$column has $labels.", column=RowText("tag"), labels=RowText("a", "b"))
    >>> print(message)
    "tag" has "a", "b".
    >>> print(message.redacted(public={"tag"}))
    "tag" has (withheld, as row text is redacted).
    """

    def __init__(self, kind: str, template: str, /, **values: object) -> None:
        self.kind, self.template, self.values = kind, template, values

    def redacted(self, public: Collection[str]) -> "Message":
        """Return a copy that holds no row text, apart from the `public` names."""
        values = {name: _redacted(value, public) for name, value in self.values.items()}
        return Message(self.kind, self.template, **values)

    def __str__(self) -> str:
        def fill(placeholder: re.Match[str]) -> str:
            value = self.values.get(placeholder[1], placeholder[0])
            return value.render(None) if isinstance(value, RowText) else str(value)

        return _PLACEHOLDER.sub(fill, self.template)

    def __repr__(self) -> str:
        return f"Message({self.kind!r})"


def texts_of(notes: Iterable[Message | str]) -> list[str]:
    """Return the notes as they are stored: as sentences, each once."""
    return list(dict.fromkeys(map(str, notes)))


def _redacted(value: object, public: Collection[str]) -> object:
    if isinstance(value, Message):
        return value.redacted(public)
    return WITHHELD if isinstance(value, RowText) and value.render(public) == WITHHELD else value


def is_public(value: str, public: Collection[str]) -> bool:
    """Return whether a value cannot be row text: it is empty, one of the `public` names, or a short number."""
    return not value or value in public or re.fullmatch(r"-?\d{1,4}(\.\d+)?", value) is not None


def listing(values: Iterable[object], most: int = 8) -> str:
    """Return the values in quotation marks, with a long list cut short. For values from a file, use `RowText`.

    >>> listing(["a", "b", "c"], most=2)
    '"a", "b", ... (3)'
    """
    texts = [str(value) for value in values]
    shown = ", ".join(f'"{text[:80]}"' for text in texts[:most])
    return shown if len(texts) <= most else f"{shown}, ... ({len(texts)})"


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
            lines += [str(description), f"  {shlex.join(_with_options(command, options))}"]
        return "\n".join(filter(None, lines))

    def redacted(self, public: Collection[str]) -> InputError:
        """Return a copy with its commands if all their values are public, and otherwise with only their flags."""
        message = self.message.redacted(public)
        options = [option for reading in self.readings.values() for option in reading.items()]
        # A path to write to never comes from a file's content.
        values = [each for name, value in options if name != "--out" for each in option_values(value)]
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


def _with_options(command: Sequence[str], options: Options) -> list[str]:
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


def suggest_nearest_in_file(word: str, choices: Sequence[str]) -> RowText:
    """Return the sentence of `suggest_nearest`, for choices that may have been read from a user's file."""
    return RowText(*choices, shown=suggest_nearest(word, choices))


REMOVED_SETTINGS = {"blind": "For blind labels, draw a recheck from the audit with `confide-audit sample`."}
"""What to say of each in place of a suggestion, since no other setting is meant."""


def flag(key: str) -> str:
    """Return the command line's name for a setting."""
    return "--" + key.replace("_", "-")


def quoted(name: str) -> RowText:
    """Return a name from a file as row text that is shown in full, however long it is."""
    return RowText(name, shown=f'"{name}"')
