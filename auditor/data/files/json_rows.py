"""Reads rows in JSON: an object on each line, or one document that holds an array of objects."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

import pyarrow as pa
from pydantic_core import from_json

from auditor.core.errors import InputError
from auditor.core.messages import RowText
from auditor.data.files.formats import BLOCK_BYTES, BLOCK_ROWS, FormatReader, merge_schemas, to_array
from auditor.data.files.grids import NameTest
from auditor.data.files.locations import InputFile
from auditor.data.files.nested import MAX_DEPTH, TOO_DEEP

MAX_DOCUMENT = 200_000_000
"""Characters in a document, or in one line. Either is parsed whole."""
AS_LINES = 'Write each row as one object on one line, as pandas does with to_json(orient="records", lines=True).'
Row = dict[str, Any]


class JsonRows(FormatReader):
    """Opening reads every row, since a key may first appear, or change its type, in the last one."""

    def __init__(self, file: InputFile, is_known_name: NameTest) -> None:
        self.file, self.schema, self.rows, self._document_table = file, pa.schema([]), 0, None
        document = self._document_rows(is_known_name)
        for block in self._line_blocks() if document is None else [document]:
            keys = dict.fromkeys(chain.from_iterable(block))
            table = pa.table({key: to_array([row.get(key) for row in block]) for key in keys})
            self.schema = merge_schemas([self.schema, table.schema])
            self.rows += len(block)
            self._document_table = None if document is None else table

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        if self._document_table is not None:
            yield from self._document_table.select(names).to_batches(BLOCK_ROWS)
            return
        for block in self._line_blocks():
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
            document = self._parse(self._within_limit(text.read(MAX_DOCUMENT + 1)))
        arrays = list(_arrays_of_rows(document))
        if isinstance(document, dict):
            if any(is_known_name(key) and not isinstance(value, list | dict) for key, value in document.items()):
                return [document]
            arrays = [rows for rows in arrays if rows and any(map(is_known_name, rows[0]))] or arrays
        if len(arrays) != 1:
            template = f"$file holds JSON, but not one array with an object for each row. {AS_LINES}"
            raise InputError("json_without_rows", template, file=self.file.name)
        return arrays[0]

    def _line_blocks(self) -> Iterator[list[Row]]:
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
            yield self._within_limit(line)

    def _within_limit(self, text: str) -> str:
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
