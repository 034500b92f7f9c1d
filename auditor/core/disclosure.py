"""Row text leaves the program only through a `Disclosure`, which withholds it under the setting `redact`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import polars as pl

T = TypeVar("T")
NO_CLASS = "(no class)"
"""This stands for an answer that is no class, where the answer itself is not shown."""


@dataclass(frozen=True)
class Disclosure:
    shows_text: bool = True

    @staticmethod
    def of(settings: Any) -> "Disclosure":
        """Takes a command's settings, or those that a result has recorded."""
        return Disclosure(not (settings.get("redact") if isinstance(settings, Mapping) else settings.redact))

    def rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows as they may be written. A logged answer may quote its text, so it counts as text."""
        if self.shows_text:
            return frame
        hidden = {"text": None, "text_pair": None, "answer": NO_CLASS}
        return frame.with_columns(pl.lit(hidden[name], pl.String).alias(name) for name in hidden if name in frame)

    def quotes(self, texts: Sequence[T]) -> list[T]:
        """Returns words or passages of the rows, or none of them."""
        return list(texts) if self.shows_text else []

    def quote(self, text: T, otherwise: T) -> T:
        return text if self.shows_text else otherwise
