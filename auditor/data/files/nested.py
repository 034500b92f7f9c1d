"""Values inside other values. A field is named with dots, as `data.text`, in a typed column or in a cell's text."""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from auditor.core.errors import InputError
from auditor.data.files.formats import TEXT, to_array

MAX_DEPTH, MAX_PRINTED = 32, 1_000_000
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
    column: str
    keys: tuple[str, ...] = ()
    listed: bool = False  # a list lies on the way, so a row may have several

    @property
    def is_turn(self) -> bool:
        return len(self.keys) > 1 and self.keys[-2] in TURNS

    def read(self, batch: pa.RecordBatch) -> pl.Series:
        array, keys = _plain(batch.column(self.column)), self.keys
        while keys and pa.types.is_struct(array.type) and array.type.get_field_index(keys[0]) >= 0:
            array, keys = _plain(pc.struct_field(array, [keys[0]])), keys[1:]
        if keys:
            array = to_array([_pick(parsed(cell), keys) for cell in array.to_pylist()])
        return pl.Series(".".join([self.column, *self.keys]), array)


def _plain(array: pa.Array) -> pa.Array:
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    array = array.storage if isinstance(array.type, pa.BaseExtensionType) else array
    if pa.types.is_map(array.type):
        return array.cast(pa.large_list(pa.struct([("key", array.type.key_type), ("value", array.type.item_type)])))
    return pc.local_timestamp(array) if pa.types.is_timestamp(array.type) else array  # polars lacks zones like +05:30


def parsed(cell: Any) -> Any:
    """The list or record that a cell's text spells in JSON or Python. Any other cell stays as it is.

    >>> parsed("[{'label': 'a', 'score': np.float32(0.5)}]"), parsed("[urgent]")
    ([{'label': 'a', 'score': 0.5}], '[urgent]')
    """
    if not isinstance(cell, str) or cell.lstrip()[:1] not in ("[", "{") or len(cell) > MAX_PRINTED:
        return cell
    text = _NUMPY_SCALAR.sub(r"\1", cell.strip())
    with suppress(ValueError):
        return from_json(text if '"' in text or "\\" in text else text.replace("'", '"'))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(value := ast.literal_eval(text), list | dict):
            return value
    return cell


def withdrawn(record: Any) -> bool:
    """Labelling tools keep an answer that its annotator skipped, discarded or never sent."""
    return isinstance(record, dict) and (_is_skipped(record) or str(record.get("status")).lower() == "draft")


def _is_skipped(record: dict[str, Any]) -> bool:
    return record.get("was_cancelled") is True or str(record.get("status")).lower() == "discarded"


def holds_skipped(value: Any) -> bool:
    """Whether an answer that its annotator skipped or discarded lies anywhere in the value."""
    if isinstance(value, dict):
        return _is_skipped(value) or any(map(holds_skipped, value.values()))
    return isinstance(value, list) and any(map(holds_skipped, value))


def _pick(value: Any, keys: tuple[str, ...]) -> Any:
    if not keys:
        return value
    if isinstance(value, list) and keys[0] in TURNS:
        return _turn_text(value, *keys)
    if isinstance(value, list):
        return [_pick(each, keys) for each in value if not withdrawn(each)]
    return _pick(value.get(keys[0]), keys[1:]) if isinstance(value, dict) else None


def _turn_text(turns: list[Any], which: str, key: str) -> Any:
    """Return the text of one turn of a chat, or None. A turn may be a list of parts, of which some are text."""
    speakers, position = TURNS[which]
    own = [turn for turn in turns if any(str(_pick(turn, (each,))).lower() in speakers for each in _SPEAKER_KEYS)]
    text = own[position].get(key) if own else None
    return "\n".join(filter(None, _pick(text, ("text",)))) if isinstance(text, list) else text


class Header:
    """A table's columns and the fields inside them, with a look at their first values."""

    def __init__(self, file: str, schema: pa.Schema, first_rows: Callable[[list[str]], pa.RecordBatch]) -> None:
        self.file, self.columns, self._schema, self._first_rows = file, list[str](schema.names), schema, first_rows
        for field in schema:
            if _depth(field.type) > MAX_DEPTH:
                raise InputError(f'{file}: column "{field.name}" {TOO_DEEP}')

    @cached_property
    def inner(self) -> dict[str, FieldPath]:
        """By their dotted names. In a column of text, only the first rows are searched."""
        kinds = {field.name: field.type for field in self._schema}
        texts = [name for name, kind in kinds.items() if kind in (TEXT, pa.string(), pa.string_view())]
        for name, cells in zip(texts, self._first_rows(texts).columns if texts else (), strict=True):
            values = [each for each in map(parsed, cells.drop_null()[:CELLS_SEARCHED].to_pylist()) if _is_nested(each)]
            kinds[name] = values
        paths = (path for name, kind in kinds.items() for path in _paths(kind, FieldPath(name)))
        return {".".join([path.column, *path.keys]): path for path in paths if path.keys}

    def has_records(self, name: str) -> bool:
        """Without a look at any row, where the column's type tells."""
        return name not in self._schema.names or _depth(self._schema.field(name).type) > 0

    def is_scored(self, name: str) -> bool:
        """A record with a score beside its label is a model's answer, and so is a field of it."""
        records = [each for each in (name, name.rpartition(".")[0]) if each and self.has_records(each)]
        records = [each for each in records if f"{each}.human-annotated" not in self.inner]
        return any(f"{record}.{key}" in self.inner for record in records for key in ("score", "confidence"))

    def split(self, name: str) -> list[str]:
        """The columns that a role's name stands for: one, or those of all classes' scores."""
        return [name] if name in self.columns or "," not in name else name.split(",")

    def path(self, name: str) -> FieldPath:
        return FieldPath(name) if name in self._schema.names else self.inner[name]

    def samples(self, names: list[str]) -> list[pl.Series]:
        paths = [self.path(name) for name in names]
        batch = self._first_rows(list(dict.fromkeys(path.column for path in paths))) if paths else None
        return [path.read(batch) for path in paths]


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(place).type) for place in range(kind.num_fields)), default=0)


def _paths(inside: Any, path: FieldPath, depth: int = 0) -> Iterator[FieldPath]:
    """Every field under an Arrow type, or in some Python values."""
    children: dict[str, Any] = {}
    items: Any = None
    if isinstance(inside, list):
        items = [each for value in inside if isinstance(value, list) for each in value if _is_nested(each)] or None
        for record in (value for value in inside if isinstance(value, dict)):
            for key, value in record.items():
                children.setdefault(str(key), []).append(value)
    elif pa.types.is_struct(inside):
        children = {field.name: field.type for field in inside}
    elif not pa.types.is_map(inside) and inside.num_fields == 1:
        items = inside.value_type
    if depth < MAX_DEPTH:
        for key, child in children.items():
            yield (below := path._replace(keys=(*path.keys, key)))
            yield from _paths(child, below, depth + 1)
        if items is not None:
            listed = list(_paths(items, path._replace(listed=True), depth + 1))
            yield from listed
            keys = [each.keys[-1] for each in listed if len(each.keys) == len(path.keys) + 1]
            if not path.listed and set(keys) & set(_SPEAKER_KEYS):
                texts = [key for key in _TURN_TEXT_KEYS if key in keys][:1]
                yield from (path._replace(keys=(*path.keys, turn, key)) for turn in TURNS for key in texts)
