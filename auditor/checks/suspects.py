"""Checks, in a label audit, whether more labels are suspect than clean data would give."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.checks import measurements
from auditor.checks.check import FindingKind, Findings, RawFinding, check
from auditor.checks.context import LABELS, CheckContext, Need
from auditor.core.phrases import class_name, names, part_of, percent
from auditor.core.records.rows import SLICE
from auditor.stats.significance import binomial_p_value, holm
from auditor.stats.table import FLAG_LEVEL, flagged

MOST_SUSPECT = 2 * FLAG_LEVEL
"""The tolerated share of suspect labels. It is a rule of thumb: twice what the other flags mark by chance."""
MOST_SUSPECT_IN_PART = 5 * FLAG_LEVEL
"""The same for a class or a slice. It is higher, since some classes are always harder to tell apart than others."""

LABEL_AUDIT = Need(lambda context: context.counts.mode == "labels", "It applies only to a label audit.")
NOT_RECHECKED = Need(lambda context: not context.counts.trusted, "The recheck measures how many are wrong.")
MANY_SUSPECTS = FindingKind(
    "many_suspects",
    "The share of suspect labels is high",
    "Go through the review sheet, which starts with the most suspect labels.",
    "suspect_label",
    why="Either many labels are wrong, or the classes overlap so much that the rows do not tell them apart. The limit "
    "is this tool's rule of thumb, since a few percent of correct labels look suspect too.",
)


class Part(NamedTuple):
    """The labelled rows of the whole file, of a class or of a slice."""

    where: str
    tolerated: float
    rows: pl.DataFrame  # the number of `suspects` among the `labelled`, by whether the rows are `distinct`
    classes: tuple[str, ...] = ()
    slice: str | None = None

    @property
    def p_value(self) -> float:
        """Return the larger of the binomial test's p-values with repeated rows and without."""
        totals = (
            rows.select("suspects", "labelled").sum().row(0) for rows in (self.rows, self.rows.filter("distinct"))
        )
        return max(binomial_p_value(labelled - suspects, labelled, 1 - self.tolerated) for suspects, labelled in totals)


@check("Are many labels suspect?", "warn", LABEL_AUDIT, LABELS, NOT_RECHECKED)
def labels_suspect(context: CheckContext) -> Findings:
    """Test the whole file at half of the level, and its classes and slices at the other half, by Holm's method."""
    whole, *parts = _parts(context)
    p_values = 2 * np.array([whole.p_value, *holm(np.array([part.p_value for part in parts]))])
    for part, p_value in zip([whole, *parts], p_values.tolist(), strict=True):
        if p_value <= context.policy.false_alarm_rate:
            suspects, labelled = part.rows.select("suspects", "labelled").sum().row(0)
            share, tolerated = part_of(suspects, labelled, "labels"), percent(part.tolerated)
            message = f"{share}{part.where} are suspect, and {tolerated} is tolerated."
            name = f"Suspect labels{part.where}"
            figure = measurements.of_counts(name, suspects, labelled, target=part.tolerated, p_value=p_value)
            yield RawFinding(MANY_SUSPECTS, message, [figure], part.classes, p_value, slice=part.slice)


def _parts(context: CheckContext) -> Iterator[Part]:
    """Yield the whole file, and then its classes and slices."""
    table = context.counts.table

    def count_by(column: str) -> pl.DataFrame:
        rows = table.scan().filter(pl.col("label").is_not_null())
        groups = rows.group_by("distinct", value=pl.col(column).cast(pl.String).fill_null(""))
        return groups.agg(suspects=flagged("suspect_label").sum(), labelled=pl.len()).collect(engine="streaming")

    by_label = count_by("label")
    yield Part("", MOST_SUSPECT, by_label)
    for name in table.classes:
        yield Part(f" of {class_name(name)}", MOST_SUSPECT_IN_PART, by_label.filter(value=name), (name,))
    for column in table.slices:
        counted = count_by(SLICE + column)
        groups = pl.Series([context.rates.group_name(column, value) for value in counted["value"]])
        for (group,), rows in counted.with_columns(value=groups).sort("value").group_by("value", maintain_order=True):
            where = f" where {column} is {names([str(group)])}"
            yield Part(where, MOST_SUSPECT_IN_PART, rows, slice=f"{column}={group}")
