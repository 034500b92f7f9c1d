"""Converts a file's batches to `Rows`, reading each role's column in the way that its first values call for."""

from collections.abc import Collection
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.core.records.rows import SLICE, Array, Rows
from auditor.core.settings import Columns
from auditor.data.columns.answers import as_answers, as_confidences, confidence_scales
from auditor.data.columns.named_scores import parse_records
from auditor.data.columns.scores import ScoreReader
from auditor.data.columns.vectors import as_matrix
from auditor.data.files import values
from auditor.data.files.names import NameIndex
from auditor.data.files.nested import FieldPath, Header, holds_skipped, parse_nested
from auditor.data.labels.cells import ANNOTATION_ID, STATUS_OF_EACH, accepted_cells, split_value
from auditor.data.labels.readers import LabelReader, MultiLabelReader, SingleLabelReader, plain_labels
from auditor.data.labels.records import EMPTY_LIST, SKIPPED


class Converter:
    """Reads batches as `Rows`. `columns` has the name of each role's column."""

    def __init__(self, header: Header, columns: dict[str, str], options: Columns) -> None:
        def first(role: str) -> list[pl.Series]:
            return header.first_values(header.split(columns[role]))

        def label_path(role: str) -> FieldPath:
            by_response = role == "label" and columns.get("acceptance") == columns[role] + STATUS_OF_EACH
            return self.paths[role][0]._replace(is_in_list=True) if by_response else self.paths[role][0]

        self.paths = {role: [header.path(each) for each in header.split(name)] for role, name in columns.items()}
        self.scores: ScoreReader | None = None
        self.forms = [""]  # files that are compared with each other must share one
        self.label_readers: dict[str, LabelReader] = {}  # by role
        self._has_annotation_ids = self._has_plain_labels = False
        self._width, self._dates = 0, dict[str, values.DateFormats]()
        labels: list[str] = []  # some of the file's, which help to name the scores
        if options.multi_label:
            roles = [role for role in columns if role in ("label", "prediction")]
            self.label_readers = {role: MultiLabelReader(label_path(role), first(role), options) for role in roles}
            self._has_annotation_ids = ANNOTATION_ID in header.columns
            sets = self.label_readers["label"].first_values() if "label" in columns else []
            labels = [name for each in sets for name in split_value(each, NameIndex(())).present] + header.columns
        elif "label" in columns:
            self.label_readers["label"] = reader = SingleLabelReader(label_path("label"), first("label"), options)
            self._has_plain_labels = reader.is_plain and "acceptance" not in columns
            labels = [each.present[0] for each in reader.first_values() if len(each.present) == 1]
            if reader.has_ticks:
                labels += header.columns
        if "logits" in columns:
            self.scores = ScoreReader(first("logits"), header.pieces(header.split(columns["logits"])), options, labels)
            self.forms = self.scores.scale.forms
        if "embedding" in columns:
            self._width = _embedding_matrix(first("embedding")[0], None).shape[1]
        if "confidence" in columns:
            self.forms = confidence_scales(as_confidences(first("confidence")[0]))
        for role in (role for role in columns if role.startswith(SLICE)):
            pieces = (piece for (piece,) in header.pieces(header.split(columns[role])) if values.as_name(piece).count())
            if (filled := next(pieces, None)) is not None and values.holds_dates(filled):
                self._dates[role] = values.infer_date_formats(filled, chain([filled], pieces))

    def columns_of(self, roles: Collection[str]) -> list[str]:
        """Return the file's columns that must be read for these roles."""
        columns = [path.column for role in roles for path in self.paths[role]]
        if self._has_annotation_ids and "label" in roles:
            columns.append(ANNOTATION_ID)
        return columns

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
                embeddings = _embedding_matrix(column, self._width)
            elif role == "label":
                frame[role] = self._read_labels(column, others, batch)
            elif role == "text" and others:
                joined = pl.concat_str(map(values.as_prose, [column, *others]), separator=" ", ignore_nulls=True)
                frame[role] = pl.select(joined).to_series()
            elif role in self.label_readers:
                frame[role] = self.label_readers[role].read([self._without_aliases(column), *others]).column()
            elif role != "acceptance":
                frame[role] = self._read_plain_role(role, column)
        if frame["id"].null_count():
            numbered = pl.Series(numbers).cast(pl.String)
            frame["id"] = frame["id"].fill_null("row-" + numbered if "id" in roles else numbered)
        return Rows(start, pl.DataFrame(frame), logits, embeddings)

    def _read_labels(self, column: pl.Series, others: list[pl.Series], batch: pa.RecordBatch) -> pl.Series:
        """Return the label cells, with what a labelling tool's other columns and fields say about them."""
        reader, path = self.label_readers["label"], self.paths["label"][0]
        if self._has_plain_labels:
            return plain_labels(column)
        if "acceptance" in self.paths:
            verdicts = self.paths["acceptance"][0].read(batch)
            return accepted_cells(column, verdicts, lambda first: reader.read([first, *others])).column()
        cells = reader.read([column, *others])
        empty = np.flatnonzero(cells.is_empty)
        if path.is_in_list:  # the label is a field of annotations, which may have been skipped
            annotations = map(parse_nested, batch.column(path.column).take(empty).to_pylist())
            cells = cells.filled(empty[list(map(holds_skipped, annotations))], SKIPPED)
        elif self._has_annotation_ids and not others:
            is_annotated = values.as_name(FieldPath(ANNOTATION_ID).read(batch)).is_not_null().to_numpy()
            cells = cells.filled(empty[is_annotated[empty]], EMPTY_LIST)
        return cells.column()

    def _without_aliases(self, column: pl.Series) -> pl.Series:
        """Return records of decisions without the keys that repeat another's, as the scores' keys do."""
        aliases = self.scores.aliases if self.scores else []
        if not aliases or (records := parse_records(column)).dtype != pl.Struct:
            return column
        kept = records.struct.unnest().drop(aliases, strict=False).to_struct(column.name)
        return pl.select(pl.when(records.is_not_null()).then(kept)).to_series()

    def _read_plain_role(self, role: str, column: pl.Series) -> pl.Series:
        if role in self._dates:
            return values.as_dates(column, self._dates[role])
        match role:
            case "text" | "text_pair":
                return values.as_prose(column)
            case "prediction" | "answer":
                return as_answers(column, as_written=role == "answer")
            case "confidence":
                return pl.Series(as_confidences(column))
        return values.as_name(column)


def _embedding_matrix(column: pl.Series, width: int | None) -> Array:
    """Return the column as a matrix. Spark's vectors may be printed records."""
    is_printed = column.dtype == pl.String and column.str.contains(r"^\s*\{").any()
    return as_matrix(parse_records(column) if is_printed else column, width)
