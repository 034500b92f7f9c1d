"""The kinds of perturbation, by the names that rules and results give them."""

from typing import NamedTuple

STABILITY = "stability"


class KindWording(NamedTuple):
    noun: str  # follows "stability under"
    change: str  # what is done to a text


KINDS = {
    "typos": KindWording("typos", "a letter swapped, dropped or doubled in one word in ten"),
    "case": KindWording("changes of case", "all upper or all lower case"),
    "punctuation": KindWording("changes of punctuation", "punctuation stripped, or some added"),
    "obfuscation": KindWording("obfuscation", "look-alike letters, digits or a zero-width space in one word"),
    "identity": KindWording("identity swaps", "each identity term swapped for another of its group"),
}


def stability_metric(kind: str) -> str:
    """Return the name of a kind's metric. A kind is part of that name, so that it is never taken for a class."""
    return f"{STABILITY}[{kind}]"


KIND_OF_METRIC = {stability_metric(kind): kind for kind in KINDS}
