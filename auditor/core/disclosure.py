"""Row text leaves the program only through a `Disclosure`, which withholds it under the setting `redact`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

T = TypeVar("T")
NO_CLASS = "(no class)"
"""Stands for a logged prediction that matches no class, where the prediction itself is not shown."""


@dataclass(frozen=True)
class Disclosure:
    shows_text: bool = True

    @staticmethod
    def of(settings: Any) -> "Disclosure":
        """Return the disclosure for a command's settings, or for those that a result has recorded."""
        return Disclosure(not (settings.get("redact") if isinstance(settings, Mapping) else settings.redact))

    def rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows as they may be written. A logged prediction may quote its text, so it counts as text."""
        if self.shows_text:
            return frame
        hidden = {"text": None, "text_pair": None, "answer": NO_CLASS}
        return frame.with_columns(pl.lit(hidden[name], pl.String).alias(name) for name in hidden if name in frame)

    def quotes(self, texts: Sequence[T]) -> list[T]:
        """Return these words or passages of the rows, or none if they are withheld."""
        return list(texts) if self.shows_text else []

    def quote(self, text: T, otherwise: T) -> T:
        """Return the text, or `otherwise` if it is withheld."""
        return text if self.shows_text else otherwise
