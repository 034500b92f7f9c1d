"""The texts that a label file carries, which show whether its ids are right, and can stand in for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from auditor.core.errors import InputError
from auditor.core.messages import RowText
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.data.columns.roles import USUAL_NAMES
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import column_key
from auditor.data.labels.label_file import LabelFile
from auditor.data.labels.text_matching import is_copy, is_edit, text_hashes

MAX_EDITED_SHARE = 0.05
"""Where more texts than this differ from those of their ids, they are other rows, however alike."""


@dataclass(frozen=True)
class SharedTexts:
    file: LabelFile
    data: Dataset
    roles: list[str]  # text, and text_pair if both have one

    @cached_property
    def _file_hashes(self) -> pl.Series:
        return self._hashes(self.file.table).gather(self.file.rows["row"])

    @cached_property
    def _data_hashes(self) -> pl.Series:
        return self._hashes(self.data)

    @cached_property
    def _is_in_data(self) -> Array:
        return self._file_hashes.is_in(self._data_hashes.drop_nulls().implode()).fill_null(False).to_numpy()

    def _hashes(self, table: Dataset) -> pl.Series:
        return pl.concat(text_hashes(rows.frame.select(self.roles)) for rows in table.texts())

    def require_same(self, data_rows: Array, *, ids_are_right: bool) -> None:
        """Refuse rows of the data that hold other texts. If the `ids_are_right`, only another row's text is a fault."""
        differing = np.flatnonzero((self._file_hashes != self._data_hashes.gather(data_rows)).fill_null(False))
        written = self._texts(self.file.table, self.file.rows["row"].to_numpy()[differing])
        pairs = zip(differing.tolist(), written, self._texts(self.data, data_rows[differing]), strict=True)
        changed = {row: (text, original) for row, text, original in pairs if not all(map(is_copy, text, original))}
        are_few = len(changed) <= MAX_EDITED_SHARE * self._file_hashes.count()

        def is_harmless(row: int) -> bool:
            return not self._is_in_data[row] and (ids_are_right or (are_few and all(map(is_edit, *changed[row]))))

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
        data = data.filter(pl.col("text").is_in(self._file_hashes.drop_nulls().implode())).sort("taken", "row")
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

    def _texts(self, table: Dataset, numbers: Array) -> list[tuple[str, ...]]:
        wanted, by_row = np.unique(numbers), dict[int, tuple[str, ...]]()
        for rows in table.texts() if len(wanted) else ():
            inside = wanted[(rows.start <= wanted) & (wanted < rows.start + len(rows))]
            texts = rows.frame.select(self.roles)[inside - rows.start].fill_null("")
            by_row |= zip(inside.tolist(), texts.rows(), strict=True)
        return [by_row[number] for number in numbers.tolist()]


def shared_texts(file: LabelFile, data: Dataset) -> SharedTexts | None:
    """Return None if either has no texts. A column such as `comment` counts only if the data's texts have its name."""
    roles: list[str] = [role for role in ("text", "text_pair") if role in file.table.columns and role in data.columns]
    if "text" not in roles or not file.rows["text_hash"].count():
        return None
    file_column, data_column = (column_key(table.columns["text"].rpartition(".")[2]) for table in (file.table, data))
    if file_column != data_column and file_column not in USUAL_NAMES["text"][0].split():
        return None
    return SharedTexts(file, data, roles)
