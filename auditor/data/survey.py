"""Surveys a file in a quick pass that finds its labels and repeated rows, and keeps what it found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from auditor.conformal.prediction_head import on_scale
from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, Message, RowText
from auditor.core.phrases import count
from auditor.core.records.rows import SLICE, Array, Rows
from auditor.data.columns.score_checks import ScoreOrder, refuse_log_probabilities
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import MAX_CLASSES, NameIndex
from auditor.data.files.values import as_weights
from auditor.data.keys import first_rows, logit_keys, row_keys
from auditor.data.labels.agreement import Predictions
from auditor.data.labels.cells import RecordCollector, read_records
from auditor.data.labels.joined import join_labels
from auditor.data.labels.label_file import LabelFile
from auditor.data.labels.matching import NameMatcher, classes_from_labels
from auditor.data.labels.records import BLANK, LabelRecords, LabelValue, single_label
from auditor.data.labels.resolve import Counts, Matching, ResolvedLabels, resolve_labels
from auditor.data.labels.schemes import LabelScheme, MultiLabelScheme, SingleLabelScheme, refuse_label_lists
from auditor.data.labels.unanimity import unanimous
from auditor.data.texts import unshared

SHARD_CELLS = 2**20
TEXT_SHARD_ROWS = 4_096
LOGGED_SHARD_ROWS = 65_536
SAMPLE_ROWS = 2_048
MAX_GROUPS = 1_000
MAX_VALUES = 10 * MAX_CLASSES


class Survey:
    """What one pass over a file finds: its rows' keys, labels, weights and categories."""

    def __init__(self, dataset: Dataset, shard_rows: int, scheme: LabelScheme) -> None:
        self.keys, ids = np.empty(dataset.rows, np.uint64), np.empty(dataset.rows, np.uint64)
        self.logit_keys = np.empty(dataset.rows, np.uint64) if "logits" in dataset.columns else None
        self.weights = np.empty(dataset.rows) if "weight" in dataset.columns else None  # NaN where there is no number
        confidences = np.empty(dataset.rows, np.float32) if "confidence" in dataset.columns else None
        collectors = {"label": RecordCollector()}
        if "prediction" in dataset.columns:
            collectors["prediction"] = RecordCollector(single_label)
        names = {role: dict[str, int]() for role in dataset.columns if role == "stratum" or role.startswith(SLICE)}
        codes = {role: np.empty(dataset.rows, np.int32) for role in names}
        highest_score, empty_texts, dates, order = -np.inf, 0, list[str](), ScoreOrder(dataset)
        self.text_bytes = 0
        for rows in dataset.shards(shard_rows, embeddings=False):
            span = slice(rows.start, rows.start + len(rows))
            self.keys[span], ids[span] = row_keys(rows), rows.frame["id"].hash().to_numpy()
            if self.logit_keys is not None and rows.logits is not None:
                self.logit_keys[span] = logit_keys(rows.logits)
                order.add(rows)
                highest_score = max(highest_score, float(scheme.independent_scores(rows.logits).max()))
            if self.weights is not None:
                self.weights[span] = as_weights(rows.frame["weight"])
            if confidences is not None:
                confidences[span] = rows.frame["confidence"].to_numpy()
            empty_texts += int((rows.frame["text"].fill_null("").str.strip_chars() == "").sum())
            self.text_bytes += sum(int(texts.str.len_bytes().sum()) for texts in rows.frame.select("^text(_pair)?$"))
            for role, collector in collectors.items():
                collector.add(rows.frame[role])
                _refuse_too_many_values(dataset, role, len(collector.codes) - 1, scheme.max_values)
            dates = [role for role in names if rows.frame.schema[role] == pl.Date]
            for role, known in names.items():
                column = rows.frame[role].cast(pl.String)
                in_shard = {name: known.setdefault(name, len(known)) for name in column.drop_nulls().unique().to_list()}
                codes[role][span] = column.replace_strict(in_shard, default=-1, return_dtype=pl.Int32).to_numpy()
                is_group = role.startswith(SLICE) and role not in dates
                _refuse_too_many_values(dataset, role, len(known), MAX_GROUPS if is_group else MAX_VALUES)
        order.refuse_sorted()
        refuse_log_probabilities(dataset, highest_score)
        if confidences is not None:
            dataset.notes.extend(_off_scale_notes(confidences, dataset))
        self.repeated_ids = int((~first_rows(ids)).sum())
        self.labels = collectors["label"].records(dataset.name)
        if self.labels.has_votes:
            self.labels = dataset.with_annotators(self.labels, self.labels.row)
        self.predictions = unanimous(collectors["prediction"].records()) if "prediction" in collectors else None
        self.columns = {role: CodedColumn(pl.Series(list(names[role]), dtype=pl.String), codes[role]) for role in codes}
        self.date_columns = [role.removeprefix(SLICE) for role in dates]
        self.has_texts = empty_texts < dataset.rows
        self.empty_texts = empty_texts if "text" in dataset.columns else 0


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
        """A number of rows whose texts, logits and embeddings take little memory."""
        first = self.first_row
        if first.logits is None:
            return TEXT_SHARD_ROWS
        width = first.logits.shape[1] + (0 if first.embeddings is None else first.embeddings.shape[1] // 8)
        limit = TEXT_SHARD_ROWS * 4 if "text" in self.dataset.columns else LOGGED_SHARD_ROWS
        return max(256, min(limit, SHARD_CELLS // int(width)))

    @property
    def scheme(self) -> LabelScheme:
        return MultiLabelScheme() if self.dataset.multi_label else SingleLabelScheme()

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.dataset, self.shard_rows, self.scheme)

    @cached_property
    def joined_rows(self) -> list[Array]:
        """For each label file, the data's row for each of its rows."""
        if not self.label_files:
            return []
        return join_labels(self.label_files, self.dataset, self.survey.keys, unanimous(self.survey.labels).value > 0)

    @property
    def label_table(self) -> list[LabelRecords]:
        """The records of the data's own labels, and then those of each joined file."""
        table = [self.survey.labels]
        for file, rows in zip(self.label_files, self.joined_rows, strict=True):
            records = file.named_records if file.records.has_votes or len(self.label_files) > 1 else file.records
            table.append(replace(records, row=rows.astype(np.uint32)[records.row]))
        return table

    @cached_property
    def label_values(self) -> Counter[LabelValue]:
        """The number of rows or votes with each value, in the data and in the joined files of first labels."""
        first_labels = (records for records in self.label_table if not records.source.is_trusted)
        return sum((records.counts for records in first_labels), Counter())

    @property
    def label_counts(self) -> dict[str, int]:
        """The number of rows or votes with each label as it is written, in the data and in the joined files."""
        return self.scheme.name_counts(self.label_values)

    def first_label_values(self) -> Counter[LabelValue]:
        """Return `label_values` with only the data's first rows, which needs no survey."""
        first = read_records([next(self.dataset.shards(SAMPLE_ROWS)).frame["label"]])
        return sum((file.records.counts for file in self.label_files), first.counts)

    def labels_as_classes(self, label_map: dict[str, str]) -> list[str]:
        """Return the classes of single-label data where no model names them. A label that loses every vote is none."""
        refuse_label_lists(self.label_values, self.name)
        classes = classes_from_labels(
            self.label_counts, label_map, file=self.name, label_names=self.dataset.label_names
        )
        if len(self.label_files) < 2 and not any(records.has_votes for records in self.label_table):
            return classes
        resolved = self.resolve(classes, label_map)
        if not resolved.polls:
            return classes
        kept = {
            *np.union1d(resolved.labels, resolved.sources[0].labels),
            *map(NameIndex(classes).find, label_map.values()),
        }
        winners = [name for index, name in enumerate(classes) if index in kept]
        return winners if len(winners) > 1 else classes

    def label_tables(self, *, trusted: bool) -> list[Dataset]:
        """Return the table of each source that `resolve` reads."""
        return [self.dataset, *(file.table for file in self.label_files if file.is_trusted == trusted)]

    def resolve(
        self,
        classes: list[str],
        label_map: dict[str, str],
        predictions: Predictions | None = None,
        *,
        trusted: bool = False,
    ) -> ResolvedLabels:
        """Resolve either the first labels or the trusted ones. The data itself has no trusted label."""
        inline, *joined = self.label_table
        table = [LabelRecords.blank(self.dataset.rows) if trusted else inline]
        table += [records for records in joined if records.source.is_trusted == trusted]
        datasets = self.label_tables(trusted=trusted)

        def match(source: int, counts: Counts) -> Matching:
            """Match each source on its own, since one may have numbers where another has names."""
            if trusted and not source:
                return Matching({}, [])
            dataset, counted = datasets[source], "votes" if table[source].has_votes else "labelled rows"
            names, has_scores = dataset.label_names or self.dataset.label_names, bool(self.dataset.scores)
            predict = None if source else predictions
            matcher = NameMatcher(classes, label_map, dataset.name, names, has_scores, predict, counted)
            return self.scheme.match_labels(counts, matcher, dataset, self.disclosure)

        return resolve_labels(table, match)

    @property
    def scored_classes(self) -> list[str]:
        """The classes that the logged scores name, in the order of the logits."""
        return self.dataset.scores.classes if self.dataset.scores else []

    def shards(self, *, embeddings: bool = True) -> Iterator[Rows]:
        return self.dataset.shards(self.shard_rows, embeddings=embeddings)

    def row(self, number: int, *, embeddings: bool = True) -> Rows:
        return next(self.rows_at(np.array([number]), embeddings=embeddings))[1]

    def rows_at(self, numbers: Array, *, embeddings: bool = True) -> Iterator[tuple[Array, Rows]]:
        """Yield the numbers and the rows from each shard that has any of these sorted numbers."""
        for shard in self.shards(embeddings=embeddings) if len(numbers) else ():
            start, end = np.searchsorted(numbers, [shard.start, shard.start + len(shard)])
            if start < end:
                yield numbers[start:end], shard.take(numbers[start:end] - shard.start)
            if end == len(numbers):
                return

    def shown_texts(self, numbers: Array) -> pl.DataFrame:
        """Return the numbers, ids and texts of these rows, as they may be written."""
        parts = (
            unshared(rows.frame.select("^(id|text|text_pair)$")).with_columns(row=shard_numbers)
            for shard_numbers, rows in self.rows_at(numbers, embeddings=False)
        )
        return self.disclosure.rows(pl.concat(parts))

    def sample(self) -> Rows:
        """Return rows that are spread evenly over the file, each with its label as one text."""
        step = -(-self.dataset.rows // SAMPLE_ROWS)
        parts = [rows.take(np.arange(-rows.start % step, len(rows), step)) for rows in self.shards(embeddings=False)]
        logits = [part.logits for part in parts if part.logits is not None]
        frame = pl.concat([part.frame for part in parts])
        voted = unanimous(read_records([frame["label"]]))
        labels = pl.Series([None if value == BLANK else str(value) for value in voted.values], dtype=pl.String)
        return Rows(0, frame.with_columns(label=labels[voted.value]), np.concatenate(logits) if logits else None)


def _off_scale_notes(confidences: Array, dataset: Dataset) -> list[Message]:
    first = confidences[np.isfinite(confidences)][:SAMPLE_ROWS]
    if not len(first) or not (rows := int((~on_scale(confidences, first)).sum())):
        return []
    text = f"{dataset.name}: in {count(rows, 'row')}, column $column is empty or leaves the scale of its first rows."
    return [Message("confidence_off_scale", text, column=RowText(dataset.columns["confidence"]))]


def _refuse_too_many_values(dataset: Dataset, role: str, n_values: int, limit: float) -> None:
    if n_values > limit:
        raise InputError(
            "too_many_values",
            f"{dataset.source.name}: column $column has more than {limit:,} different values. "
            f"Name a column of categories with --{'slice' if role.startswith(SLICE) else role}-column.",
            column=RowText(dataset.columns[role]),
        )


@dataclass(frozen=True)
class CodedColumn:
    """A column as its distinct values, and each row's index among them. The code -1 stands for null."""

    distinct: pl.Series
    codes: Array

    @property
    def values(self) -> list[str]:
        return self.distinct.to_list()

    def of_rows(self, numbers: Array) -> pl.Series:
        return self.distinct.gather(pl.Series(self.codes[numbers]).replace(-1, None))
