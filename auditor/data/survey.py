"""A quick first pass over a file, so that labels are settled and repeats known before the long work starts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from os.path import abspath
from typing import Literal

import numpy as np
import polars as pl

from auditor.conformal.answer_head import on_scale
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.phrases import count
from auditor.core.records.rows import SLICE, Array, Rows
from auditor.core.settings import AuditedColumns, Columns, Settings
from auditor.data.coded import CodedColumn
from auditor.data.columns.logarithms import refuse_logarithms
from auditor.data.columns.sorted_scores import ScoreOrder
from auditor.data.files.dataset import Dataset, open_dataset
from auditor.data.files.names import MAX_CLASSES, plain
from auditor.data.files.splits import SplitRequest
from auditor.data.files.values import as_weights
from auditor.data.keys import first_rows, logit_keys, row_keys
from auditor.data.labels.joined import JoinedLabels, join_labels
from auditor.data.labels.label_file import LabelFile, read_label_file
from auditor.data.texts import unshared

SHARD_CELLS = 2**20
TEXT_SHARD_ROWS = 4_096
LOGGED_SHARD_ROWS = 65_536
SAMPLE_ROWS = 2_048
MAX_GROUPS = 1_000
MAX_VALUES = 10 * MAX_CLASSES


@dataclass(frozen=True)
class Survey:
    keys: Array
    logit_keys: Array | None  # of logged logits
    columns: dict[str, CodedColumn]  # label, prediction, stratum and slices
    weights: Array | None  # NaN where there is no number
    date_columns: list[str]
    has_texts: bool
    empty_texts: int
    repeated_ids: int


@dataclass(frozen=True)
class DataFile:
    """A dataset, with what is read from it once and then kept."""

    dataset: Dataset
    label_files: Sequence[LabelFile] = ()
    disclosure: Disclosure = field(default_factory=Disclosure)

    @property
    def name(self) -> str:
        return self.dataset.source.name

    @cached_property
    def first_row(self) -> Rows:
        return next(self.dataset.shards(1)).take(np.array([0]))

    @cached_property
    def shard_rows(self) -> int:
        """Few enough that a shard's texts, logits and embeddings are small."""
        first = self.first_row
        if first.logits is None:
            return TEXT_SHARD_ROWS
        width = first.logits.shape[1] + (0 if first.embeddings is None else first.embeddings.shape[1] // 8)
        most = TEXT_SHARD_ROWS * 4 if "text" in self.dataset.columns else LOGGED_SHARD_ROWS
        return max(256, min(most, SHARD_CELLS // int(width)))

    @cached_property
    def survey(self) -> Survey:
        return _survey(self.dataset, self.shard_rows)

    @cached_property
    def joined(self) -> list[JoinedLabels]:
        if not self.label_files:
            return []
        return join_labels(self.label_files, self.dataset, self.survey.keys, self.survey.columns["label"].codes >= 0)

    @property
    def scored_classes(self) -> list[str]:
        """Those that the logged scores name themselves, in the order of the logits."""
        return self.dataset.scores.classes if self.dataset.scores else []

    @property
    def label_counts(self) -> dict[str, int]:
        """Of the file's own labels and the joined ones, as they are written."""
        columns = [self.survey.columns["label"], *(each.column for each in self.joined)]
        return dict(sum((Counter(column.counts) for column in columns), Counter()))

    def shards(self, *, embeddings: bool = True) -> Iterator[Rows]:
        return self.dataset.shards(self.shard_rows, embeddings=embeddings)

    def row(self, number: int, *, embeddings: bool = True) -> Rows:
        return next(self.rows_at(np.array([number]), embeddings=embeddings))[1]

    def rows_at(self, numbers: Array, *, embeddings: bool = True) -> Iterator[tuple[Array, Rows]]:
        """Yields these rows, whose numbers are sorted, from each shard that has any, after their own numbers."""
        for shard in self.shards(embeddings=embeddings) if len(numbers) else ():
            start, end = np.searchsorted(numbers, [shard.start, shard.start + len(shard)])
            if start < end:
                yield numbers[start:end], shard.take(numbers[start:end] - shard.start)
            if end == len(numbers):
                return

    def shown_texts(self, numbers: Array) -> pl.DataFrame:
        """Returns the numbers, ids and texts of these rows, as they may be written."""
        parts = (
            unshared(rows.frame.select("^(id|text|text_pair)$")).with_columns(row=own)
            for own, rows in self.rows_at(numbers, embeddings=False)
        )
        return self.disclosure.rows(pl.concat(parts))

    def sample(self) -> Rows:
        """Rows spread evenly over the file."""
        step = -(-self.dataset.rows // SAMPLE_ROWS)
        parts = [rows.take(np.arange(-rows.start % step, len(rows), step)) for rows in self.shards(embeddings=False)]
        logits = [part.logits for part in parts if part.logits is not None]
        return Rows(0, pl.concat([part.frame for part in parts]), np.concatenate(logits) if logits else None)


def open_trusted(
    source: object, settings: Settings, purpose: Literal["calibration", "reference"] = "calibration"
) -> DataFile:
    """Return reference or calibration rows: of data with several splits, those that suit the purpose."""
    dataset = open_dataset(source, settings.part(Columns), SplitRequest(purpose, settings.split), slices_optional=True)
    return DataFile(dataset, (), Disclosure.of(settings))


def audited_split(source: object, settings: Settings) -> SplitRequest:
    """Return the request for the audited rows. Without a model, no row is a training row."""

    def is_same(other: object) -> bool:
        if isinstance(source, str | PathLike) and isinstance(other, str):
            return abspath(source) == abspath(other)
        return source is other

    has_model = settings.source.kind != "none" or settings.baseline or settings.prediction_column
    return SplitRequest(
        "model audit" if has_model else "label audit",
        settings.split,
        is_calibration_too=not settings.baseline and is_same(settings.calibration),
        is_reference_too=not settings.baseline and is_same(settings.reference),
    )


def open_audited(source: object, settings: Settings, classes: Sequence[str] = ()) -> DataFile:
    """The audited file, with the labels that came apart from it. Scores with names take the order of `classes`."""
    options = with_classes(settings, classes).part(AuditedColumns)
    files = [read_label_file(each, options) for each in settings.labels]
    for file in (each for each in files if "weight" in each.columns):
        if options.weight_column and plain(options.weight_column) == plain(file.columns["weight"]):
            options = options.model_copy(update={"weight_column": None})
        if (
            other := "--weight-column"
            if options.weight_column
            else "--stratum-column"
            if options.stratum_column
            else None
        ):
            raise InputError(
                f"{file.source.name} has weights of its own. Leave out {other}, which describes a different "
                "sampling design."
            )
    named_there = any(plain(each.columns["label"]) == plain(options.label_column or "") for each in files)
    dataset = open_dataset(source, options, audited_split(source, settings), label_optional=named_there)
    return DataFile(dataset, files, Disclosure.of(settings))


def with_classes(settings: Settings, classes: Sequence[str]) -> Settings:
    return settings.model_copy(update={"classes": settings.classes or tuple(classes)})


def _confidence_notes(stated: Array, dataset: Dataset) -> list[str]:
    usual = stated[np.isfinite(stated)][:SAMPLE_ROWS]
    if not len(usual) or not (rows := int((~on_scale(stated, usual)).sum())):
        return []
    return [
        f'{dataset.name}: in {count(rows, "row")}, column "{dataset.columns["confidence"]}" is empty or leaves the '
        "scale of its first rows."
    ]


def _survey(dataset: Dataset, shard_rows: int) -> Survey:
    keys, ids = np.empty(dataset.rows, np.uint64), np.empty(dataset.rows, np.uint64)
    names = [
        "label",
        *(role for role in dataset.columns if role in ("prediction", "stratum") or role.startswith(SLICE)),
    ]
    seen: dict[str, dict[str, int]] = {name: {} for name in names}
    codes = {name: np.empty(dataset.rows, np.int32) for name in names}
    logged = np.empty(dataset.rows, np.uint64) if "logits" in dataset.columns else None
    weights = np.empty(dataset.rows) if "weight" in dataset.columns else None
    stated = np.empty(dataset.rows, np.float32) if "confidence" in dataset.columns else None
    highest = -np.inf  # of scores that stand by themselves
    empty, dates, order = 0, list[str](), ScoreOrder(dataset)
    for rows in dataset.shards(shard_rows, embeddings=False):
        span = slice(rows.start, rows.start + len(rows))
        keys[span], ids[span] = row_keys(rows), rows.frame["id"].hash().to_numpy()
        if logged is not None and rows.logits is not None:
            logged[span] = logit_keys(rows.logits)
            order.add(rows)
            highest = max(highest, float((rows.logits if dataset.multi_label else rows.logits[:, -1]).max()))
        if weights is not None:
            weights[span] = as_weights(rows.frame["weight"])
        if stated is not None:
            stated[span] = rows.frame["confidence"].to_numpy()
        empty += int((rows.frame["text"].fill_null("").str.strip_chars() == "").sum())
        dates = [name for name in names if rows.frame.schema[name] == pl.Date]
        for name, known in seen.items():
            column = rows.frame[name].cast(pl.String)
            here = {value: known.setdefault(value, len(known)) for value in column.drop_nulls().unique().to_list()}
            codes[name][span] = column.replace_strict(here, default=-1, return_dtype=pl.Int32).to_numpy()
            most = MAX_GROUPS if name.startswith(SLICE) and name not in dates else MAX_VALUES
            if len(known) > most and not (dataset.multi_label and name in ("label", "prediction")):
                option = "slice" if name.startswith(SLICE) else name
                raise InputError(
                    f'{dataset.source.name}: column "{dataset.columns[name]}" has more than {most:,} different values. '
                    f"Name a column of categories with --{option}-column."
                )
    order.refuse_sorted()
    refuse_logarithms(dataset, highest)
    dataset.notes += [] if stated is None else _confidence_notes(stated, dataset)
    return Survey(
        keys=keys,
        logit_keys=logged,
        columns={name: CodedColumn(list(seen[name]), codes[name]) for name in names},
        weights=weights,
        date_columns=[name.removeprefix(SLICE) for name in dates],
        has_texts=empty < dataset.rows,
        empty_texts=empty if "text" in dataset.columns else 0,
        repeated_ids=int((~first_rows(ids)).sum()),
    )
