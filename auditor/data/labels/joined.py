"""Joins label files to the data's rows by their ids or, failing that, by their texts."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
import polars as pl

from auditor.core.messages import InputError, RowText
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.core.records.sample import row_check
from auditor.data.columns.roles import USUAL_NAMES
from auditor.data.columns.tool_columns import is_label_studio_export
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import column_key
from auditor.data.keys import texts_hash
from auditor.data.labels.label_file import LabelFile, has_long_numbers, rewritten_ids_error, text_hashes

MAX_EDITED_SHARE = 0.05
"""Where more texts than this differ from those of their ids, they are other rows, however alike."""
MIN_PREFIX = 50
"""A text of so many characters may be the start of a longer one, though nothing marks the truncation."""
MIN_SIMILARITY = 0.8
_FORMULA_ERROR = re.compile(r"#[A-Z/0!?]+|Err:\d+")
_NUMBER_OR_DATE = re.compile(r"([\d\W]|E\+|T|[AP]M)+|\d+-\w{3}|\w{3}-\d+")


def join_labels(files: Sequence[LabelFile], data: Dataset, keys: Array, labelled: Array) -> list[Array]:
    """Return the data's row for each row of each file. Of equal texts, those that are `labelled` are taken last."""
    id_hashes = np.concatenate([ids.hash().to_numpy() for ids in data.ids()])
    order, taken, joined = np.argsort(id_hashes), labelled.copy(), []
    for file in files:
        if file.mark and file.mark.texts != texts_hash(keys):
            raise InputError(
                "sample_of_other_rows",
                f"{file.source.name} is a sample of other rows than those of {data.name}, so its ids and weights do "
                "not fit. Audit the file that it was drawn from, with the same text columns and no rows added or "
                "removed.",
            )
        texts = _shared_texts(file, data)
        try:
            rows = _rows_by_id(file, data, id_hashes, order, is_checked=bool(texts or file.mark))
            _require_drawn_rows(file, keys[rows], data.name)
            if texts:
                texts.require_same_texts(rows)
        except InputError as error:
            # A sample is joined by its texts only if a tool is known to have replaced its ids.
            if texts is None or (file.mark and not file.has_task_numbers):
                raise
            rows = texts.find_rows(taken, error)
            _require_drawn_rows(file, keys[rows], data.name)
        taken[rows[~file.rows["is_blank"].to_numpy()]] = True
        joined.append(rows)
    return joined


def _rows_by_id(file: LabelFile, data: Dataset, hashes: Array, order: Array, *, is_checked: bool) -> Array:
    """Return the row of each of the file's ids. `order` sorts the `hashes` of the data's ids.

    The result `is_checked` if texts or a sample's marks will show any mistake.
    """
    name, ids = file.source.name, file.rows["id"]
    if "id" not in file.table.columns:
        raise InputError("labels_without_ids", f'{name} has no column "id". Add one with the ids of {data.name}.')
    if file.has_task_numbers and not is_checked and not is_label_studio_export(data.names):
        raise InputError(
            "ids_are_task_numbers",
            f'{name}: its column "id" holds Label Studio\'s task numbers, and there are no texts to join it to '
            f"{data.name} by. Import the rows with their ids, and export them as JSON, which keeps those.",
        )
    first, last = (np.searchsorted(hashes, ids.hash().to_numpy(), side, order) for side in ("left", "right"))
    unknown = ids.filter(first == last)
    if (rewritten := rewritten_ids_error(ids, name)) and (len(unknown) or any(map(has_long_numbers, data.ids()))):
        raise rewritten
    if len(unknown):
        among = "column $column" if "id" in data.columns else "row numbers, as it has no id column"
        raise InputError(
            "unknown_ids",
            f"{name}: {count(len(unknown), 'id is', 'ids are')} not among {data.name}'s {among}: $ids. "
            "Check that the labels belong to this data, and that no spreadsheet has reformatted the ids.",
            column=RowText(data.columns.get("id", "")),
            ids=RowText(*unknown, most=4),
        )
    if len(ambiguous := ids.filter(last - first > 1)):
        raise InputError(
            "repeated_ids",
            f"{data.name} has several rows with the id $ids, so {name} cannot be joined to it. "
            "Name a column of unique ids with --id-column.",
            ids=RowText(*ambiguous, most=4),
        )
    if len(repeated := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
        raise InputError(
            "id_with_different_texts",
            f"{name} has different texts under the id $ids. Keep one row of each id.",
            ids=RowText(*repeated, most=4),
        )
    return np.asarray(order[first])


def _require_drawn_rows(file: LabelFile, keys: Array, data: str) -> None:
    """Refuse a sample whose marks do not fit the keys of the rows that it was joined to."""
    if not file.mark:
        return
    expected = pl.Series([row_check(key) for key in keys.tolist()])
    stated = file.rows["sample"].str.strip_chars().str.to_lowercase().str.tail(6)
    if len(wrong := file.rows["id"].filter(stated != expected)):
        raise InputError(
            "ids_of_other_rows",
            f"{file.source.name}: the ids $ids match rows of {data} other than those that were drawn. Give the "
            "--id-column that `sample` had, keep the order of a file without ids, and sort only whole rows of the "
            "sheet.",
            ids=RowText(*wrong, most=4),
        )


class _SharedTexts:
    """The texts that a label file carries, which show whether its ids are right, and can stand in for them."""

    def __init__(self, file: LabelFile, data: Dataset, roles: list[str]) -> None:
        self.file, self.data, self.roles = file, data, roles
        file_hashes, self._data_hashes = (
            pl.concat(text_hashes(rows.frame.select(roles)) for rows in table.texts()) for table in (file.table, data)
        )
        self._file_hashes = file_hashes.gather(file.rows["row"])
        self._is_in_file = self._data_hashes.is_in(self._file_hashes.drop_nulls().implode())

    def require_same_texts(self, data_rows: Array) -> None:
        """Refuse rows of the data that hold other texts. In a sample, only another row's text is a fault."""
        differing = np.flatnonzero((self._file_hashes != self._data_hashes.gather(data_rows)).fill_null(False))
        written = self._read_texts(self.file.table, self.file.rows["row"].to_numpy()[differing])
        pairs = zip(differing.tolist(), written, self._read_texts(self.data, data_rows[differing]), strict=True)
        changed = {row: (text, original) for row, text, original in pairs if not all(map(_is_copy, text, original))}
        are_few = len(changed) <= MAX_EDITED_SHARE * self._file_hashes.count()
        is_in_data = self._file_hashes.is_in(self._data_hashes.filter(self._is_in_file).implode())

        def is_harmless(row: int) -> bool:
            return not is_in_data[row] and (bool(self.file.mark) or (are_few and all(map(_is_edit, *changed[row]))))

        if wrong := [row for row in changed if not is_harmless(row)]:
            raise InputError(
                "texts_differ",
                f"{self.file.source.name}: in {len(wrong):,} of {count(len(data_rows), 'row')} the text differs from "
                f"that of the same id in {self.data.name}: $ids. Check that the labels belong to this data, and that "
                "only whole rows were sorted. If the ids are right and the texts were changed on purpose, take the "
                "column $column out.",
                ids=RowText(*self.file.rows["id"].gather(wrong), most=4),
                column=RowText(self.file.table.columns["text"]),
            )

    def find_rows(self, taken: Array, id_error: InputError) -> Array:
        """Return a different row of the data for each of the file's texts. `id_error` says why the ids would not do."""
        if "text_pair" in self.data.columns and "text_pair" not in self.roles:
            raise id_error
        data = pl.DataFrame({"text": self._data_hashes, "taken": taken}).with_row_index("row")
        data = data.filter(self._is_in_file).sort("taken", "row")
        copy = pl.int_range(pl.len()).over("text").alias("copy")
        wanted = self._file_hashes.to_frame("text").with_columns(copy)
        rows = wanted.join(data.with_columns(copy), ["text", "copy"], "left", maintain_order="left")["row"]
        if missing := rows.null_count():
            raise InputError(
                "labels_not_joinable",
                f"$cause It cannot be joined by its texts either: for {missing:,} of its {count(len(rows), 'row')}, "
                "the data has no row with that text, or none to spare.",
                cause=id_error.message,
                missing=missing,
            )
        return rows.to_numpy().astype(np.int64)

    def _read_texts(self, table: Dataset, numbers: Array) -> list[tuple[str, ...]]:
        wanted, by_row = np.unique(numbers), dict[int, tuple[str, ...]]()
        for rows in table.texts() if len(wanted) else ():
            inside = wanted[(rows.start <= wanted) & (wanted < rows.start + len(rows))]
            texts = rows.frame.select(self.roles)[inside - rows.start].fill_null("")
            by_row |= zip(inside.tolist(), texts.rows(), strict=True)
        return [by_row[number] for number in numbers.tolist()]


def _shared_texts(file: LabelFile, data: Dataset) -> _SharedTexts | None:
    """Return the texts to compare, or None. A column such as `comment` counts only if the data's has that name too."""
    roles: list[str] = [role for role in ("text", "text_pair") if role in file.table.columns and role in data.columns]
    if "text" not in roles or not file.rows["text_hash"].count():
        return None
    file_column, data_column = (column_key(table.columns["text"].rpartition(".")[2]) for table in (file.table, data))
    if file_column != data_column and file_column not in USUAL_NAMES["text"][0].split():
        return None
    return _SharedTexts(file, data, roles)


def _is_copy(written: str, original: str) -> bool:
    """Return whether the text was only truncated, saved in another encoding, or taken for a formula."""
    if written.strip() == original.strip():
        return True
    if _FORMULA_ERROR.fullmatch(written.strip()):
        return original.lstrip().startswith(("=", "+", "-", "@"))
    letters, original_letters = _alphanumerics(written), _alphanumerics(original)
    may_be_truncated = written.rstrip().endswith(("…", "...")) or len(written) >= MIN_PREFIX
    if may_be_truncated and letters and original_letters.startswith(letters):
        return True
    garbled = (original.encode().decode("cp1252", "ignore"), original.encode("cp1252", "replace").decode("cp1252"))
    return bool(letters) and letters in (original_letters, *map(_alphanumerics, garbled))


def _is_edit(written: str, original: str) -> bool:
    """Return whether a typing error may have been fixed, a name masked, or a number reformatted.

    Different texts from one template are as alike as that, so this is no proof on its own.
    """
    if _NUMBER_OR_DATE.fullmatch(written.strip()) and re.search(r"\d", original) and len(original) < MIN_PREFIX:
        return True
    return SequenceMatcher(None, written[:1000], original[:1000], autojunk=False).ratio() >= MIN_SIMILARITY


def _alphanumerics(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text)).casefold()
