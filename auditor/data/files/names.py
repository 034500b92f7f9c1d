"""Compares the names of classes and columns, which people and programs spell in many ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

MAX_CLASSES = 5000


def tidy_label(label: str) -> str:
    """Return a label without stray or invisible spaces or fastText's prefix, and a whole number without its ".0"."""
    text = " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", label)).split()).removeprefix("__label__")
    whole = re.fullmatch(r"\+?(-?(?:0|[1-9][0-9]*))(?:\.0*|,00?)?", text)
    return whole[1] if whole else text


def casefold_label(label: str) -> str:
    """Return the tidy label in a form that ignores case and Unicode variants."""
    return tidy_label(unicodedata.normalize("NFKC", label)).casefold()


def _without_full_stop(label: str) -> str:
    return casefold_label(label).removesuffix(".")


def integer_of(label: str) -> int | None:
    """Return the integer that a label spells, or None. "false" and "true" are 0 and 1, and "01" is a name."""
    key = casefold_label(label)
    return int(key) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) else {"false": 0, "true": 1}.get(key)


class NameIndex:
    """Finds a name as it is spelt, or else in another case or spacing, or with a full stop, if only one fits."""

    def __init__(self, names: Iterable[str]) -> None:
        self._tables: dict[Callable[[str], str], dict[str, list[int]]] = {
            normalize: defaultdict(list) for normalize in (str, tidy_label, casefold_label, _without_full_stop)
        }
        for index, name in enumerate(names):
            for normalize, table in self._tables.items():
                table[normalize(name)].append(index)

    def find(self, label: str) -> int | None:
        """Return the index of the name that the label spells, or None."""
        matches = (table.get(normalize(label), []) for normalize, table in self._tables.items())
        return next((indices[0] for indices in matches if len(indices) == 1), None)


def natural_order(label: str) -> tuple[bool, float, str, str]:
    """Return a sort key that puts numbers first, by value, and then names in alphabetical order."""
    number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", casefold_label(label))
    return number is None, float(number[0]) if number else 0, casefold_label(label), label


def column_key(name: str) -> str:
    """Return a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name
