"""The result of scoring a file: its row table, and the facts of how it was scored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from auditor.core.messages import Message
from auditor.core.records.base import Source
from auditor.core.records.model import TextLimit
from auditor.core.records.result import Mode, Predecessor
from auditor.core.records.rows import Array, Encoded
from auditor.runner.audited import AuditedFile
from auditor.runner.baseline.multilabel.fit import AnyBaseline
from auditor.stats.table import RowTable

EncodedPart = tuple[AnyBaseline, pl.DataFrame, Encoded]
"""A baseline, the numbers and texts of some rows that it scored, and their encoding."""


@dataclass(frozen=True)
class ScoredFile:
    data: AuditedFile
    table: RowTable
    mode: Mode
    baselines: list[AnyBaseline]  # one, or one a fold
    encode_again: Callable[[Array], Iterator[EncodedPart]]  # takes the sorted numbers of the few rows that are shown
    provider: str
    precision: str
    overlap: int | None  # audited rows that are trusted rows too; None if that cannot be seen
    notes: list[Message]
    model: Source | None
    reference: Source | None
    text_limit: TextLimit | None
    baseline: Source | None = None
    calibration: Source | None = None
    lineage: Sequence[Predecessor] = ()
    cautions: Sequence[str] = ()
