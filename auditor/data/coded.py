"""A column of few different values, held as one small number a row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from auditor.records.rows import UNLABELLED, Array


@dataclass(frozen=True)
class CodedColumn:
    """A column as its distinct values and each row's place among them; -1 is null."""

    values: list[str]
    codes: Array

    @property
    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))
        return dict(sorted(zip(self.values, counts.tolist(), strict=True)))

    def indices(self, index: dict[str, int]) -> Array:
        """Each row's class, given each value's."""
        return np.array([*(index[value] for value in self.values), UNLABELLED], np.int32)[self.codes]

    def of_rows(self, numbers: Array) -> pl.Series:
        return self._with_null.gather(self.codes[numbers])

    @cached_property
    def _with_null(self) -> pl.Series:
        return pl.Series([*self.values, None], dtype=pl.String)  # the code -1 takes the last
