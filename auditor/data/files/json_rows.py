"""Rows in JSON: an object on each line, or one document that holds an array of objects."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from auditor.core.errors import InputError
from auditor.core.messages import Note
from auditor.data.files.formats import BLOCK_BYTES, BLOCK_ROWS, merge_schemas, to_array
from auditor.data.files.grids import Wanted
from auditor.data.files.locations import InputFile
from auditor.data.files.nested import MAX_DEPTH, TOO_DEEP

MAX_DOCUMENT = 200_000_000
"""Characters in a document, or in one line. Either is parsed whole."""
AS_LINES = 'Write each row as one object on one line, as pandas does with to_json(orient="records", lines=True).'
Row = dict[str, Any]


class JsonRows:
    """Opening reads every row, since a key may first appear, or change its type, in the last one."""

    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self.file, self.notes, self.rows = file, list[Note](), 0
        self.schema, self._held = pa.schema([]), None
        document = self._document(wanted)
        for block in self._lines() if document is None else [document]:
            keys = dict.fromkeys(chain.from_iterable(block))
            found = pa.table({key: to_array([row.get(key) for row in block]) for key in keys})
            self.schema = merge_schemas([self.schema, found.schema])
            self.rows += len(block)
            self._held = None if document is None else found

    def count(self) -> int:
        return self.rows

    def read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        if self._held is not None:
            yield from self._held.select(names).to_batches(BLOCK_ROWS)
            return
        for block in self._lines():
            columns = [to_array([row.get(name) for row in block], self.schema.field(name).type) for name in names]
            yield pa.record_batch(columns, names=names)

    def _document(self, wanted: Wanted) -> list[Row] | None:
        """None for a file with a row on each line."""
        with self.file.open_text() as text:
            lines = (line.strip() for line in self._bounded(text) if not line.isspace())
            first = next(lines, "")
            if not first or (first.startswith("{") and first.endswith("}") and next(lines, None)):
                return None
            if first.startswith("{") and first != "{" and self.file.ending != ".json":
                return None
        with self.file.open_text() as text:
            whole = self._parse(self._within_limit(text.read(MAX_DOCUMENT + 1)), "it is not a JSON document")
        arrays = list(_arrays_of_rows(whole))
        if isinstance(whole, dict):
            if any(wanted(key) and not isinstance(value, list | dict) for key, value in whole.items()):
                return [whole]
            arrays = [rows for rows in arrays if rows and any(map(wanted, rows[0]))] or arrays
        if len(arrays) != 1:
            raise InputError(f"{self.file.name} holds JSON, but not one array with an object for each row. {AS_LINES}")
        return arrays[0]

    def _lines(self) -> Iterator[list[Row]]:
        block, size = [], 0
        with self.file.open_text() as text:
            for number, line in enumerate(self._bounded(text), 1):
                if line.isspace():
                    continue
                row = self._parse(line, f"line {number} is not one JSON object")
                if not isinstance(row, dict):
                    raise InputError(f"{self.file.name}: line {number} is not one JSON object. {AS_LINES}")
                block.append(row)
                size += len(line)
                if len(block) == BLOCK_ROWS or size >= BLOCK_BYTES:
                    yield block
                    block, size = [], 0
        if block:
            yield block

    def _bounded(self, text: Any) -> Iterator[str]:
        while line := text.readline(MAX_DOCUMENT + 1):
            yield self._within_limit(line)

    def _within_limit(self, text: str) -> str:
        if len(text) > MAX_DOCUMENT:
            raise InputError(
                f"{self.file.name} holds one JSON value past the limit of {MAX_DOCUMENT:,} characters. {AS_LINES} "
                "Such a file may have any size."
            )
        return text

    def _parse(self, text: str, fault: str) -> Any:
        try:
            return from_json(text)
        except ValueError as error:
            if "recursion" in str(error):
                raise InputError(f"{self.file.name} {TOO_DEEP}") from None
            where = str(error).replace("line 1 ", "") if fault.startswith("line") else error
            raise InputError(
                f"{self.file.name}: {fault}: {where}. Check that the file is complete. {AS_LINES}"
            ) from None


def _arrays_of_rows(value: Any, depth: int = 0) -> Iterator[list[Row]]:
    if isinstance(value, list) and (value or not depth) and all(isinstance(each, dict) for each in value):
        yield value
    elif isinstance(value, dict) and depth < MAX_DEPTH:
        for each in value.values():
            yield from _arrays_of_rows(each, depth + 1)
