"""What the program tells its user, in a form that code can use without reading a sentence."""

import re
from collections.abc import Collection, Iterable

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
