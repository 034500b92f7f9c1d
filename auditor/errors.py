"""The one error that users are meant to see."""

import difflib
import shlex
from collections.abc import Iterable
from itertools import chain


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
