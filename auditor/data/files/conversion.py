"""From a batch as its file has it to rows, with each role's column read in the way that its first values call for."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain

import polars as pl
import pyarrow as pa

from auditor.core.records.rows import SLICE, Array, Rows
from auditor.core.settings import Columns
from auditor.data.columns.answers import as_answers, as_confidences, confidence_scales
from auditor.data.columns.named_scores import with_records
from auditor.data.columns.scores import ScoreReader
from auditor.data.columns.vectors import as_matrix
from auditor.data.files import values
from auditor.data.files.dates import Forms, as_dates, holds_dates, settled_forms
from auditor.data.files.names import NameIndex
from auditor.data.files.nested import FieldPath, Header
from auditor.data.labels.cells import (
    ANNOTATION_ID,
    STATUS_OF_EACH,
    accepted_labels,
    as_labels,
    lists_annotators,
    with_skipped,
)
from auditor.data.labels.list_cells import LabelListReader, parse_cell, with_empty_answers

SETTLED = ("label", "logits", "embedding", "confidence")
WholeColumns = Callable[[list[FieldPath]], Iterator[list[pl.Series]]]


class Converter:
    def __init__(self, header: Header, columns: dict[str, str], options: Columns, whole: WholeColumns) -> None:
        self.paths = {role: [header.path(each) for each in header.split(name)] for role, name in columns.items()}
        self.scores: ScoreReader | None = None
        self.forms = [""]  # files that are compared with each other must share one
        self._annotators, self._width, self._dates = False, 0, dict[str, Forms]()
        first = {role: header.samples(header.split(name)) for role, name in columns.items() if role in SETTLED}
        self._has_annotation_ids = options.multi_label and ANNOTATION_ID in header.columns
        labels: list[str] = []
        self.lists: dict[str, LabelListReader] = {}  # by role, for several labels a row or a mark for each
        for role in (role for role in columns if role == "label" or (options.multi_label and role == "prediction")):
            path = self.paths[role][0]
            by_response = role == "label" and columns.get("acceptance") == columns[role] + STATUS_OF_EACH
            samples = header.samples(header.split(columns[role]))
            reader = LabelListReader(path._replace(listed=path.listed or by_response), samples, options)
            self.lists |= {role: reader} if options.multi_label or reader.has_marks else {}
        if self.lists or options.multi_label:
            cells = self.lists["label"].read(first["label"]).drop_nulls().unique() if "label" in first else ()
            labels = [name for cell in cells for name in parse_cell(cell, NameIndex(())).applying] + header.columns
        elif "label" in first:
            by_response = columns.get("acceptance") == columns["label"] + STATUS_OF_EACH
            self._annotators = by_response or lists_annotators(self.paths["label"][0], first["label"][0])
            labels = as_labels(first["label"][0], self._annotators).drop_nulls().unique().to_list()
        if "logits" in first:
            self.scores = ScoreReader(first["logits"], whole(self.paths["logits"]), options, labels)
            self.forms = self.scores.scale.forms
        if "embedding" in first:
            self._width = _embeddings(first["embedding"][0], None).shape[1]
        if "confidence" in first:
            self.forms = confidence_scales(as_confidences(first["confidence"][0]))
        for role in (role for role in columns if role.startswith(SLICE)):
            pieces = (piece for (piece,) in whole(self.paths[role]) if values.as_name(piece).count())
            if (filled := next(pieces, None)) is not None and holds_dates(filled):
                self._dates[role] = settled_forms(filled, chain([filled], pieces))

    def columns_of(self, roles: Collection[str]) -> list[str]:
        columns = [path.column for role in roles for path in self.paths[role]]
        if self._has_annotation_ids and "label" in roles:
            columns.append(ANNOTATION_ID)
        return list(dict.fromkeys(columns))

    def convert(self, batch: pa.RecordBatch, roles: Collection[str], start: int, numbers: Array) -> Rows:
        """Return the batch's rows. Their `numbers` in the file stand in for missing ids."""
        nothing = pl.Series(dtype=pl.String).clear(batch.num_rows)
        frame = {"id": nothing, "text": nothing, "label": nothing}
        logits = embeddings = None
        for role in roles:
            column, *others = (path.read(batch) for path in self.paths[role])
            if role == "logits":
                assert self.scores is not None
                logits = self.scores.read([column, *others])
                if (fell_back := self.scores.fallback_answers([column, *others])) is not None:
                    frame["answer"] = fell_back
            elif role == "embedding":
                embeddings = _embeddings(column, self._width)
            elif role == "label":
                frame[role] = self._labels(column, others, batch)
            elif role == "text" and others:
                frame[role] = values.as_joined_prose([column, *others])
            elif role in self.lists:
                frame[role] = self.lists[role].read([self._without_aliases(column), *others])
            elif role != "acceptance":
                frame[role] = self._values(role, column)
        if frame["id"].null_count():
            numbered = pl.Series(numbers).cast(pl.String)
            frame["id"] = frame["id"].fill_null("row-" + numbered if "id" in roles else numbered)
        return Rows(start, pl.DataFrame(frame), logits, embeddings)

    def _labels(self, column: pl.Series, others: list[pl.Series], batch: pa.RecordBatch) -> pl.Series:
        def read(first: pl.Series) -> pl.Series:
            return self.lists["label"].read([first, *others]) if self.lists else as_labels(first, self._annotators)

        if "acceptance" in self.paths:
            return accepted_labels(column, self.paths["acceptance"][0].read(batch), read)
        labels, path = read(column), self.paths["label"][0]
        if self._has_annotation_ids and not others and not path.listed and ANNOTATION_ID in batch.schema.names:
            return with_empty_answers(labels, FieldPath(ANNOTATION_ID).read(batch))
        return with_skipped(labels, batch.column(path.column)) if path.listed else labels

    def _without_aliases(self, column: pl.Series) -> pl.Series:
        """Return records of decisions without the keys that repeat another's, as the scores' keys do."""
        aliases = self.scores.aliases if self.scores else []
        if not aliases or (records := with_records(column)).dtype != pl.Struct:
            return column
        kept = records.struct.unnest().drop(aliases, strict=False).to_struct(column.name)
        return pl.select(pl.when(records.is_not_null()).then(kept)).to_series()

    def _values(self, role: str, column: pl.Series) -> pl.Series:
        if role in self._dates:
            return as_dates(column, self._dates[role])
        match role:
            case "text" | "text_pair":
                return values.as_prose(column)
            case "prediction" | "answer":
                return as_answers(column, as_written=role == "answer")
            case "confidence":
                return pl.Series(as_confidences(column))
        return values.as_name(column)


def _embeddings(column: pl.Series, width: int | None) -> Array:
    """Spark's vectors may be spelt as records."""
    is_spelt = column.dtype == pl.String and column.str.contains(r"^\s*\{").any()
    return as_matrix(with_records(column) if is_spelt else column, width)
