"""A copy of the audited data with corrected labels, spelt and typed as the file has them."""

import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, RowText
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL, OPEN_LABELS
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import NameIndex
from auditor.data.files.sealed import UNSEALED, replacing_sealed
from auditor.data.labels.amendments import MARK
from auditor.data.labels.cells import split_labels
from auditor.data.labels.matching import NameMatcher

ROWS_PER_GROUP = 50_000


def require_safe_output(out: Path, folder: Path, result: Result, data: Dataset) -> None:
    """Refuse a path that is not for parquet, or that would change the audit or any of its inputs."""
    target, record = out.resolve(), result.record
    inputs = [data.source, record.data, record.baseline, record.model, record.reference, record.calibration]
    for path in (folder, *(folder / source.path for source in inputs + record.labels if source and source.path)):
        if target.is_relative_to(path.resolve()) or fnmatch(str(target), str(path)):
            fault = f"Writing {out} would change {path}, which the audit depends on."
            raise InputError("output_is_input", f"{fault} Give --out another place.")
    if out.suffix.lower() != ".parquet":
        fault = f"{out}: the corrected labels are written as parquet."
        raise InputError("output_not_parquet", f"{fault} Give --out a name that ends in .parquet.")


class CorrectedCopy(ABC):
    """A relabelled copy of the data. `audited` has the audit's rows, and `changes` each new label by row number."""

    column: str  # the name of the copy's column of labels

    def __init__(self, data: Dataset, result: Result, audited: pa.Table, changes: dict[int, str | None]) -> None:
        self.data, self.result, self.audited, self.changes = data, result, audited, changes
        self.classes = [each.label for each in result.classes]
        self.has_joined_labels = any(source.sha256 not in result.record.rechecks for source in result.record.labels)

    @abstractmethod
    def relabel(self, batch: pa.RecordBatch, audited: pa.Table, start: int) -> pa.Table:
        """Return a batch of the data, which starts at this row number, with the new labels."""

    def tables(self, metadata: dict[bytes, bytes]) -> Iterator[pa.Table]:
        """Yield the corrected rows, with the weights of joined labels. Under redaction they have no other data.

        A file with a row for each annotator gives one row for all of those, which is no longer any one person's.
        """
        data, weights, start = self.data, self._joined_weights(), 0
        annotators = data.annotator_columns if data.merges_rows else []
        for batch in data.batches():
            table = self.relabel(batch, self.audited.slice(start, len(batch)), start).drop_columns(annotators)
            if not Disclosure.of(self.result.record.settings).shows_text:
                table = table.select([n for n in (data.columns.get("id"), self.column) if n in table.column_names])
            if weights is not None and "weight" not in table.column_names:
                table = table.append_column("weight", weights.slice(start, len(batch)))
            yield table.replace_schema_metadata((table.schema.metadata or {}) | metadata | UNSEALED)
            start += len(batch)

    def _joined_weights(self) -> pa.Array | None:
        """Return the weights that joined labels brought. A blank or a tie that now has a label gets its row's."""
        if not self.has_joined_labels or "weight" not in self.audited.column_names or "weight" in self.data.columns:
            return None
        rows = pl.DataFrame(self.audited.select([name for name in self.audited.column_names if "weight" in name]))
        labelled = [row for row, label in self.changes.items() if label is not None]
        drawn = pl.when(pl.int_range(pl.len()).is_in(labelled)).then(rows.get_column("design_weight", default=None))
        return rows.select(pl.coalesce("weight", drawn)).to_series().to_arrow()


class SingleLabelCopy(CorrectedCopy):
    """Keeps the file's spelling and type where it can. Otherwise the copy has a plain column of names.

    That is so for labels in lists or fields, for joined labels, and for numbers if a new class has none.
    """

    def __init__(self, data: Dataset, result: Result, audited: pa.Table, changes: dict[int, str | None]) -> None:
        super().__init__(data, result, audited, changes)
        self.column = data.columns.get("label") or ("reviewed_label" if "label" in data.names else "label")
        has_column = "label" in data.columns and data.has_plain_labels
        first = _dict_decoded(next(data.batches())[self.column]) if has_column else pa.nulls(0)
        self._type = pa.string() if pa.types.is_null(first.type) else first.type
        wanted = {label for label in changes.values() if label is not None}
        needs_names = wanted - set(self.classes) and pl.Series(pa.array([], self._type)).dtype != pl.String
        self._as_names = bool(self.has_joined_labels or needs_names or not data.has_plain_labels)
        self._spellings: dict[str | None, object] = {}
        if data.merges_rows and not self._as_names:
            self._spellings = self._spellings_of_votes()
            self._as_names = not self._spellings.keys() >= {*wanted, *audited["label"].drop_null().unique().to_pylist()}
        if self._as_names:
            self._spellings = {}
        elif not data.merges_rows:
            self._spellings = self._find_spellings(wanted & set(self.classes))

    def relabel(self, batch: pa.RecordBatch, audited: pa.Table, start: int) -> pa.Table:
        table = pa.table(batch)
        original = batch[self.column] if self.column in table.column_names else pa.nulls(len(batch))
        if self._as_names or self.data.merges_rows:  # the row's own cell is not the label that counts
            values = [self._spellings.get(label, label) for label in audited["label"].to_pylist()]
        else:
            values = _dict_decoded(original).to_pylist()
        for row, label in self.changes.items():
            if start <= row < start + len(batch):
                values[row - start] = self._spellings.get(label, label)
        column = pa.array(values, pa.string() if self._as_names else self._type)
        if self._as_names:
            table = table.replace_schema_metadata()  # it would give the column its old type
        elif pa.types.is_dictionary(original.type):
            categories = pa.concat_arrays([original.dictionary, column.drop_null()]).unique()
            indices = pc.index_in(column, categories)
            column = pa.DictionaryArray.from_arrays(indices, categories, ordered=original.type.ordered)
        if verdicts := self.data.columns.get("acceptance"):  # it would set the new labels aside
            table = table.rename_columns({verdicts: f"{verdicts}_before_review"})
        if self.column in table.column_names:
            return table.set_column(table.schema.get_field_index(self.column), self.column, column)
        return table.append_column(self.column, column)

    def _find_spellings(self, wanted: set[str]) -> dict[str | None, object]:
        """Return how the file writes each wanted class: 3, "3", "Refund" or true. The most common way wins."""
        pairs, start = Counter[tuple[str | None, object]](), 0
        for batch in self.data.batches() if "label" in self.data.columns else ():
            labels, written = self.audited["label"].slice(start, len(batch)), _dict_decoded(batch[self.column])
            matched = zip(labels.to_pylist(), written.to_pylist(), strict=True)
            pairs.update(pair for pair in matched if pair[0] is not None)
            start += len(batch)
        known = {label: value for (label, value), _ in reversed(pairs.most_common())}
        counts = {self._as_str(value): rows for (_, value), rows in pairs.items()}
        return known | {label: self._new_spelling(label, counts) for label in wanted - known.keys()}

    def _spellings_of_votes(self) -> dict[str | None, object]:
        """Return the most common way in which the annotators write each class."""
        written = Counter[object]()
        for piece in self.data.column_pieces(self.column):
            written.update(dict(piece.drop_nulls().alias("value").value_counts().rows()))
        texts = {value: self._as_str(value) for value in sorted(written, key=lambda each: (written[each], str(each)))}
        with suppress(InputError):  # each annotator may have a way of their own
            index = self._matcher.match_labels({text: written[value] for value, text in texts.items()}).labels
            return {self.classes[index[text]]: value for value, text in texts.items() if index[text] >= 0}
        return {}

    @property
    def _label_map(self) -> dict[str, str]:
        return self.result.record.settings.get("label_map") or {}

    @property
    def _matcher(self) -> NameMatcher:
        return NameMatcher(self.classes, self._label_map, self.data.name, self.data.label_names, bool(self.data.scores))

    def _new_spelling(self, label: str, counts: dict[str, int]) -> object:
        """Return a value that an audit reads as this class, which no row has, while it reads the others as before."""
        data, label_map, matcher = self.data, self._label_map, self._matcher
        before, index = matcher.match_labels(counts).labels, self.classes.index(label)
        numbers = range(len(data.label_names)) if data.label_names else [index]
        for candidate in (*(key for key in label_map if label_map[key] == label), label, *numbers):
            with suppress(pa.ArrowException, InputError):
                value = pa.scalar(candidate).cast(self._type).as_py()
                text = self._as_str(value)
                if matcher.match_labels({text: 1} | counts).labels == before | {text: index}:
                    return value
        raise InputError(
            "class_without_spelling",
            f"{data.name} has no row of the class $label, and its {self._type} labels do not show how to write it. "
            "Run the audit with --label-map VALUE=$name, or clear the sheet's cells that choose this class.",
            label=RowText(label),
            name=RowText.verbatim(label),
        )

    def _as_str(self, value: object) -> str:
        return str(pa.scalar(value, self._type).cast(pa.string()).as_py())


class MultiLabelCopy(CorrectedCopy):
    """Has one column in place of those that held the labels.

    It holds lists of names or, where some labels are open, a record with true, false or null for each label.
    """

    def __init__(self, data: Dataset, result: Result, audited: pa.Table, changes: dict[int, str | None]) -> None:
        super().__init__(data, result, audited, changes)
        known, self._lists = NameIndex(self.classes), dict[int, list[str] | None].fromkeys(changes)
        names = set(pc.list_flatten(audited["label"]).unique().to_pylist())
        for row, text in changes.items():
            if text is not None:
                labels = [name for name in split_labels(text, known) if name in self.classes or name != NO_LABEL]
                self._lists[row] = labels
                names.update(labels)
        self._keys = [*self.classes, *sorted(names - set(self.classes))]
        roles = [role for role in ("label", "acceptance") if role in data.columns]
        self._replaced = [name for role in roles for name in data.header.split(data.columns[role])]
        self.column = self._replaced[0] if len(self._replaced) == 1 and self._replaced[0] in data.names else "labels"

    def relabel(self, batch: pa.RecordBatch, audited: pa.Table, start: int) -> pa.Table:
        lists = [self._lists.get(row, labels) for row, labels in enumerate(audited["label"].to_pylist(), start)]
        column = pa.array(lists, pa.list_(pa.string()))
        if OPEN_LABELS in audited.column_names:
            records = map(self._label_record, lists, audited[OPEN_LABELS].to_pylist())
            column = pa.array(list(records), pa.struct([(name, pa.bool_()) for name in self._keys]))
        kept = {name: batch[name] for name in batch.schema.names if name not in (*self._replaced, self.column)}
        return pa.table(kept | {self.column: column})

    def _label_record(self, labels: list[str] | None, unanswered: list[str]) -> dict[str, bool | None] | None:
        if labels is None:
            return None
        return dict.fromkeys(self._keys, False) | dict.fromkeys(unanswered) | dict.fromkeys(labels, True)


def with_open_labels(audited: pa.Table, unanswered: dict[int, list[str]]) -> pa.Table:
    """Return the audit's rows with the labels that are still open in the rechecked ones."""
    if OPEN_LABELS not in audited.column_names:
        if not any(unanswered.values()):
            return audited
        audited = audited.append_column(OPEN_LABELS, pa.repeat(pa.scalar([], pa.list_(pa.string())), len(audited)))
    lists = [unanswered.get(row, names) for row, names in enumerate(audited[OPEN_LABELS].to_pylist())]
    return audited.drop_columns(OPEN_LABELS).append_column(OPEN_LABELS, pa.array(lists, pa.list_(pa.string())))


def _dict_decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def write_tables(out: Path, tables: Iterator[pa.Table], keep_as: Path | None) -> None:
    """Write the corrected file. The one that it replaces is first copied to `keep_as`, if that is given."""
    held = [next(tables)]
    mark = {MARK: held[0].schema.metadata[MARK]}
    try:
        with (
            replacing_sealed(out, mark, "an earlier review of this audit") as draft,
            pq.ParquetWriter(draft, held[0].schema) as writer,
        ):
            if keep_as and not keep_as.exists():
                shutil.copyfile(out, keep_as)
            for table in tables:
                if sum(map(len, held)) >= ROWS_PER_GROUP:
                    writer.write_table(pa.concat_tables(held))
                    held = []
                held.append(table)
            writer.write_table(pa.concat_tables(held))
    except OSError as error:
        fault = f"{out} cannot be written: {error.strerror or error}."
        raise InputError("cannot_write", f"{fault} Give --out another place.") from None
