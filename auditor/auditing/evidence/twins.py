"""Finds the exact copies and the near duplicates of the shown rows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from auditor.core.phrases import class_names, count
from auditor.core.records.evidence import Twin
from auditor.core.records.rows import OPEN_LABELS, Array, label_text
from auditor.data.texts import joined_texts, with_truncated_texts
from auditor.runner.scoring import ScoredFile
from auditor.stats.table import flagged

COPIES_NAMED = 2
Texts = dict[int, str | None]


def with_copies(shown: pl.DataFrame, table: pl.LazyFrame, keys: Array) -> pl.DataFrame:
    """Add the column `copies`: a sentence for each duplicate, which names the others. `keys` are the whole file's."""
    duplicates = shown.filter(flagged("duplicate"))["row"].to_list()
    if not duplicates:
        return shown
    is_copy = pl.Series(keys).is_in(pl.Series(keys[duplicates]).implode())  # np.isin would sort all the keys
    numbers = pl.Series("row", np.flatnonzero(is_copy.to_numpy()))
    groups = pl.DataFrame({"row": numbers, "key": keys[numbers]}).group_by("key")
    firsts = groups.agg(pl.col("row").head(COPIES_NAMED + 1), size=pl.len())
    by_key = {key: (rows, size) for key, rows, size in firsts.iter_rows()}
    named = table.filter(pl.col("row").is_in(firsts["row"].explode().implode()))
    named = named.select("row", "id", labels=pl.concat_list("label").list.drop_nulls())
    names = {
        row: f"ID {name} (labelled {class_names(labels)})" if labels else f"ID {name}"
        for row, name, labels in named.collect(engine="streaming").iter_rows()
    }

    def sentence(row: int) -> str:
        rows, size = by_key[int(keys[row])]
        twins = [names[other] for other in rows if other != row][:COPIES_NAMED]
        lead_in = ", starting with" if size - 1 > len(twins) else ":"
        return f"The same input is on {count(size - 1, 'other row')}{lead_in} {' and '.join(twins)}."

    sentences = {row: sentence(row) for row in duplicates}
    return shown.with_columns(copies=pl.col("row").replace_strict(sentences, default=None))


def twins_of(shown: pl.DataFrame, table: pl.LazyFrame, scored: ScoredFile | None = None) -> dict[int, list[Twin]]:
    """Return the near duplicates of the shown rows, by their numbers. Their texts come from the `scored` file."""
    twins: dict[int, list[Twin]] = defaultdict(list)
    if "twin_row" not in shown:
        return twins
    others = table.filter(pl.col("row").is_in(shown["twin_row"].drop_nulls().implode()))
    others = others.select("row", "id", f"^(label|{OPEN_LABELS})$")
    by_number = {row["row"]: row for row in others.collect(engine="streaming").iter_rows(named=True)}
    file_texts, reference_texts = (
        _twin_texts(scored, sorted(by_number), shown["row"].to_numpy()) if scored else ({}, {})
    )
    for row in shown.iter_rows(named=True):
        if other := by_number.get(row["twin_row"]):
            text, similarity = file_texts.get(other["row"]), row["twin_similarity"]
            twins[row["row"]].append(_twin(row, other, text=text, similarity=similarity, in_reference=False))
        if "near_training" in row["flags"]:
            other = {"id": row["reference_twin_id"], "label": row["reference_twin_label"]}
            text, similarity = reference_texts.get(row["row"]), row["reference_similarity"]
            twins[row["row"]].append(_twin(row, other, text=text, similarity=similarity, in_reference=True))
    return twins


def _twin_texts(scored: ScoredFile, twin_rows: list[int], shown_rows: Array) -> tuple[Texts, Texts]:
    """Return the texts of these rows of the file, and those of the shown rows' reference twins."""
    assert scored.near_search is not None
    in_file: Texts = {}
    if twin_rows:
        texts = scored.data.file.shown_texts(np.array(twin_rows))
        in_file = dict(zip(texts["row"], joined_texts(with_truncated_texts(texts)), strict=True))
    return in_file, scored.near_search.reference_twin_texts(shown_rows)


def _twin(row: dict[str, Any], other: dict[str, Any], **fields: Any) -> Twin:
    own, theirs = ([label] if isinstance(label, str) else label for label in (row["label"], other["label"]))
    unanswered = {*(row.get(OPEN_LABELS) or ()), *(other.get(OPEN_LABELS) or ())}
    return Twin(
        id=other["id"],
        label=None if theirs is None else label_text(theirs),
        conflicts=own is not None and theirs is not None and bool((set(own) ^ set(theirs)) - unanswered),
        **fields,
    )


def twin_sentences(twins: list[Twin], flags: list[str]) -> Iterator[str]:
    """Name each near duplicate. One that agrees is left out if the row's exact copies are named already."""
    for twin in twins:
        if twin.conflicts or ("seen_in_training" if twin.in_reference else "duplicate") not in flags:
            place = "training row" if twin.in_reference else "ID"
            label = "" if twin.label is None else f", which is labelled {twin.label}"
            yield f"It is a near duplicate of {place} {twin.id}{label}."
