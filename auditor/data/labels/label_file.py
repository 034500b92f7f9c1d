"""A file of labels that arrived apart from the data, with the ids or the texts of their rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.errors import InputError
from auditor.core.messages import listing
from auditor.core.records.base import Source
from auditor.core.records.rows import Array, Rows
from auditor.core.records.sample import COMPARISON_COLUMN, COMPARISON_MARK, SAMPLE_FORMAT, SampleMark
from auditor.core.settings import AuditedColumns
from auditor.data.columns.roles import choose_label_columns
from auditor.data.columns.tool_columns import numbers_its_tasks
from auditor.data.files.dataset import Dataset, open_table
from auditor.data.files.values import as_weights
from auditor.data.labels.cells import ANNOTATION_ID, DISPUTED, agreed_label
from auditor.data.labels.list_cells import NEXT, list_cell
from auditor.data.labels.text_matching import text_hashes

_SCIENTIFIC, _LONG_NUMBER, _ROUNDED = r"^\d([.,]\d+)?[Ee]\+\d\d$", r"^\d{16,}$", r"^\d{15}0+$"
"""A spreadsheet shows a long number as 1.29403E+18, and keeps 15 of its digits."""


@dataclass(frozen=True)
class LabelFile:
    source: Source
    rows: pl.DataFrame  # row, id, text_hash, label (null where blank) and, with a design, weight and sample
    mark: SampleMark | None
    columns: dict[str, str]
    label_names: list[str] | None
    metadata: list[dict[bytes, bytes]]
    table: Dataset  # whose texts are read again when they are compared

    @property
    def is_from_comparison(self) -> bool:
        if COMPARISON_COLUMN not in self.table.names:
            return False
        return COMPARISON_MARK in next(self.table.batches())[COMPARISON_COLUMN].to_pylist()

    @property
    def has_task_numbers(self) -> bool:
        """Whether its ids are a labelling tool's own."""
        return self.columns.get("id") == "id" and numbers_its_tasks(self.table.names)


def read_label_file(source: object, options: AuditedColumns) -> LabelFile:
    plain = options.model_copy(update={"sheet": None})
    dataset = open_table(source, plain, lambda header: choose_label_columns(header, options))
    rows, name = pl.concat(map(_without_texts, dataset.shards(2**14))).with_row_index("row"), dataset.name
    require_studio_answers(dataset, rows["label"].drop_nulls().unique())
    mark = _mark(rows, name)
    if mark:  # a CSV sheet puts an apostrophe before an id that a spreadsheet would take for a formula
        rows = rows.with_columns(pl.col("id").str.replace_all(r"""(^|[;\t\r\n])'([ "']*[=+@-])""", "${1}${2}"))
    if mark and "weight" not in rows:
        raise InputError(f'{name} is a sample without its column "weight", which its labels need. Put that back.')
    if "weight" in rows:
        rows = rows.with_columns(weight=checked_weights(rows, rows["label"].is_not_null().to_numpy(), name))
    once = _each_once(rows, name)
    return LabelFile(dataset.source, once, mark, dataset.columns, dataset.label_names, dataset.metadata, dataset)


def require_studio_answers(dataset: Dataset, cells: Iterable[str]) -> None:
    """Refuse an export of Label Studio whose label column, with these distinct cells, holds no label at all."""
    if ANNOTATION_ID in dataset.names and set(cells) <= {list_cell(())}:
        raise InputError(
            f'{dataset.name}: column "{dataset.columns["label"]}" is empty. Label Studio names the column of answers '
            "after its question. Give that name with --label-column."
        )


def _without_texts(rows: Rows) -> pl.DataFrame:
    hashes = text_hashes(rows.frame.select("^(text|text_pair)$"))
    return rows.frame.select("id", pl.col("label").str.strip_chars(), "^(weight|sample)$", text_hash=hashes)


def _each_once(rows: pl.DataFrame, file: str) -> pl.DataFrame:
    """One row for each id and text."""
    same = ["id", "text_hash"]
    labels = (
        rows.drop_nulls("label").group_by(same, maintain_order=True).agg(pl.col("label").unique(maintain_order=True))
    )
    several, agreed = labels.filter(pl.col("label").list.len() > 1), []
    for row_id, _, given in several.iter_rows():
        agreed.append(agreed_label(given))
        if agreed[-1] == DISPUTED:
            shown = listing(each.replace(NEXT, " ").strip() for each in given)
            raise rewritten_ids(rows["id"], file) or InputError(
                f'{file}: the id "{row_id}" has the labels {shown}. Keep one of them. If they are different '
                'people\'s, say whose in a column "annotator".'
            )
    once = rows.sort(pl.col("label").is_null(), maintain_order=True).unique(same, keep="first", maintain_order=True)
    settled = several.select(*same, agreed=pl.Series(agreed, dtype=pl.String))
    once = once.join(settled, same, "left", nulls_equal=True, maintain_order="left")
    return once.with_columns(label=pl.coalesce("agreed", "label")).drop("agreed")


def rewritten_ids(ids: pl.Series, file: str) -> InputError | None:
    """The refusal for ids that look as if a spreadsheet had taken them for numbers. A few may end in 0 by chance."""
    rounded = ids.filter(ids.str.contains(_ROUNDED)).unique(maintain_order=True)
    changed = ids.filter(ids.str.contains(_SCIENTIFIC))
    if changed.is_empty() and (len(rounded) < 5 or has_long_numbers(ids)):
        return None
    return InputError(
        f'{file}: a spreadsheet has rewritten the ids as numbers, such as "{[*changed.head(1), *rounded.head(1)][0]}", '
        "and their last digits are lost. Import the original with its ids as text, and copy the labels into that."
    )


def has_long_numbers(ids: pl.Series) -> bool:
    """Whether some have digits that a spreadsheet would lose."""
    return bool((ids.str.contains(_LONG_NUMBER) & ~ids.str.contains(_ROUNDED)).any())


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
    others = f", and {rows - 1:,} more have no usable weight" if rows > 1 else ""
    return InputError(
        f'{file}: the labelled row "{row_id}" has {has}{others}. Give each labelled row a number from 1e-12 to 1e12, '
        "such as 12.5: the inverse of its probability of being sampled."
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
