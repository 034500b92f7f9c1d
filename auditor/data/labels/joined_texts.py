"""The texts that a label file carries, which show whether its ids are right, and can stand in for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from auditor.core.errors import InputError
from auditor.core.messages import listing
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.data.columns.roles import USUAL
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import plain
from auditor.data.labels.label_file import LabelFile
from auditor.data.labels.text_matching import is_copy, is_edit, text_hashes

EDITED_SHARE = 0.05
"""Where more texts than this differ from those of their ids, they are other rows, however alike."""


@dataclass(frozen=True)
class SharedTexts:
    file: LabelFile
    data: Dataset
    roles: list[str]  # text, and text_pair if both have one

    @cached_property
    def _given(self) -> pl.Series:
        return self._hashes(self.file.table).gather(self.file.rows["row"])

    @cached_property
    def _own(self) -> pl.Series:
        return self._hashes(self.data)

    @cached_property
    def _found(self) -> Array:
        """Which of the file's texts the data has in some row."""
        return self._given.is_in(self._own.drop_nulls().implode()).fill_null(False).to_numpy()

    def _hashes(self, table: Dataset) -> pl.Series:
        return pl.concat(text_hashes(rows.frame.select(self.roles)) for rows in table.texts())

    def require_same(self, places: Array, *, are_right: bool) -> None:
        """Refuse places that hold other texts. If they `are_right`, only another row's text is a fault."""
        differing = np.flatnonzero((self._given != self._own.gather(places)).fill_null(False).to_numpy())
        written = self._texts(self.file.table, self.file.rows["row"].to_numpy()[differing])
        pairs = zip(differing.tolist(), written, self._texts(self.data, places[differing]), strict=True)
        changed = {row: (text, original) for row, text, original in pairs if not all(map(is_copy, text, original))}
        few = len(changed) <= EDITED_SHARE * self._given.count()
        astray = [
            row
            for row, texts in changed.items()
            if self._found[row] or not (are_right or (few and all(map(is_edit, *texts))))
        ]
        if astray:
            raise InputError(
                f"{self.file.source.name}: in {len(astray):,} of {count(len(places), 'row')} the text differs from "
                f"that of the same id in {self.data.name}: {listing(self.file.rows['id'].gather(astray), 4)}. Check "
                "that the labels belong to this data, and that only whole rows were sorted. If the ids are right and "
                f'the texts were changed on purpose, take the column "{self.file.columns["text"]}" out.'
            )

    def places(self, taken: Array, by_id: InputError) -> Array:
        """A row of its own for each of the file's texts. `by_id` says why the ids would not do."""
        if "text_pair" in self.data.columns and "text_pair" not in self.roles:
            raise by_id
        own = pl.DataFrame({"text": self._own, "taken": taken}).with_row_index("place")
        own = own.filter(pl.col("text").is_in(self._given.drop_nulls().implode())).sort("taken", "place")
        copy = pl.int_range(pl.len()).over("text").alias("copy")
        given = self._given.to_frame("text").with_columns(copy)
        places = given.join(own.with_columns(copy), ["text", "copy"], "left", maintain_order="left")["place"]
        if missing := places.null_count():
            raise InputError(
                f"{by_id} It cannot be joined by its texts either: for {missing:,} of its "
                f"{count(len(places), 'row')}, the data has no row with that text, or none to spare."
            )
        return places.to_numpy().astype(np.int64)

    def _texts(self, table: Dataset, numbers: Array) -> list[tuple[str, ...]]:
        wanted, found = np.unique(numbers), dict[int, tuple[str, ...]]()
        for rows in table.texts() if len(wanted) else ():
            inside = wanted[(rows.start <= wanted) & (wanted < rows.start + len(rows))]
            texts = rows.frame.select(self.roles)[inside - rows.start].fill_null("")
            found |= zip(inside.tolist(), texts.rows(), strict=True)
        return [found[number] for number in numbers.tolist()]


def shared_texts(file: LabelFile, data: Dataset) -> SharedTexts | None:
    """None if either has no texts. A column `comment` is the annotators', unless the data's texts have that name."""
    if "text" not in file.columns or "text" not in data.columns or not file.rows["text_hash"].count():
        return None
    theirs, ours = (plain(each.columns["text"].rpartition(".")[2]) for each in (file, data))
    if theirs != ours and theirs not in USUAL["text"][0].split():
        return None
    return SharedTexts(
        file, data, [role for role in ("text", "text_pair") if role in file.columns.keys() & data.columns]
    )
