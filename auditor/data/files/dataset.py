"""Opens a data file, folder or table as a `Dataset`, whose columns have roles and whose rows come in shards."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike, fspath

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.core.files import sha256_of
from auditor.core.messages import AmbiguousInput, InputError, Message, RowText, listing, quoted
from auditor.core.records.base import Source
from auditor.core.records.rows import Array, Rows
from auditor.core.settings import Columns
from auditor.data.columns.roles import choose_columns
from auditor.data.files.conversion import Converter
from auditor.data.files.formats import InMemory, column_as_field, merge_schemas
from auditor.data.files.locations import DataFiles, find_files
from auditor.data.files.nested import FieldPath, Header
from auditor.data.files.parts import Part, class_label_names, locate_row, open_parts, read_parts
from auditor.data.files.splits import SplitRequest, choose_split
from auditor.data.files.values import BadValue, as_name
from auditor.data.labels.annotator_names import read_names, with_names
from auditor.data.labels.annotators import INPUT_HASH, MergedRows, annotator_columns, merge_rows, row_hashes
from auditor.data.labels.records import LabelRecords

Chooser = Callable[[Header], dict[str, str]]
"""Takes a file's header, and returns the column of each role."""


def open_dataset(
    source: object,
    columns: Columns,
    split: SplitRequest | None = None,
    *,
    slices_optional: bool = False,
    label_optional: bool = False,
) -> "Dataset":
    """Open a path, glob, folder, s3:// URL or table, and refuse what can be refused without reading it all."""
    choose = partial(choose_columns, options=columns, slices_optional=slices_optional, label_optional=label_optional)
    dataset = open_table(source, columns, choose, split)
    if "text" not in dataset.columns:
        note = "No text column was found, so rows are shown without texts. --text-column names one."
        dataset.notes.append(Message("no_text_column", note))
    if "label" not in dataset.columns and not getattr(columns, "labels", None):
        dataset.notes.append(Message("no_label_column", "There is no label column, so every row is unlabelled."))
    return dataset


def open_table(source: object, columns: Columns, choose: Chooser, split: SplitRequest | None = None) -> "Dataset":
    """Open the source with the columns that `choose` picks. Without `split`, it has the rows of all splits."""
    if not isinstance(source, str | PathLike):
        location = DataFiles("the table", path="", stem="table", files=[])
        return Dataset(location, [Part(location.name, InMemory(source))], choose, columns, split)
    name = re.sub(r"^(s3a?):/(?!/)", r"\1://", fspath(source))  # Path folds the two slashes
    location = find_files(name)
    if location.is_dataset_dict and split is None:
        folders = listing(dict.fromkeys(file.name.rpartition("/")[0] for file in location.files))
        template = "$file holds the splits $folders. Give one of those folders."
        raise InputError("folder_of_splits", template, file=name, folders=folders)
    return Dataset(location, open_parts(location.files, columns), choose, columns, split)


class Dataset:
    """The rows of one or more parts, as one table. Each method that returns rows reads the files again."""

    def __init__(
        self, location: DataFiles, parts: list[Part], choose: Chooser, options: Columns, split: SplitRequest | None
    ) -> None:
        self.name, self.path, self._is_one_file = location.name, location.path, location.is_one_file
        self._files = [part.file for part in parts if part.file]
        self.stem = re.sub(r"[^\w.-]+", "-", location.stem)[:60].strip(".-") or "data"
        for part in parts:
            if repeated := [column for column, count in Counter(part.schema.names).items() if count > 1]:
                template = "$file has two columns named $column. Rename one."
                raise InputError("repeated_column", template, file=part.name, column=quoted(repeated[0]))
        self.splits: list[str] = []  # those that were read, if others were left out
        if split and any(part.has_row(0) for part in parts):
            parts, self.splits = choose_split(self.name, parts, split, location.is_dataset_dict)
            self._shown_splits = split.shown(self.splits)
        self._parts = [part for part in parts if part.has_row(0)]
        if not self._parts:
            raise InputError("no_rows", "$file has no rows. Check the export that wrote it.", file=self.name)
        masks = [part.kept for part in parts if part.kept is not None]
        self._stored_numbers = np.flatnonzero(np.concatenate(masks)) if masks else None
        self._schema = merge_schemas(part.schema for part in self._parts)
        self.names = list[str](self._schema.names)  # of all columns

        self.header = Header(self.name, self._schema, partial(read_parts, self._parts))
        with self._locating_errors(start=0):
            self.columns = choose(self.header)
            self._require_columns_in_every_file()
            self._converter = Converter(self.header, self.columns, options)
        self.scores, self.forms, self.multi_label = self._converter.scores, self._converter.forms, options.multi_label
        label = self.columns.get("label")
        self.label_names = class_label_names(self._parts, self._schema.field(label)) if label in self.names else None
        next(self._converted(self.columns.keys() - {"embedding"}))  # refuses bad values in the first rows
        self._merged = self._merge_annotators()
        self.notes = list[Message](self._reading_notes())

    def _reading_notes(self) -> Iterator[Message]:
        yield from {str(note): note for part in self._parts for note in part.reader.notes}.values()
        files = self._files
        if self.splits:
            template = "Of $file, only the rows of the split $splits were read."
            yield Message("split_read", template, file=self.name, splits=RowText(*self._shown_splits))
            files = [part.file for part in self._parts if part.file]
        if len(files) > 1:
            template = f"The rows of {len(files):,} files were read, in the order of their names: $files."
            yield Message("files_read", template, files=listing((file.relative for file in files), 3))
        if self.scores:
            yield from self.scores.notes
        if self._merged:
            merged = f"Its {len(self._merged.kept):,} rows were merged into {self.rows:,}."
            template = f"$file has a row for each answer of an annotator. {merged}"
            yield Message("annotators_merged", template, file=self.name)

    @cached_property
    def rows(self) -> int:
        return int(self._merged.kept.sum()) if self._merged else sum(part.rows for part in self._parts)

    @cached_property
    def rows_by_file(self) -> dict[str, int]:
        """The number of rows that each file gives, in their order."""
        parts = np.repeat(np.arange(len(self._parts), dtype=np.uint32), [part.rows for part in self._parts])
        sizes = np.bincount(self.without_merged_rows(parts), minlength=len(self._parts))
        return {part.name: int(size) for part, size in zip(self._parts, sizes, strict=True)}

    def file_of_row(self, row: int) -> str:
        ends = np.cumsum(list(self.rows_by_file.values()))
        return list(self.rows_by_file)[int(np.searchsorted(ends, row, "right"))]

    @property
    def common_names(self) -> list[str]:
        """The names of the columns that every file has."""
        return [name for name in self.names if all(name in part.schema.names for part in self._parts)]

    @property
    def annotator_columns(self) -> list[str]:
        """The columns that may say who labelled each row."""
        names = annotator_columns(self.common_names, has_ids="id" in self.columns)
        return [name for name in names if not self.header.has_records(name) and name != self.columns.get("id")]

    @property
    def merges_rows(self) -> bool:
        """Whether the file has a row for each answer of an annotator."""
        return self._merged is not None

    @cached_property
    def has_plain_labels(self) -> bool:
        """Whether a column holds each row's label as one value, which can be written back in the same way."""
        name = self.columns.get("label")
        if name not in self.names or "acceptance" in self.columns:
            return name is None
        (first,) = self.header.first_values([str(name)])
        return not first.dtype.is_nested() and not first.cast(pl.String).str.contains(r"^\s*[\[{]").any()

    @cached_property
    def source(self) -> Source:
        name = f"{self.name} (split {', '.join(self._shown_splits)})" if self.splits else self.name
        if not self.path:
            return Source(name=name, sha256=self.content_hash())
        hashes = {file.relative: file.sha256() for file in self._files}
        digest = next(iter(hashes.values())) if self._is_one_file else sha256_of(hashes)
        return Source(name=name, path=self.path, sha256=sha256_of(digest, self.splits) if self.splits else digest)

    @property
    def metadata(self) -> list[dict[bytes, bytes]]:
        """The schema metadata of each file."""
        return [part.reader.schema.metadata or {} for part in self._parts]

    def shards(self, size: int, *, embeddings: bool = True) -> Iterator[Rows]:
        """Yield the rows [0, size), [size, 2 size) and so on, wherever files and row groups end."""
        pending: list[Rows] = []
        missing = size
        for piece in self._row_pieces(self.columns.keys() - (set() if embeddings else {"embedding"})):
            while len(piece) >= missing:
                yield _concat_rows([*pending, piece.take(slice(missing))])
                piece = replace(piece.take(slice(missing, None)), start=piece.start + missing)
                pending, missing = [], size
            if len(piece):
                pending.append(piece)
                missing -= len(piece)
        if pending:
            yield _concat_rows(pending)

    def ids(self) -> Iterator[pl.Series]:
        """Yield the ids in pieces, without reading any other column."""
        if "id" not in self.columns:
            count = len(self._merged.kept) if self._merged else self.rows
            yield pl.Series(self.without_merged_rows(self._row_numbers(0, count))).cast(pl.String)
            return
        yield from (piece.frame["id"] for piece in self._row_pieces({"id"}))

    def texts(self, *, ids: bool = False) -> Iterator[Rows]:
        """Yield the texts in pieces, and their ids if asked, without reading any other column."""
        return self._row_pieces({"text", "text_pair", "id"} if ids else {"text", "text_pair"})

    def labels_with_columns(self, role: str) -> list[str] | None:
        """Return the labels that have a column each, if the file gives its multi-label rows in that way."""
        return self._converter.label_readers[role].asked if role in self._converter.label_readers else None

    def with_annotators(self, records: LabelRecords, rows: Array) -> LabelRecords:
        """Return records of the label column with the names of their annotators. `rows` has the row of each."""
        others = [name for name in self.common_names if name != self.columns.get("id")]
        with self._locating_errors(start=0):
            names = read_names(self.header, self.columns["label"], others, rows_repeat=bool(self._merged))
        origin = self._merged.origin(rows, records.annotator) if self._merged else (rows, records.annotator)
        return with_names(records, names, *origin)

    def column_pieces(self, name: str) -> Iterator[pl.Series]:
        """Yield any column or field in pieces, as the file has it."""
        return (piece for (piece,) in self.header.pieces([name]))

    def without_merged_rows(self, values: Array) -> Array:
        """Take a value for each row of the file, and leave out those of the rows that were merged into others."""
        return values[self._merged.kept] if self._merged else values

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield every column as the file has it, under one schema, for the rows of the shards and in their order."""
        start = 0
        for batch in self._unmerged_batches():
            yield batch.filter(self._merged.kept[start : start + len(batch)]) if self._merged else batch
            start += len(batch)

    def _unmerged_batches(self) -> Iterator[pa.RecordBatch]:
        schema = self._schema.with_metadata(self.metadata[0])
        for part in self._parts:
            for batch in part.read(schema.names):
                yield pa.record_batch([column_as_field(batch, field) for field in schema], schema=schema)

    def _row_pieces(self, roles: Collection[str]) -> Iterator[Rows]:
        start = 0
        for piece, _ in self._converted(roles):
            rows = self._merged.apply(piece, start) if self._merged else piece
            if len(rows):
                yield rows
            start += len(rows)

    def _converted(self, roles: Collection[str], extra: Collection[str] = ()) -> Iterator[tuple[Rows, pa.RecordBatch]]:
        """Yield the rows before annotators are merged, each piece with its batch, which has the `extra` columns too."""
        roles, start = [role for role in self.columns if role in roles], 0
        for batch in read_parts(self._parts, list(dict.fromkeys([*self._converter.columns_of(roles), *extra]))):
            with self._locating_errors(start):
                piece = self._converter.convert(batch, roles, start, self._row_numbers(start, batch.num_rows))
            yield piece, batch
            start += len(piece)

    def _row_numbers(self, start: int, count: int) -> Array:
        """Return the numbers that these rows have in the file, where the rows of other splits count too."""
        numbers = np.arange(start, start + count)
        return numbers if self._stored_numbers is None else self._stored_numbers[numbers]

    def _merge_annotators(self) -> MergedRows | None:
        """Return how to merge the rows, if the file has one for each answer of an annotator."""
        has_ids, has_texts, names = "id" in self.columns, "text" in self.columns, self.annotator_columns
        if not names or "label" not in self.columns or not (has_ids or has_texts):
            return None
        if INPUT_HASH in self.common_names:
            names.append(INPUT_HASH)
        roles = {"id", "text", "text_pair"} if has_texts else {"id", "logits"}
        hashes = pl.concat(
            row_hashes(rows, pl.DataFrame([as_name(FieldPath(name).read(batch)) for name in names]), has_ids=has_ids)
            for rows, batch in self._converted(roles, names)
        )
        return merge_rows(
            hashes, lambda: (rows for rows, _ in self._converted({"label", "acceptance"})), has_ids=has_ids
        )

    def _require_columns_in_every_file(self) -> None:
        needed = {self.header.path(name).column for name in self.header.split_all(self.columns.values())}
        for part in self._parts:
            if missing := sorted(needed - set(part.schema.names)):
                template = (
                    "$file lacks the column $columns, which other files of $source have. "
                    "Add it, or choose the files with a glob."
                )
                raise InputError(
                    "file_lacks_column", template, file=part.name, columns=RowText(*missing), source=self.name
                )

    @contextmanager
    def _locating_errors(self, start: int) -> Iterator[None]:
        """Turn a BadValue in the batch that begins at row `start` into an InputError that names its file and row."""
        try:
            yield
        except BadValue as error:
            if isinstance(error.remedy, Mapping):
                template = f"$file: column $column {error.fact}."
                raise AmbiguousInput(error.kind, template, error.remedy, file=self.name, **error.values) from None
            file, row = locate_row(self._parts, start + (error.row or 0))
            where = "" if error.row is None else " in row $row (counted from 0)"
            template = f"$file: column $column{where} {error.fact}. $remedy"
            # The Python API rewrites flags as keywords only inside a Message.
            remedy = Message("remedy", error.remedy) if isinstance(error.remedy, str) else error.remedy
            raise InputError(error.kind, template, file=file, row=row, remedy=remedy, **error.values) from None

    def content_hash(self) -> str:
        """Return the hash of the table as one plain parquet file, which does not depend on its chunks in memory."""
        table = pa.Table.from_batches(self._unmerged_batches()).combine_chunks()
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="none", use_dictionary=False, store_schema=False)
        return sha256_of(hashlib.sha256(sink.getvalue()).hexdigest(), self.label_names)


def _concat_rows(pieces: list[Rows]) -> Rows:
    columns = zip(*((piece.logits, piece.embeddings) for piece in pieces), strict=True)
    arrays = (None if column[0] is None else np.concatenate(column) for column in columns)
    return Rows(pieces[0].start, pl.concat([piece.frame for piece in pieces], rechunk=True), *arrays)
