"""A file of ids and labels that arrived apart from the data."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.dataset.columns import choose_label_columns
from auditor.dataset.table import open_table
from auditor.dataset.values import as_weights
from auditor.errors import InputError, listing
from auditor.records.base import Source
from auditor.records.rows import Array
from auditor.records.sample import SAMPLE_FORMAT, SampleMark
from auditor.settings import AuditedColumns


@dataclass(frozen=True)
class LabelFile:
    source: Source
    rows: pl.DataFrame  # id, label (null where blank) and, with a design, weight and sample; each id once
    mark: SampleMark | None
    columns: dict[str, str]
    label_names: list[str] | None
    metadata: list[dict[bytes, bytes]]


def read_label_file(source: object, options: AuditedColumns) -> LabelFile:
    plain = options.model_copy(update={"sheet": None})
    dataset = open_table(source, plain, lambda header: choose_label_columns(header, options))
    rows, name = pl.concat(each.frame for each in dataset.shards(2**16)), dataset.name
    rows = rows.with_columns(pl.col("label").str.strip_chars())
    mark = _mark(rows, name)
    if mark:  # a CSV sheet puts an apostrophe before an id that a spreadsheet would take for a formula
        rows = rows.with_columns(pl.col("id").str.replace(r"^'([=+@-])", "$1"))
    if mark and "weight" not in rows:
        raise InputError(f'{name} is a sample without its column "weight", which its labels need. Put that back.')
    if "weight" in rows:
        rows = rows.with_columns(weight=checked_weights(rows, rows["label"].is_not_null().to_numpy(), name))
    labelled = (
        rows.drop_nulls("label").group_by("id", maintain_order=True).agg(pl.col("label").unique(maintain_order=True))
    )
    for row_id, labels in labelled.filter(pl.col("label").list.len() > 1).iter_rows():
        if len({label.casefold() for label in labels}) > 1:
            raise InputError(f'{name}: the id "{row_id}" has the labels {listing(labels)}. Keep one of them.')
    once = rows.sort(pl.col("label").is_null(), maintain_order=True).unique("id", keep="first", maintain_order=True)
    kept = once.select(name for name in ("id", "label", "weight", "sample") if name in once)
    return LabelFile(dataset.source, kept, mark, dataset.columns, dataset.label_names, dataset.metadata)


def usable_weights(weights: Array) -> Array:
    """Past these limits, sums of squares overflow or vanish."""
    return np.asarray((weights >= 1e-12) & (weights <= 1e12))


def checked_weights(rows: pl.DataFrame, labelled: Array, file: str) -> Array:
    weights = as_weights(rows["weight"])
    usable = usable_weights(weights)
    if (bad := labelled & ~usable).any():
        first = rows.row(int(bad.argmax()), named=True)
        raise bad_weight(file, first["id"], first["weight"], int(bad.sum()))
    return np.where(usable, weights, np.nan)


def bad_weight(file: str, row_id: str, written: str | None, rows: int) -> InputError:
    has = "no weight" if written is None else f'the weight "{written[:40]}"'
    others = f", and {rows - 1:,} more have none that serves" if rows > 1 else ""
    return InputError(
        f'{file}: the labelled row "{row_id}" has {has}{others}. '
        "Give each labelled row a number from 1e-12 to 1e12, such as 12.5: one over its chance of being chosen."
    )


def _mark(rows: pl.DataFrame, file: str) -> SampleMark | None:
    """A column of this name that holds something else is not ours."""
    marks = {SampleMark.parse(text) for text in rows["sample"].unique()} if "sample" in rows else {None}
    if marks == {None}:
        return None
    if len(marks) > 1:
        raise InputError(
            f"{file} holds rows of several samples, or rows that were added to one. Give each its own file and "
            "--labels."
        )
    (mark,) = marks
    if mark and mark.format > SAMPLE_FORMAT:
        raise InputError(
            f"{file} has format {mark.format}, and this program reads up to {SAMPLE_FORMAT}. Upgrade confide-audit."
        )
    return mark
