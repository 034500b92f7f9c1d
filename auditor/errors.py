"""The one error that users are meant to see."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterable
from itertools import chain

WITHHELD = "(withheld, as row text is redacted)"
_QUOTED = re.compile(r""""([^"]*)"|(?<!\w)'([^']*)'""")
_OPENING = re.compile(r""""|(?<!\w)b?'""")
_CLOSING = re.compile(r""""|'(?!\w)|\.\.\.(?=,)""")  # a long value is cut short without its closing mark
_BARE_LABEL = re.compile(r"(?<=--label-map )[^\s']+(?==)")


class InputError(ValueError):
    """Bad input or usage. The message names the thing, the fact and the way out."""


class MissingOptions(InputError):
    """Bad input that these options would mend. The command line prints the whole command with them."""

    def __init__(self, fault: str, options: dict[str, str]) -> None:
        super().__init__(f"{fault}\n  {shlex.join(chain(*options.items()))}")
        self.fault, self.options = fault, options

    def command(self, words: list[str]) -> str:
        """
        >>> MissingOptions("", {"--a": "x y"}).command(["run", "--a", "old", "--b=1", "--a=old"])
        "confide-audit run --b=1 --a 'x y'"
        """
        kept = [
            word
            for before, word in zip(["", *words], words, strict=False)
            if before not in self.options and word.partition("=")[0] not in self.options
        ]
        return shlex.join(["confide-audit", *kept, *chain(*self.options.items())])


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


def without_values(message: str, names: Collection[str]) -> str:
    """A message without what it quotes, but for these names and short numbers.

    A text may hold quotation marks of its own, so all goes from the first value's start to the last one's end.

    >>> without_values('Column "a" has "he said "hi", twice", "b". Mend it.', ["a"])
    'Column "a" has (withheld, as row text is redacted). Mend it.'
    """

    def is_safe(value: str) -> bool:
        return not value or value in names or re.fullmatch(r"-?\d{1,4}(\.\d+)?", value) is not None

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
