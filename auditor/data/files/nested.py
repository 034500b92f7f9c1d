"""Finds and reads fields with dotted names, such as `data.text`, in a typed column or in a cell's text."""

import ast
import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from auditor.core.messages import InputError, quoted
from auditor.data.files.formats import TEXT, to_array
from auditor.data.files.names import column_key

MAX_DEPTH, MAX_PARSED_LENGTH = 32, 1_000_000
TOO_DEEP = (
    f"nests values more than {MAX_DEPTH} levels deep, which is the limit. Export only the fields that are needed."
)
CELLS_SEARCHED = 200
_NUMPY_SCALAR = re.compile(r"\b(?:np|numpy)\.\w+\(([^()]*)\)")
_USER, _ASSISTANT = ("user", "human", "customer"), ("assistant", "gpt", "model", "bot")
TURNS = {"last_user": (_USER, -1), "first_user": (_USER, 0), "last_assistant": (_ASSISTANT, -1)}
"""The keys that pick one turn of a chat, each with its speakers and its position among their turns."""
_SPEAKER_KEYS, _TURN_TEXT_KEYS = ("role", "from"), ("content", "value", "text")


class FieldPath(NamedTuple):
    """A column, or the field that some keys lead to inside it."""

    column: str
    keys: tuple[str, ...] = ()
    is_in_list: bool = False  # a list lies on the way, so a row may have many values

    @property
    def name(self) -> str:
        return ".".join([self.column, *self.keys])

    @property
    def is_turn(self) -> bool:
        return len(self.keys) > 1 and self.keys[-2] in TURNS

    def read(self, batch: pa.RecordBatch) -> pl.Series:
        array, keys = _polars_compatible(batch.column(self.column)), self.keys
        while keys and pa.types.is_struct(array.type) and array.type.get_field_index(keys[0]) >= 0:
            array, keys = _polars_compatible(pc.struct_field(array, [keys[0]])), keys[1:]
        if keys:
            array = to_array([_field_value(parse_nested(cell), keys) for cell in array.to_pylist()])
        return pl.Series(self.name, array)


def _polars_compatible(array: pa.Array) -> pa.Array:
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    array = array.storage if isinstance(array.type, pa.BaseExtensionType) else array
    if pa.types.is_map(array.type):
        return array.cast(pa.large_list(pa.struct([("key", array.type.key_type), ("value", array.type.item_type)])))
    return pc.local_timestamp(array) if pa.types.is_timestamp(array.type) else array  # polars lacks zones like +05:30


def parse_nested(cell: Any) -> Any:
    """Return the list or record that a cell's text spells in JSON or Python. Any other cell is returned as it is.

    >>> parse_nested("[{'label': 'a', 'score': np.float32(0.5)}]"), parse_nested("[urgent]")
    ([{'label': 'a', 'score': 0.5}], '[urgent]')
    """
    if not isinstance(cell, str) or cell.lstrip()[:1] not in ("[", "{") or len(cell) > MAX_PARSED_LENGTH:
        return cell
    text = _NUMPY_SCALAR.sub(r"\1", cell.strip())
    with suppress(ValueError):
        return from_json(text if '"' in text or "\\" in text else text.replace("'", '"'))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(value := ast.literal_eval(text), list | dict):
            return value
    return cell


def is_withdrawn(record: Any) -> bool:
    """Return whether a labelling tool's record is an answer that its annotator skipped, discarded or never sent."""
    return isinstance(record, dict) and (_is_skipped(record) or str(record.get("status")).lower() == "draft")


def _is_skipped(record: dict[str, Any]) -> bool:
    return record.get("was_cancelled") is True or str(record.get("status")).lower() == "discarded"


def holds_skipped(value: Any) -> bool:
    """Return whether an answer that its annotator skipped or discarded lies anywhere in the value."""
    if isinstance(value, dict):
        return _is_skipped(value) or any(map(holds_skipped, value.values()))
    return isinstance(value, list) and any(map(holds_skipped, value))


def _field_value(value: Any, keys: tuple[str, ...]) -> Any:
    if not keys:
        return value
    if isinstance(value, list) and keys[0] in TURNS:
        return _turn_text(value, *keys)
    if isinstance(value, list):
        return [_field_value(item, keys) for item in value if not is_withdrawn(item)]
    return _field_value(value.get(keys[0]), keys[1:]) if isinstance(value, dict) else None


def _turn_text(turns: list[Any], which: str, key: str) -> Any:
    """Return the text of one turn of a chat, or None. A turn may be a list of parts, of which some are text."""
    speakers, position = TURNS[which]
    spoken = [
        turn for turn in turns if any(str(_field_value(turn, (name,))).lower() in speakers for name in _SPEAKER_KEYS)
    ]
    text = spoken[position].get(key) if spoken else None
    return "\n".join(filter(None, _field_value(text, ("text",)))) if isinstance(text, list) else text


class Header:
    """A table's columns and the fields inside them, which it finds by name and reads."""

    def __init__(self, file: str, schema: pa.Schema, read: Callable[[list[str]], Iterator[pa.RecordBatch]]) -> None:
        self.file, self.columns, self._schema, self._read = file, list[str](schema.names), schema, read
        for field in schema:
            if _nesting_depth(field.type) > MAX_DEPTH:
                raise InputError("too_deep", f"$file: column $column {TOO_DEEP}", file=file, column=quoted(field.name))

    @cached_property
    def fields(self) -> dict[str, FieldPath]:
        """The fields by their dotted names. In a column of text, only the first rows are searched."""
        contents = {field.name: field.type for field in self._schema}
        texts = [field.name for field in self._schema if field.type in (TEXT, pa.string(), pa.string_view())]
        first = next(self._read(texts)) if texts else {}
        for name in texts:
            contents[name] = list(map(parse_nested, first[name].drop_null()[:CELLS_SEARCHED].to_pylist()))
        return {path.name: path for name, content in contents.items() for path in _paths(content, FieldPath(name))}

    def has_records(self, name: str) -> bool:
        """Return whether the name is a field's, or that of a column of a nested type. No row is read."""
        return name not in self._schema.names or _nesting_depth(self._schema.field(name).type) > 0

    def is_scored(self, name: str) -> bool:
        """Return whether the name is a record with a score, or a field of one. That is a model's prediction."""
        records = [record for record in (name, name.rpartition(".")[0]) if record and self.has_records(record)]
        records = [record for record in records if f"{record}.human-annotated" not in self.fields]
        return any(f"{record}.{key}" in self.fields for record in records for key in ("score", "confidence"))

    def split(self, name: str) -> list[str]:
        """Return the columns that a name stands for: itself, or those that it lists with commas."""
        return [name] if name in self.columns else name.split(",")

    def split_all(self, names: Iterable[str]) -> set[str]:
        """Return all the columns that these names stand for."""
        return {column for name in names for column in self.split(name)}

    def path(self, name: str) -> FieldPath:
        return FieldPath(name) if name in self._schema.names else self.fields[name]

    def find(self, name: str) -> list[str]:
        """Return what a name could mean: a column or a field, as spelt or nearly so, or a field by its last part."""
        if name in self.columns:
            return [name]
        key = column_key(name)
        if columns := [column for column in self.columns if column_key(column) == key]:
            return columns
        if name in self.fields:
            return [name]
        fields = [field for field in (*self.columns, *self.fields) if "." in field]
        return [field for field in fields if key in (column_key(field), column_key(field.rpartition(".")[2]))]

    def find_list(self, name: str) -> list[str]:
        """Like `find`, for a name that may list columns with commas and `*`. Such a list is one match."""
        is_one_name = "," not in name or column_key(name) in map(column_key, self.columns)
        if name in self.columns or (is_one_name and "*" not in name):
            return self.find(name)
        parts = [part.strip() for part in name.split(",")]
        matches = [self._columns_matching(part) if "*" in part else self.find(part) for part in parts]
        return [",".join(chain(*matches))] if all(matches) else []

    def _columns_matching(self, pattern: str) -> list[str]:
        loose = re.compile(".*".join(re.escape(column_key(part)) for part in pattern.split("*")))
        loose_matches = [name for name in self.columns if loose.fullmatch(column_key(name))]
        return fnmatch.filter(self.columns, pattern) or loose_matches

    def pieces(self, names: list[str]) -> Iterator[list[pl.Series]]:
        """Yield all rows of these columns or fields, piece by piece."""
        paths = [self.path(name) for name in names]
        for batch in self._read(list(dict.fromkeys(path.column for path in paths))):
            yield [path.read(batch) for path in paths]

    def first_values(self, names: list[str]) -> list[pl.Series]:
        """Return the first batch of rows of each of these columns or fields."""
        return next(self.pieces(names)) if names else []


def _nesting_depth(data_type: pa.DataType) -> int:
    return max((1 + _nesting_depth(data_type.field(index).type) for index in range(data_type.num_fields)), default=0)


def _paths(content: Any, path: FieldPath, depth: int = 0) -> Iterator[FieldPath]:
    """Yield every field below the path, whose `content` is an Arrow type or a list of Python values."""
    if depth >= MAX_DEPTH:
        return
    children: dict[str, Any] = {}
    items: Any = None
    if isinstance(content, list):
        items = [item for value in content if isinstance(value, list) for item in value] or None
        for record in (value for value in content if isinstance(value, dict)):
            for key, value in record.items():
                children.setdefault(str(key), []).append(value)
    elif pa.types.is_struct(content):
        children = {field.name: field.type for field in content}
    elif not pa.types.is_map(content) and content.num_fields == 1:
        items = content.value_type
    for key, child in children.items():
        yield (child_path := path._replace(keys=(*path.keys, key)))
        yield from _paths(child, child_path, depth + 1)
    if items is not None:
        item_paths = list(_paths(items, path._replace(is_in_list=True), depth + 1))
        yield from item_paths
        item_keys = {item.keys[-1] for item in item_paths if len(item.keys) == len(path.keys) + 1}
        is_chat = not path.is_in_list and not item_keys.isdisjoint(_SPEAKER_KEYS)
        if is_chat and (text_keys := [key for key in _TURN_TEXT_KEYS if key in item_keys]):
            yield from (path._replace(keys=(*path.keys, turn, text_keys[0])) for turn in TURNS)
