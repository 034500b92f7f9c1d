"""Names of classes as people and programs spell them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

MAX_CLASSES = 5000


def tidy(label: str) -> str:
    """A label without stray or invisible spaces or fastText's prefix, and a whole number without its ".0"."""
    text = " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", label)).split()).removeprefix("__label__")
    whole = re.fullmatch(r"\+?(-?(?:0|[1-9][0-9]*))(?:\.0*|,00?)?", text)
    return whole[1] if whole else text


def folded(label: str) -> str:
    return tidy(unicodedata.normalize("NFKC", label)).casefold()


def _without_stop(label: str) -> str:
    return folded(label).removesuffix(".")


def integer_of(label: str) -> int | None:
    """The number that a label is. 01 is a name."""
    key = folded(label)
    return int(key) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) else {"false": 0, "true": 1}.get(key)


class NameIndex:
    """Finds a name as it is spelt, or else in another case or spacing, or with a full stop, if only one fits."""

    def __init__(self, names: Iterable[str]) -> None:
        self.tables: list[tuple[Callable[[str], str], dict[str, list[int]]]] = [
            (form, defaultdict(list)) for form in (str, tidy, folded, _without_stop)
        ]
        for position, name in enumerate(names):
            for form, table in self.tables:
                table[form(name)].append(position)

    def find(self, label: str) -> int | None:
        return next((found[0] for form, table in self.tables if len(found := table.get(form(label), [])) == 1), None)


def natural_order(label: str) -> tuple[bool, float, str, str]:
    number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", folded(label))
    return number is None, float(number[0]) if number else 0, folded(label), label


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name
