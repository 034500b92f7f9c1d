"""A data file, folder or table, opened: its columns are known, and its rows come in shards."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from os import PathLike, fspath

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.core.errors import AmbiguousInput, InputError
from auditor.core.messages import listing
from auditor.core.records.base import Source
from auditor.core.records.rows import Array, Rows
from auditor.core.settings import Columns
from auditor.core.store import sha256_of
from auditor.data.columns.roles import choose_columns
from auditor.data.files.class_labels import class_label_names
from auditor.data.files.conversion import Converter
from auditor.data.files.formats import InMemory, merge_schemas, to_array
from auditor.data.files.locations import DataFiles, find_files
from auditor.data.files.nested import FieldPath, Header
from auditor.data.files.parts import Part, PlacedBatch, gathered, open_parts
from auditor.data.files.splits import SplitRequest, choose_split
from auditor.data.files.values import BadValue, UnclearValue, as_name
from auditor.data.labels.annotators import INPUT_HASH, MergedRows, annotator_columns, merge_rows, row_marks

Chooser = Callable[[Header], dict[str, str]]
"""From a file's columns to each role's."""


def open_dataset(
    source: object,
    columns: Columns,
    split: SplitRequest | None = None,
    *,
    slices_optional: bool = False,
    label_optional: bool = False,
) -> "Dataset":
    """Open a path, glob, folder, s3:// URL or table, and refuse what can be refused without reading it all."""
    dataset = open_table(
        source, columns, lambda header: choose_columns(header, columns, slices_optional, label_optional), split
    )
    if "text" not in dataset.columns:
        dataset.notes.append("No text column was found, so rows are shown without texts. --text-column names one.")
    if "label" not in dataset.columns and not getattr(columns, "labels", None):
        dataset.notes.append("There is no label column, so every row is unlabelled.")
    return dataset


def open_table(source: object, columns: Columns, choose: Chooser, split: SplitRequest | None = None) -> "Dataset":
    """Return the dataset. Without `split`, it has the rows of all splits."""
    if not isinstance(source, str | PathLike):
        return Dataset("the table", [Part("the table", InMemory(source))], None, choose, columns, split)
    name = re.sub(r"^(s3a?):/(?!/)", r"\1://", fspath(source))  # Path folds the two slashes
    found = find_files(name)
    if found.is_dataset_dict and split is None:
        folders = dict.fromkeys(file.name.rpartition("/")[0] for file in found.files)
        raise InputError(f"{name} holds the splits {listing(folders)}. Give one of those folders.")
    return Dataset(name, open_parts(found.files, columns), found, choose, columns, split)


class Dataset:
    def __init__(
        self,
        name: str,
        parts: list[Part],
        found: DataFiles | None,
        choose: Chooser,
        options: Columns,
        split: SplitRequest | None,
    ) -> None:
        self.name, self._found, self._files = name, found, [part.file for part in parts if part.file]
        self.stem = re.sub(r"[^\w.-]+", "-", found.stem if found else "table")[:60].strip(".-") or "data"
        for part in parts:
            if twice := [column for column, count in Counter(part.schema.names).items() if count > 1]:
                raise InputError(f'{part.name} has two columns named "{twice[0]}". Rename one.')
        self.splits: list[str] = []  # those that were read, if others were left out
        if split and any(part.has_rows for part in parts):
            parts, self.splits = choose_split(name, parts, split, is_dataset_dict=bool(found and found.is_dataset_dict))
        self._parts = [part for part in parts if part.has_rows]
        kept = [part.kept for part in parts if part.kept is not None]
        self._stored_numbers = np.flatnonzero(np.concatenate(kept)) if kept else None
        if not self._parts:
            raise InputError(f"{name} has no rows. Check the export that wrote it.")
        self._schema = merge_schemas(part.schema for part in self._parts)
        self.header = header = Header(name, self._schema, self._first_rows)
        with self._naming(lambda: next(gathered(self._parts, self._schema.names[:1]))):
            self.columns = choose(header)
            self._require_everywhere(
                [header.path(each).column for name in self.columns.values() for each in header.split(name)]
            )
            self._converter = Converter(header, self.columns, options, self._whole_columns)
        self.scores, self.forms, self.multi_label = self._converter.scores, self._converter.forms, options.multi_label
        self.label_names = class_label_names(self._parts, self._schema, self.columns.get("label"))
        self.notes = list(dict.fromkeys(note for part in self._parts for note in part.reader.notes))
        if self.splits:
            self.notes.append(f"Of {name}, only the rows of the split {listing(self.splits)} were read.")
        read = [part.file.relative for part in (self._parts if self.splits else parts) if part.file]
        if len(read) > 1:
            self.notes.append(
                f"The rows of {len(read):,} files were read, in the order of their names: {listing(read, 3)}."
            )
        self.notes += self.scores.notes if self.scores else []
        next(self._converted(self.columns.keys() - {"embedding"}))
        self._merged = self._merge_annotators(header)
        if self._merged:
            self.notes.append(
                f"{name} has a row for each answer of an annotator. Its {len(self._merged.kept):,} rows were merged "
                f"into {self.rows:,}."
            )

    @cached_property
    def rows(self) -> int:
        return int(self._merged.kept.sum()) if self._merged else sum(part.rows for part in self._parts)

    @property
    def path(self) -> str:
        """Absolute, or a URL; empty for a table in memory."""
        return self._found.path if self._found else ""

    @property
    def names(self) -> list[str]:
        """Of all its columns."""
        return list(self._schema.names)

    @property
    def common_names(self) -> list[str]:
        """Of the columns that every file has."""
        return [name for name in self.names if all(name in part.schema.names for part in self._parts)]

    @cached_property
    def has_plain_labels(self) -> bool:
        """Whether a column holds each row's label as one value, which can be written back in the same way."""
        name = self.columns.get("label")
        if name not in self._schema.names or "acceptance" in self.columns or self._merged:
            return name is None
        first = FieldPath(str(name)).read(self._first_rows([str(name)]))
        return not first.dtype.is_nested() and not first.cast(pl.String).str.contains(r"^\s*[\[{]").any()

    @cached_property
    def source(self) -> Source:
        name = f"{self.name} (split {', '.join(self.splits)})" if self.splits else self.name
        if self._found is None:
            return Source(name=name, sha256=self.content_hash())
        hashes = {file.relative: file.sha256() for file in self._files}
        digest = next(iter(hashes.values())) if self._found.single else sha256_of(hashes)
        return Source(
            name=name, path=self._found.path, sha256=sha256_of(digest, self.splits) if self.splits else digest
        )

    @property
    def metadata(self) -> list[dict[bytes, bytes]]:
        """What each file's schema says of it."""
        return [part.reader.schema.metadata or {} for part in self._parts]

    def shards(self, size: int, *, embeddings: bool = True) -> Iterator[Rows]:
        """Rows [0, size), [size, 2 size) and so on, wherever files and row groups end."""
        held: list[Rows] = []
        room = size
        for piece in self._pieces(self.columns.keys() - (set() if embeddings else {"embedding"})):
            while len(piece) >= room:
                yield _join([*held, _cut(piece, 0, room)])
                piece, held, room = _cut(piece, room, len(piece)), [], size
            if len(piece):
                held.append(piece)
                room -= len(piece)
        if held:
            yield _join(held)

    def ids(self) -> Iterator[pl.Series]:
        """Without reading any other column."""
        if "id" not in self.columns:
            count = len(self._merged.kept) if self._merged else self.rows
            yield pl.Series(self.of_kept_rows(self._numbers(0, count))).cast(pl.String)
            return
        yield from (piece.frame["id"] for piece in self._pieces({"id"}))

    def texts(self) -> Iterator[Rows]:
        """Without reading any other column."""
        return self._pieces({"text", "text_pair"})

    def asked_labels(self, role: str) -> list[str] | None:
        """Returns the labels that have a column of their own, if that is how the file gives several a row."""
        return self._converter.lists[role].asked if role in self._converter.lists else None

    def pieces_of(self, name: str) -> Iterator[pl.Series]:
        """Yields any column or field, as the file has it."""
        return (piece for (piece,) in self._whole_columns([self.header.path(name)]))

    def of_kept_rows(self, values: Array) -> Array:
        """Takes a value for each row of the file, and leaves out those of the rows that were merged into others."""
        return values[self._merged.kept] if self._merged else values

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every column as the file has it, under one schema, for the rows of the shards and in their order."""
        start = 0
        for batch in self._whole_batches():
            yield batch.filter(self._merged.kept[start : start + len(batch)]) if self._merged else batch
            start += len(batch)

    def _whole_batches(self) -> Iterator[pa.RecordBatch]:
        schema = self._schema.with_metadata(self._parts[0].reader.schema.metadata or {})
        for part in self._parts:
            for batch in part.read(schema.names):
                yield pa.record_batch([_conform(batch, field) for field in schema], schema=schema)

    def _pieces(self, wanted: Collection[str]) -> Iterator[Rows]:
        start = 0
        for piece, _ in self._converted(wanted):
            rows = self._merged.apply(piece, start) if self._merged else piece
            if len(rows):
                yield rows
            start += len(rows)

    def _converted(self, wanted: Collection[str], more: Collection[str] = ()) -> Iterator[tuple[Rows, pa.RecordBatch]]:
        """The rows as the file has them, each piece with its batch, which holds the columns in `more` too."""
        roles, start = [role for role in self.columns if role in wanted], 0
        for run in gathered(self._parts, list(dict.fromkeys([*self._converter.columns_of(roles), *more]))):
            with self._naming(run.copy):
                batch = _joined(run)
                piece = self._converter.convert(batch, roles, start, self._numbers(start, batch.num_rows))
            yield piece, batch
            start += len(piece)

    def _numbers(self, start: int, count: int) -> Array:
        """Return the numbers that these rows have in the file, where the rows of other splits count too."""
        numbers = np.arange(start, start + count)
        return numbers if self._stored_numbers is None else self._stored_numbers[numbers]

    def _merge_annotators(self, header: Header) -> MergedRows | None:
        has_ids, roles = (
            "id" in self.columns,
            {"id", "text", "text_pair"} if "text" in self.columns else {"id", "logits"},
        )
        everywhere = self.common_names
        names = annotator_columns(everywhere, has_ids=has_ids)
        names = [name for name in names if not header.has_records(name) and name != self.columns.get("id")]
        if not names or "label" not in self.columns or not (has_ids or "text" in self.columns):
            return None
        names += [INPUT_HASH] * (INPUT_HASH in everywhere)
        marks = pl.concat(
            row_marks(rows, pl.DataFrame([as_name(FieldPath(name).read(batch)) for name in names]), has_ids=has_ids)
            for rows, batch in self._converted(roles, names)
        )
        return merge_rows(
            marks, lambda: (rows for rows, _ in self._converted({"label", "acceptance"})), has_ids=has_ids
        )

    def _first_rows(self, names: list[str]) -> pa.RecordBatch:
        batch = _joined(next(gathered(self._parts, names)))
        columns = [batch[name] if name in batch.schema.names else pa.nulls(batch.num_rows) for name in names]
        return pa.record_batch(columns, names=names)

    def _whole_columns(self, paths: list[FieldPath]) -> Iterator[list[pl.Series]]:
        for run in gathered(self._parts, list(dict.fromkeys(path.column for path in paths))):
            yield [path.read(_joined(run)) for path in paths]

    def _require_everywhere(self, columns: list[str]) -> None:
        for part in self._parts:
            if missing := set(columns) - set(part.schema.names):
                raise InputError(
                    f"{part.name} lacks the column {listing(sorted(missing))}, which other files of {self.name} have. "
                    "Add it, or choose the files with a glob."
                )

    @contextmanager
    def _naming(self, batches: Callable[[], list[PlacedBatch]]) -> Iterator[None]:
        """Say in which file and row a bad value of these batches lies."""
        try:
            yield
        except UnclearValue as unclear:
            raise AmbiguousInput(f'{self.name}: column "{unclear.column}" {unclear.fact}.', unclear.readings) from None
        except BadValue as bad:
            row = bad.row or 0
            for placed in batches():
                if row < placed.batch.num_rows:
                    break
                row -= placed.batch.num_rows
            else:
                row += placed.batch.num_rows
            where = (
                "" if bad.row is None else f" in row {placed.part.stored_number(placed.start + row)} (counted from 0)"
            )
            raise InputError(f'{placed.part.name}: column "{bad.column}"{where} {bad.fact}. {bad.remedy}') from None

    def content_hash(self) -> str:
        """The hash of the table as one plain parquet file, which does not depend on how its memory is cut up."""
        table = pa.Table.from_batches(self._whole_batches()).combine_chunks()
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="none", use_dictionary=False, store_schema=False)
        return sha256_of(hashlib.sha256(sink.getvalue()).hexdigest(), self.label_names)


def _joined(run: list[PlacedBatch]) -> pa.RecordBatch:
    return pa.concat_batches([each.batch for each in run]) if run[1:] else run[0].batch


def _conform(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    if field.name not in batch.schema.names:
        return pa.nulls(batch.num_rows, field.type)
    column = batch.column(field.name)
    try:
        return column.cast(field.type)
    except pa.ArrowException:
        return to_array(column.to_pylist(), field.type)


def _cut(rows: Rows, low: int, high: int) -> Rows:
    arrays = (None if array is None else array[low:high] for array in (rows.logits, rows.embeddings))
    return Rows(rows.start + low, rows.frame[low:high], *arrays)


def _join(pieces: list[Rows]) -> Rows:
    columns = zip(*((piece.logits, piece.embeddings) for piece in pieces), strict=True)
    arrays = (None if column[0] is None else np.concatenate(column) for column in columns)
    return Rows(pieces[0].start, pl.concat([piece.frame for piece in pieces], rechunk=True), *arrays)
