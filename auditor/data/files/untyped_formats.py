"""Reads the formats that store no schema, whose rows are found by known column names: CSV, TSV, xlsx and JSON.

Every cell of a CSV file or a sheet stays text, so NA, 01 and true are kept.
"""

import csv
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from typing import Any, TextIO

import polars as pl
import pyarrow as pa
from pydantic_core import from_json

from auditor.core.messages import InputError, Message, RowText, quoted, suggest_nearest_in_file
from auditor.data.files.formats import BLOCK_BYTES, BLOCK_ROWS, TEXT, FormatReader, InMemory, merge_schemas, to_array
from auditor.data.files.locations import InputFile
from auditor.data.files.nested import MAX_DEPTH, TOO_DEEP

MAX_CELL = 100_000_000
"""Characters in one CSV cell. Without a limit, a quotation mark that is never closed would take all the memory."""
_GRID_ROWS, _HEADER_WITHIN = 2048, 30
NameTest = Callable[[str], bool]
"""Says whether a cell is the name of a column that we look for."""
MAX_DOCUMENT = 200_000_000
"""Characters in a JSON document, or in one line. Either is parsed whole."""
AS_LINES = 'Write each row as one object on one line, as pandas does with to_json(orient="records", lines=True).'
Row = dict[str, Any]


def _header_index(rows: Sequence[Sequence[str | None]], is_known_name: NameTest) -> int:
    """Return the index of the first row with two known names, since one could be a value. Under titles, one will do."""
    filled = [[cell for cell in row if cell and cell.strip()] for row in rows]
    for index, cells in enumerate(filled):
        under_titles = len(cells) > 1 and all(len(above) <= 1 for above in filled[:index])
        if sum(map(is_known_name, cells)) >= (1 if under_titles else 2):
            return index
    return next((index for index, cells in enumerate(filled) if cells), 0)


def _column_names(header: Iterable[str | None]) -> list[str]:
    return [(cell or "").strip() or f"unnamed {number}" for number, cell in enumerate(header, 1)]


def _title_notes(rows: Iterable[Iterable[str]]) -> list[Message]:
    titles = [title for row in rows if (title := " ".join(row).strip())]
    template = "Text above the header was left out: $titles."
    return [Message("titles_left_out", template, titles=RowText(*titles, most=3))] if titles else []


def _split_line(line: str, separators: str) -> tuple[str, list[str]]:
    """Return the first of the separators that gives the most cells, and those cells."""
    splits = ((separator, next(csv.reader([line], delimiter=separator), [])) for separator in separators)
    return max(splits, key=lambda split: len(split[1]))


class Delimited(FormatReader):
    """Reads CSV and TSV with the standard library, since polars pads short rows, and joins rows at stray quotes."""

    def __init__(self, file: InputFile, is_known_name: NameTest) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
        self.file = file
        with file.open_text() as stream:
            lines = list(islice(stream, _HEADER_WITHIN))
        if lines and "\0" in lines[0]:  # UTF-16 without a byte order mark
            raise UnicodeError
        splits = [_split_line(line, ",;\t|" if file.ending == ".csv" else "\t,;|") for line in lines]
        self.header_index = _header_index([cells for _, cells in splits], is_known_name)
        self.separator, self.header = splits[self.header_index] if lines else (",", [])
        self.width = max((number for number, cell in enumerate(self.header, 1) if cell.strip()), default=0)
        self.schema = pa.schema([(name, TEXT) for name in _column_names(self.header[: self.width])])
        self.notes = _title_notes(cells for _, cells in splits[: self.header_index])
        if file.encoding != "utf-8":
            self.notes = [*self.notes, Message("other_encoding", f"Text files were read as {file.encoding}.")]

    @cached_property
    def rows(self) -> int:
        return sum(1 for _ in self._data_rows())

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        indices = [self.schema.get_field_index(name) for name in names]
        with closing(self._data_rows()) as rows:
            while block := list(islice(rows, _GRID_ROWS)):
                yield pa.record_batch([pa.array([row[i] or None for row in block], TEXT) for i in indices], names=names)

    def _data_rows(self) -> Generator[list[str]]:
        """Yield each row's cells, without blank rows and repeats of the header."""
        is_spaced = len(self.header) > 1 and all(cell.startswith(" ") for cell in self.header[1:])
        with self.file.open_text() as stream:
            lines = islice(stream, self.header_index + 1, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=is_spaced, strict=True)
            lines_read, width = 0, self.width
            try:
                for row in reader:
                    if row != self.header and "".join(row).strip():
                        if len(row) != width and (len(row) < width or "".join(row[width:]).strip()):
                            fact = f"has {len(row)} {'cells' if len(row) > 1 else 'cell'} where the header has {width}"
                            raise self._line_error("wrong_cell_count", fact, lines_read)
                        if reader.line_num > lines_read + 1 and self._has_rows_in_a_cell(row):
                            fact = "opens a quotation that runs over the rows after it"
                            raise self._line_error("quotation_spans_rows", fact, lines_read)
                        yield row
                    lines_read = reader.line_num
            except csv.Error as error:
                kind, fact = "unclosed_quotation", "has a quotation mark that is not closed at the end of its cell"
                if "limit" in str(error):  # the csv module's errors have no code
                    kind, fact = "cell_too_large", f"has a cell past the limit of {MAX_CELL:,} characters"
                raise self._line_error(kind, fact, lines_read) from None

    def _has_rows_in_a_cell(self, row: list[str]) -> bool:
        """Return whether a cell holds whole rows. Many TSV files quote nothing, so the texts' marks can pair up."""
        tabs = self.width - 1
        return self.separator == "\t" and any(0 < cell.count("\t") == cell.count("\n") * tabs for cell in row)

    def _line_error(self, kind: str, fact: str, lines_read: int) -> InputError:
        line = self.header_index + lines_read + 2
        remedy = (
            'Check that the file is complete and has one header row, and that a text with a separator, line break or " '
            'is in quotes, with each " inside it doubled.'
        )
        with self.file.open_text() as stream:
            if '\\"' in next(islice(stream, line - 1, None), ""):
                kind = "backslash_quotation"
                fact = "has a backslash before a quotation mark, where CSV doubles the mark"
                remedy = "Spark does that by default: write the file with option('escape', '\"'), or as parquet."
        return InputError(kind, f"$file: line $line {fact}. {remedy}", file=self.file.name, line=line)


def read_workbook(file: InputFile, is_known_name: NameTest, sheet: str | None) -> InMemory:
    """Read the named sheet, or the only one with known columns, into memory. It has at most a million rows."""
    grids = _load_sheets(file, sheet)
    if not grids:
        template = "$file has no rows. Check the export, or name another sheet with --sheet."
        raise InputError("no_rows", template, file=file.name)
    headers = {name: _header_index(grid.head(_HEADER_WITHIN).rows(), is_known_name) for name, grid in grids.items()}
    fitting = [name for name in grids if any(is_known_name(cell or "") for cell in grids[name].row(headers[name]))]
    name, *others = fitting or grids
    if others:
        template = "$file has the sheets $sheets. Name one with --sheet."
        raise InputError("sheet_not_chosen", template, file=file.name, sheets=RowText(name, *others))
    notes = _title_notes(filter(None, row) for row in grids[name].head(headers[name]).rows())
    if len(grids) > 1:
        template = "Of $count sheets, $sheet was read. --sheet names another."
        notes.append(Message("sheet_read", template, count=len(grids), sheet=quoted(name)))
    grid = grids[name].slice(headers[name])
    grid = grid.select(column.name for column in grid if column.count())
    header = grid.row(0)
    rows = [row for row in grid.slice(1).iter_rows() if row != header and "".join(filter(None, row)).strip()]
    columns = [pa.array([row[index] for row in rows], TEXT) for index in range(len(header))]
    return InMemory(pa.table(columns, names=_column_names(header)), notes, _GRID_ROWS)


def _load_sheets(file: InputFile, sheet: str | None) -> dict[str, pl.DataFrame]:
    """Return the cells of the named sheet, or of all. Empty sheets are left out."""
    import fastexcel

    try:
        with file.open() as stream:
            book = fastexcel.read_excel(stream.read())
        if sheet is not None and sheet not in book.sheet_names:
            template, hint = "$file has no sheet $sheet. $hint", suggest_nearest_in_file(sheet, book.sheet_names)
            raise InputError("no_such_sheet", template, file=file.name, sheet=quoted(sheet), hint=hint)
        names = book.sheet_names if sheet is None else [sheet]
        sheets = [book.load_sheet(name, header_row=None, dtypes="string") for name in names]
        return {loaded.name: loaded.to_polars() for loaded in sheets if loaded.height}
    except fastexcel.FastExcelError as error:
        raise ValueError(str(error).splitlines()[0]) from None


class JsonRows(FormatReader):
    """Reads JSON with an object on each line, or one document that holds an array of objects.

    Opening reads every row, since a key may first appear, or change its type, in the last one.
    """

    def __init__(self, file: InputFile, is_known_name: NameTest) -> None:
        self.file, self.schema, self.rows, self._document_table = file, pa.schema([]), 0, None
        document = self._document_rows(is_known_name)
        for block in self._blocks_of_rows() if document is None else [document]:
            keys = dict.fromkeys(chain.from_iterable(block))
            table = pa.table({key: to_array([row.get(key) for row in block]) for key in keys})
            self.schema = merge_schemas([self.schema, table.schema])
            self.rows += len(block)
            self._document_table = None if document is None else table

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        if self._document_table is not None:
            yield from self._document_table.select(names).to_batches(BLOCK_ROWS)
            return
        for block in self._blocks_of_rows():
            columns = [to_array([row.get(name) for row in block], self.schema.field(name).type) for name in names]
            yield pa.record_batch(columns, names=names)

    def _document_rows(self, is_known_name: NameTest) -> list[Row] | None:
        """Return the rows of a file that is one document, or None for a file with a row on each line."""
        with self.file.open_text() as text:
            lines = (line.strip() for line in self._bounded_lines(text) if not line.isspace())
            first = next(lines, "")
            if not first or (first.startswith("{") and first.endswith("}") and next(lines, None)):
                return None
            if first.startswith("{") and first != "{" and self.file.ending != ".json":
                return None
        with self.file.open_text() as text:
            document = self._parse(self._checked_length(text.read(MAX_DOCUMENT + 1)))
        arrays = list(_arrays_of_rows(document))
        if isinstance(document, dict):
            if any(is_known_name(key) and not isinstance(value, list | dict) for key, value in document.items()):
                return [document]
            arrays = [rows for rows in arrays if rows and any(map(is_known_name, rows[0]))] or arrays
        if len(arrays) != 1:
            template = f"$file holds JSON, but not one array with an object for each row. {AS_LINES}"
            raise InputError("json_without_rows", template, file=self.file.name)
        return arrays[0]

    def _blocks_of_rows(self) -> Iterator[list[Row]]:
        block, size = [], 0
        with self.file.open_text() as text:
            for number, line in enumerate(self._bounded_lines(text), 1):
                if line.isspace():
                    continue
                row = self._parse(line, number)
                if not isinstance(row, dict):
                    template = f"$file: line $line is not one JSON object. {AS_LINES}"
                    raise InputError("invalid_json", template, file=self.file.name, line=number)
                block.append(row)
                size += len(line)
                if len(block) == BLOCK_ROWS or size >= BLOCK_BYTES:
                    yield block
                    block, size = [], 0
        if block:
            yield block

    def _bounded_lines(self, text: TextIO) -> Iterator[str]:
        while line := text.readline(MAX_DOCUMENT + 1):
            yield self._checked_length(line)

    def _checked_length(self, text: str) -> str:
        if len(text) > MAX_DOCUMENT:
            fact = f"holds one JSON value past the limit of {MAX_DOCUMENT:,} characters"
            template = f"$file {fact}. {AS_LINES} Such a file may have any size."
            raise InputError("json_too_large", template, file=self.file.name)
        return text

    def _parse(self, text: str, line: int | None = None) -> Any:
        """Parse the line of this number, or else the whole document."""
        try:
            return from_json(text)
        except ValueError as error:
            if "recursion" in str(error):  # the parser's errors have no code
                raise InputError("too_deep", f"$file {TOO_DEEP}", file=self.file.name) from None
            fact = "line $line is not one JSON object" if line else "it is not a JSON document"
            cause = RowText.verbatim(str(error).replace("line 1 ", "") if line else error)
            template = f"$file: {fact}: $cause. Check that the file is complete. {AS_LINES}"
            raise InputError("invalid_json", template, file=self.file.name, line=line, cause=cause) from None


def _arrays_of_rows(value: Any, depth: int = 0) -> Iterator[list[Row]]:
    if isinstance(value, list) and (value or not depth) and all(isinstance(item, dict) for item in value):
        yield value
    elif isinstance(value, dict) and depth < MAX_DEPTH:
        for child in value.values():
            yield from _arrays_of_rows(child, depth + 1)
