"""A file of labels that arrived apart from the data, with the ids or the texts of their rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from auditor.core.messages import InputError, RowText
from auditor.core.records.base import Source
from auditor.core.records.rows import Rows
from auditor.core.records.sample import (
    COMPARISON_COLUMN,
    COMPARISON_MARK,
    TRUSTED_COMPARISON_MARK,
    SampleMark,
    sheet_position,
)
from auditor.core.settings import AuditedColumns
from auditor.data.columns.roles import choose_label_columns
from auditor.data.columns.tool_columns import is_label_studio_export
from auditor.data.files.dataset import Dataset, open_table
from auditor.data.files.values import as_weights
from auditor.data.labels.cells import ANNOTATION_ID, read_records, spells_null
from auditor.data.labels.design import checked_weights
from auditor.data.labels.records import BLANK, DISPUTED, EMPTY_LIST, LabelRecords, LabelSource, LabelValue
from auditor.data.labels.unanimity import agreed_value, unanimous

_SCIENTIFIC, _LONG_NUMBER, _ROUNDED = r"^\d([.,]\d+)?[Ee]\+\d\d$", r"^\d{16,}$", r"^\d{15}0+$"
"""A spreadsheet shows a long number as 1.29403E+18, and keeps 15 of its digits."""
CHARACTERS_COMPARED = 10_000
"""This is fewer than a spreadsheet keeps of a long text."""
_INVISIBLE = r"\[U\+[0-9A-F]{4,6}\]|_x[0-9A-F]{4}_|[\s'\p{Cc}\p{Cf}]"


@dataclass(frozen=True)
class LabelFile:
    source: Source
    table: Dataset  # whose texts are read again when they are compared
    rows: pl.DataFrame  # row, id, text_hash, label, label_row, is_blank and, with a design, weight and sample
    mark: SampleMark | None

    @property
    def metadata(self) -> list[dict[bytes, bytes]]:
        return self.table.metadata

    @property
    def is_trusted(self) -> bool:
        return self.records.source.is_trusted

    @property
    def has_task_numbers(self) -> bool:
        """Whether its ids are a labelling tool's own."""
        return self.table.columns.get("id") == "id" and is_label_studio_export(self.table.names)

    @cached_property
    def records(self) -> LabelRecords:
        """Its records, whose `row` is an index into `rows` until the file is joined to the data."""
        records = _stripped_records(self.rows)
        is_trusted = bool(self.mark and self.mark.is_recheck)
        source = LabelSource(self.source.name, "file", self.mark, is_trusted, self.source.path or "")
        if "weight" in self.rows:
            records = replace(records, weight=self.rows["weight"].to_numpy()[records.row])
        marks = (
            next(self.table.batches())[COMPARISON_COLUMN].to_pylist() if COMPARISON_COLUMN in self.table.names else []
        )
        if COMPARISON_MARK in marks or TRUSTED_COMPARISON_MARK in marks:
            source = source._replace(role="comparison", is_trusted=COMPARISON_MARK not in marks)
        if self.mark and self.mark.labelled_texts:
            records = replace(records, position=np.array(list(map(sheet_position, self.rows["sample"])))[records.row])
        return replace(records, source=source)

    @cached_property
    def named_records(self) -> LabelRecords:
        """Its records with their annotators, which takes another pass over the file."""
        return self.table.with_annotators(self.records, self.rows["label_row"].to_numpy()[self.records.row])


def read_label_file(source: object, options: AuditedColumns) -> LabelFile:
    table = open_table(source, options.changed(sheet=None), lambda header: choose_label_columns(header, options))
    rows = pl.concat(map(_with_text_hashes, table.shards(2**14))).with_row_index("row")
    voted = unanimous(_stripped_records(rows))
    rows = rows.with_columns(is_blank=voted.value == 0)
    refuse_empty_studio_export(table, voted.counts)
    if mark := _sample_mark(rows, table.name):
        # A CSV sheet puts an apostrophe before an id that a spreadsheet would take for a formula.
        rows = rows.with_columns(pl.col("id").str.replace_all(r"""(^|[;\t\r\n])'([ "']*[=+@-])""", "${1}${2}"))
    if "weight" in rows:
        weights = as_weights(rows["weight"])
        weights = checked_weights(weights, voted.value > 0, table.name, lambda index: rows[index])
        rows = rows.with_columns(weight=weights)
    return LabelFile(table.source, table, _without_repeats(rows, voted, table.name), mark)


def refuse_empty_studio_export(table: Dataset, values: Iterable[LabelValue]) -> None:
    """Refuse an export of Label Studio whose label column, with these distinct values, holds no label at all."""
    if ANNOTATION_ID in table.names and set(values) <= {EMPTY_LIST}:
        raise InputError(
            "empty_label_column",
            f"{table.name}: column $column is empty. Label Studio names the column of answers after its question. "
            "Give that name with --label-column.",
            column=RowText(table.columns["label"]),
        )


def text_hashes(texts: pl.DataFrame) -> pl.Series:
    """Return a hash of each text or pair without spaces, control characters or apostrophes, or null if it is empty."""
    unspaced = pl.all().fill_null("").str.replace_all(" ", "", literal=True)  # faster than the pattern
    bare = texts.select(unspaced.str.replace_all(_INVISIBLE, "").str.head(CHARACTERS_COMPARED))
    joined = bare.select(pl.concat_str(pl.all(), separator=" ")).to_series()
    beyond_ascii = (joined.str.len_bytes() > joined.str.len_chars()).arg_true()  # normalising is slow
    joined = joined.scatter(beyond_ascii, joined.gather(beyond_ascii).str.normalize("NFC"))
    return joined.hash().set(joined.str.strip_chars() == "", None)


def _with_text_hashes(rows: Rows) -> pl.DataFrame:
    hashes = text_hashes(rows.frame.select("^(text|text_pair)$"))
    return rows.frame.select("id", "label", "^(weight|sample)$", text_hash=hashes)


def _stripped_records(rows: pl.DataFrame) -> LabelRecords:
    """Return the rows' records, without the spaces around what people typed."""
    records = read_records([rows["label"]])
    stripped = [
        value if value.is_list else value._replace(present=tuple(name.strip() for name in value.present))
        for value in records.values
    ]
    return replace(records, values=stripped)


def _without_repeats(rows: pl.DataFrame, voted: LabelRecords, file: str) -> pl.DataFrame:
    """Return one row for each id and text. Repeats name no annotator, so they are refused if they disagree."""
    same, label_rows = ["id", "text_hash"], np.arange(rows.height)
    filled = rows.with_columns(value=voted.value).filter(~pl.col("is_blank")).filter(pl.struct(same).is_duplicated())
    groups = filled.with_columns(pl.col("label").hash()).group_by(same, maintain_order=True)
    differing = groups.agg("row", "value", pl.n_unique("label")).filter(pl.col("label") > 1)
    for row_id, _, numbers, codes, _ in differing.iter_rows():
        values = [voted.values[code] for code in codes]
        agreed = agreed_value([value for value in values if not spells_null(value)])
        if agreed == DISPUTED:
            raise rewritten_ids_error(rows["id"], file) or InputError(
                "id_with_different_labels",
                f"{file}: the id $id has the labels $labels. Keep one of them. If they are different people's, say "
                'whose in a column "annotator".',
                id=RowText(row_id),
                labels=RowText(*dict.fromkeys(values)),
            )
        if agreed != BLANK:
            label_rows[numbers[0]] = numbers[values.index(agreed)]
    rows = rows.with_columns(rows["label"].gather(label_rows), label_row=label_rows)
    return rows.sort("is_blank", maintain_order=True).unique(same, keep="first", maintain_order=True)


def rewritten_ids_error(ids: pl.Series, file: str) -> InputError | None:
    """Return the error for ids that a spreadsheet seems to have taken for numbers. A few may end in 0 by chance."""
    rounded = ids.filter(ids.str.contains(_ROUNDED)).unique(maintain_order=True)
    scientific = ids.filter(ids.str.contains(_SCIENTIFIC))
    if scientific.is_empty() and (len(rounded) < 5 or has_long_numbers(ids)):
        return None
    return InputError(
        "ids_rewritten",
        f"{file}: a spreadsheet has rewritten the ids as numbers, such as $id, and their last digits are lost. "
        "Import the original with its ids as text, and copy the labels into that.",
        id=RowText(rounded[0] if scientific.is_empty() else scientific[0]),
    )


def has_long_numbers(ids: pl.Series) -> bool:
    """Return whether some ids have digits that a spreadsheet would lose."""
    return bool((ids.str.contains(_LONG_NUMBER) & ~ids.str.contains(_ROUNDED)).any())


def _sample_mark(rows: pl.DataFrame, file: str) -> SampleMark | None:
    """Return the mark of a sheet from `sample`. A column of that name may also hold something else."""
    mark, *others = {SampleMark.parse(text) for text in rows["sample"].unique()} if "sample" in rows else {None}
    if others:
        raise InputError(
            "mixed_samples",
            f"{file} holds rows of several samples, or rows that were added to one. Give each its own file and "
            "--labels.",
        )
    if mark:
        require_known_format(mark, file)
    if mark and "weight" not in rows:
        raise InputError(
            "sample_without_weights",
            f'{file} is a sample without its column "weight", which its labels need. Put that back.',
        )
    return mark


def require_known_format(mark: SampleMark, file: str) -> None:
    if mark.format > mark.newest_format:
        raise InputError(
            "newer_format",
            f"{file} has format {mark.format}, and this program reads up to {mark.newest_format}. "
            "Upgrade confide-audit.",
        )
