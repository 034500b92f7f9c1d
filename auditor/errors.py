"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or usage. The message names the thing, the fact and the way out."""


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
