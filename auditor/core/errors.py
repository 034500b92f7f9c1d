"""The one error that users are meant to see."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

WITHHELD = "(withheld, as row text is redacted)"
_QUOTED = re.compile(r""""([^"]*)"|(?<!\w)'([^']*)'""")
_OPENING = re.compile(r""""|(?<!\w)b?'""")
_CLOSING = re.compile(r""""|'(?!\w)|\.\.\.(?=,)""")  # a long value is cut short without its closing mark
_BARE_LABEL = re.compile(r"(?<=--label-map )[^\s']+(?==)")


class InputError(ValueError):
    """Bad input or usage. The message names the thing, the fact and the way out."""


Options = Mapping[str, str | Sequence[str] | None]
"""Command-line options by flag. A list repeats its flag, and None stands for a flag that takes no value."""


class AmbiguousInput(InputError):
    """Input that can be read in several ways. `readings` maps a description of each to the options that choose it."""

    def __init__(self, fault: str, readings: Mapping[str, Options]) -> None:
        self.fault, self.readings = fault, readings
        super().__init__(self.with_commands([]))

    def with_commands(self, command: Sequence[str]) -> str:
        """Return the message, with the user's command completed for each reading.

        >>> error = AmbiguousInput("Which?", {"The first:": {"--a": "x y"}, "Both:": {"--b": ["2", "3"], "--c": None}})
        >>> print(error.with_commands(["run", "--a", "old", "--b=1"]))
        Which?
        The first:
          run --b=1 --a 'x y'
        Both:
          run --a old --b=1 --b 2 --b 3 --c
        """
        lines = [self.fault]
        for description, options in self.readings.items():
            lines += [description, f"  {shlex.join(_completed(command, options))}"]
        return "\n".join(filter(None, lines))


class MissingOptions(AmbiguousInput):
    """Bad input that one set of options would fix."""

    def __init__(self, fault: str, options: Options) -> None:
        super().__init__(fault, {"": options})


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


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote values for a message, cutting a long list short.

    >>> listing(["a", "b", "c"], most=2)
    '"a", "b", ... (3)'
    """
    texts = [str(value) for value in values]
    shown = ", ".join(f'"{text[:80]}"' for text in texts[:most])
    return shown if len(texts) <= most else f"{shown}, ... ({len(texts)})"


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice most like a mistyped word.

    >>> nearest("alfa", ["alpha", "k"])
    'Did you mean "alpha"?'
    """
    known = list(choices)
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f'Did you mean "{close[0]}"?' if close else f"Choose from: {listing(known, 12)}."


def is_safe_to_quote(value: str, names: Collection[str]) -> bool:
    """Return whether a value cannot be row text: it is empty, one of the names, or a short number."""
    return not value or value in names or re.fullmatch(r"-?\d{1,4}(\.\d+)?", value) is not None


def without_values(message: str, names: Collection[str]) -> str:
    """A message without what it quotes, but for these names and short numbers.

    A text may hold quotation marks of its own, so all goes from the first value's start to the last one's end.

    >>> without_values('Column "a" has "he said "hi", twice", "b". Mend it.', ["a"])
    'Column "a" has (withheld, as row text is redacted). Mend it.'
    """

    def is_safe(value: str) -> bool:
        return is_safe_to_quote(value, names)

    def blanked(quoted: re.Match[str]) -> str:
        value, stands_alone = quoted[0][1:-1], not re.match(r"""[\w"']""", message[quoted.end() :])
        safe = is_safe(value) or all(map(is_safe, value.split("=")))  # as in --label-map
        return "_" * len(quoted[0]) if safe and stands_alone else quoted[0]

    message = _BARE_LABEL.sub(lambda label: label[0] if is_safe(label[0]) else "LABEL", message)
    rest = _QUOTED.sub(blanked, message)
    if not (first := _OPENING.search(rest)):
        return message
    end = max((closing.end() for closing in _CLOSING.finditer(rest, first.end())), default=len(message))
    return message[: first.start()] + WITHHELD + message[end:]


def flag(key: str) -> str:
    """Returns the command line's name for a setting."""
    return "--" + key.replace("_", "-")
