"""A copy of the audited data with a review's labels, spelt and typed as the file has them."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL, OPEN_LABELS
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import NameIndex
from auditor.data.files.sealed import UNSEALED, replacing_own
from auditor.data.labels.amendments import MARK
from auditor.data.labels.list_cells import split_labels
from auditor.data.labels.matching import resolve_labels

ROWS_PER_GROUP = 50_000


def check_target(out: Path, folder: Path, result: Result, data: Dataset) -> None:
    target, record = out.resolve(), result.record
    sources = (
        data.source,
        record.data,
        record.baseline,
        record.model,
        record.reference,
        record.calibration,
        *record.labels,
    )
    for path in (folder, *(folder / source.path for source in sources if source and source.path)):
        if target.is_relative_to(path.resolve()) or fnmatch(str(target), str(path)):
            raise InputError(
                f"Writing {out} would change {path}, which the audit depends on. Give --out another place."
            )
    if out.suffix.lower() != ".parquet":
        raise InputError(
            f"{out}: the corrected labels are written as parquet. Give --out a name that ends in .parquet."
        )


def corrected(
    data: Dataset, result: Result, audited: pa.Table, changes: dict[int, str | None], marks: dict[bytes, bytes]
) -> Iterator[pa.Table]:
    """The file's rows with the changes made. Where text is withheld, only their ids and labels.

    A class that the model lacks has no number, so a column of numbers that is to hold one becomes one of names.
    So does one that labels were joined to: the copy holds those too, with their weights.
    Labels in lists or fields become a plain column of that name.
    """
    labels, joined_weights = audited["label"], "weight" in audited.column_names and "weight" not in data.columns
    name, classes = data.columns.get("label"), {each.label for each in result.classes}
    kind, wanted = _label_type(data, name), {label for label in changes.values() if label is not None}
    as_names = bool(result.record.labels or (wanted - classes and pl.Series(pa.array([], kind)).dtype != pl.String))
    as_names |= not data.has_plain_labels
    spellings: dict[str, object] = {label: label for label in wanted}
    if as_names:
        kind = pa.string()
    else:
        spellings |= _spellings(data, result, labels, kind, wanted & classes)
    changed, start = np.array(sorted(changes), dtype=np.int64), 0
    for batch in data.batches():
        table = pa.table(batch)
        as_given = _decoded(batch[name]) if name in table.column_names else pa.nulls(len(batch))
        values = (labels.slice(start, len(batch)) if as_names else as_given).to_pylist()
        for row in changed[(start <= changed) & (changed < start + len(batch))].tolist():
            label = changes[row]
            values[row - start] = None if label is None else spellings[label]
        weights = audited["weight"].slice(start, len(batch)) if joined_weights else None
        start += len(batch)
        column = pa.array(values, kind)
        if name and not as_names and pa.types.is_dictionary(batch[name].type):
            categories = pa.concat_arrays([batch[name].dictionary, column.drop_null()]).unique()
            column = pa.DictionaryArray.from_arrays(
                pc.index_in(column, categories), categories, ordered=batch[name].type.ordered
            )
        if verdicts := data.columns.get("acceptance"):  # it would set the new labels aside
            table = table.rename_columns({verdicts: f"{verdicts}_before_review"})
        if name in table.column_names:
            table = table.set_column(table.schema.get_field_index(name), name, column)
        else:
            table = table.append_column(
                name or ("label" if "label" not in table.column_names else "reviewed_label"), column
            )
        metadata = {} if as_names else table.schema.metadata or {}  # it would give the column its old type
        if not Disclosure.of(result.record.settings).shows_text:
            table = table.select(
                [
                    each
                    for each in (data.columns.get("id"), name or table.column_names[-1])
                    if each in table.column_names
                ]
            )
        if weights is not None and result.record.labels and "weight" not in table.column_names:
            table = table.append_column("weight", weights)
        yield table.replace_schema_metadata(metadata | marks | UNSEALED)


def corrected_lists(
    data: Dataset, result: Result, audited: pa.Table, changes: dict[int, str | None], marks: dict[bytes, bytes]
) -> Iterator[pa.Table]:
    """This is the same for several labels a row. One column `labels` takes the place of those that held them.

    It holds lists of names or, where some labels are open, a record with true, false or null for each label.
    """
    classes = [each.label for each in result.classes]
    index, has_open = NameIndex(classes), OPEN_LABELS in audited.column_names
    decided = {
        row: None
        if text is None
        else [name for name in split_labels(text, index) if name in classes or name != NO_LABEL]
        for row, text in changes.items()
    }
    named = {
        *pc.list_flatten(audited["label"]).unique().to_pylist(),
        *(name for each in decided.values() for name in each or ()),
    }
    keys = [*classes, *sorted(named - set(classes))]
    kind = pa.struct([(name, pa.bool_()) for name in keys]) if has_open else pa.list_(pa.string())
    replaced = [
        name
        for role in ("label", "acceptance")
        if role in data.columns
        for name in data.header.split(data.columns[role])
    ]
    head = replaced[0] if len(replaced) == 1 and replaced[0] in data.names else "labels"
    start = 0
    for batch in data.batches():
        own = audited.slice(start, len(batch))
        values = [decided.get(row, labels) for row, labels in enumerate(own["label"].to_pylist(), start)]
        start += len(batch)
        if has_open:
            values = [
                None
                if labels is None
                else {name: name in labels or (None if name in unasked else False) for name in keys}
                for labels, unasked in zip(values, own[OPEN_LABELS].to_pylist(), strict=True)
            ]
        kept = [name for name in batch.schema.names if name not in (*replaced, head)]
        if not Disclosure.of(result.record.settings).shows_text:
            kept = [name for name in kept if name == data.columns.get("id")]
        columns = {name: batch[name] for name in kept} | {head: pa.array(values, kind)}
        if "weight" in own.column_names and result.record.labels and "weight" not in (*data.columns, *columns):
            columns["weight"] = own["weight"]
        yield pa.table(columns).replace_schema_metadata(marks | UNSEALED)


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _label_type(data: Dataset, name: str | None) -> pa.DataType:
    column = _decoded(next(data.batches())[name]) if name and data.has_plain_labels else pa.nulls(0)
    return pa.string() if pa.types.is_null(column.type) else column.type


def _spellings(
    data: Dataset, result: Result, labels: pa.Array, kind: pa.DataType, wanted: set[str]
) -> dict[str, object]:
    """How the file writes each wanted class: 3, "3", "Refund" or true. The most common way wins."""
    seen: Counter[tuple[str | None, object]] = Counter()
    start = 0
    for batch in data.batches() if "label" in data.columns else ():
        written = _decoded(batch[data.columns["label"]]).to_pylist()
        pairs = zip(labels.slice(start, len(batch)).to_pylist(), written, strict=True)
        seen.update(pair for pair in pairs if pair[0] is not None)
        start += len(batch)
    known = {label: value for (label, value), _ in reversed(seen.most_common())}
    counts = {_text(value, kind): rows for (_, value), rows in seen.items()}
    return {
        label: known[label] if label in known else _new_spelling(label, counts, kind, data, result) for label in wanted
    }


def _new_spelling(label: str, counts: dict[str, int], kind: pa.DataType, data: Dataset, result: Result) -> object:
    """For a class that no row has: a value that an audit reads as this class, while it reads the others as before."""
    classes, label_map = [each.label for each in result.classes], result.record.settings.get("label_map") or {}

    def read(counts: dict[str, int]) -> dict[str, int]:
        return resolve_labels(
            counts, classes, label_map, file=data.name, label_names=data.label_names, reordered=bool(data.scores)
        ).index

    before, place = read(counts), classes.index(label)
    numbers = range(len(data.label_names)) if data.label_names else [place]
    for candidate in (*(key for key in label_map if label_map[key] == label), label, *numbers):
        with suppress(pa.ArrowException, InputError):
            value = pa.scalar(candidate).cast(kind).as_py()
            if read({_text(value, kind): 1} | counts) == before | {_text(value, kind): place}:
                return value
    raise InputError(
        f'{data.name} has no row of the class "{label}", and its {kind} labels do not show how to write it. '
        f"Run the audit with --label-map VALUE={label}, or clear the decisions that choose this class."
    )


def _text(value: object, kind: pa.DataType) -> str:
    return str(pa.scalar(value, kind).cast(pa.string()).as_py())


def write_tables(out: Path, tables: Iterator[pa.Table], keep_as: Path | None) -> None:
    """Write the corrected file. The one that it replaces is first copied to `keep_as`, if that is given."""
    held = [next(tables)]
    mark = {MARK: held[0].schema.metadata[MARK]}
    try:
        with (
            replacing_own(out, mark, "an earlier review of this audit") as draft,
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
        raise InputError(f"{out} cannot be written: {error.strerror or error}. Give --out another place.") from None
