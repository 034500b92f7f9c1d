"""A quick first pass over a file, so that labels are settled and repeats known before the long work starts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from auditor.dataset.label_file import LabelFile, read_label_file
from auditor.dataset.names import MAX_CLASSES, plain
from auditor.dataset.table import Dataset, open_dataset
from auditor.dataset.values import as_weights
from auditor.errors import InputError
from auditor.inputs.coded import CodedColumn
from auditor.inputs.joined import JoinedLabels, join_labels
from auditor.inputs.keys import first_rows, logit_keys, row_keys
from auditor.inputs.sorted_scores import ScoreOrder
from auditor.records.rows import SLICE, Array, Rows
from auditor.settings import AuditedColumns, Columns, Settings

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
class SurveyedDataset:
    """A dataset, with what is read from it once and then kept."""

    dataset: Dataset
    label_files: Sequence[LabelFile] = ()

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
        return join_labels(self.label_files, self.dataset, self.survey.keys)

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
        shard = next(rows for rows in self.shards(embeddings=embeddings) if number < rows.start + len(rows))
        return shard.take(np.array([number - shard.start]))

    def sample(self) -> Rows:
        """Rows spread evenly over the file."""
        step = -(-self.dataset.rows // SAMPLE_ROWS)
        parts = [rows.take(np.arange(-rows.start % step, len(rows), step)) for rows in self.shards(embeddings=False)]
        logits = [part.logits for part in parts if part.logits is not None]
        return Rows(0, pl.concat([part.frame for part in parts]), np.concatenate(logits) if logits else None)


def open_trusted(source: object, settings: Settings) -> SurveyedDataset:
    """Reference or calibration rows."""
    return SurveyedDataset(open_dataset(source, settings.part(Columns), slices_optional=True))


def open_audited(source: object, settings: Settings, classes: Sequence[str] = ()) -> SurveyedDataset:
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
                f"{file.source.name} has weights of its own. Leave out {other}, which states another design."
            )
    return SurveyedDataset(open_dataset(source, options), files)


def with_classes(settings: Settings, classes: Sequence[str]) -> Settings:
    return settings.model_copy(update={"classes": settings.classes or tuple(classes)})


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
    empty, dates, order = 0, list[str](), ScoreOrder(dataset)
    for rows in dataset.shards(shard_rows, embeddings=False):
        span = slice(rows.start, rows.start + len(rows))
        keys[span], ids[span] = row_keys(rows), rows.frame["id"].hash().to_numpy()
        if logged is not None and rows.logits is not None:
            logged[span] = logit_keys(rows.logits)
            order.add(rows)
        if weights is not None:
            weights[span] = as_weights(rows.frame["weight"])
        empty += int((rows.frame["text"].fill_null("").str.strip_chars() == "").sum())
        dates = [name for name in names if rows.frame.schema[name] == pl.Date]
        for name, known in seen.items():
            column = rows.frame[name].cast(pl.String)
            here = {value: known.setdefault(value, len(known)) for value in column.drop_nulls().unique().to_list()}
            codes[name][span] = column.replace_strict(here, default=-1, return_dtype=pl.Int32).to_numpy()
            most = MAX_GROUPS if name.startswith(SLICE) and name not in dates else MAX_VALUES
            if len(known) > most:
                option = "slice" if name.startswith(SLICE) else name
                raise InputError(
                    f'{dataset.source.name}: column "{dataset.columns[name]}" has more than {most:,} different values. '
                    f"Name a column of categories with --{option}-column."
                )
    order.refuse_sorted()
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
