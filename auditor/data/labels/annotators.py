"""Files that repeat a row for each annotator, or for each label that was asked about. The repeats become one row."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.rows import Array, Rows
from auditor.data.files.names import plain
from auditor.data.labels.cells import agreed_label

_ANNOTATOR = re.compile(
    r"(annotator|rater|worker|labell?er|coder|judge)(id|name|email)?|(annotated|labell?ed)by|taskhash"
)
_ANYBODY = re.compile(r"(reviewer|user|session)(id|name|email)?|(reviewed|completed|created)by")
"""These may also have written the text, so they count only where ids tell which rows are the same."""
INPUT_HASH = "_input_hash"
"""Prodigy's, which is the same for all questions about one text."""


def annotator_columns(names: Iterable[str], *, has_ids: bool) -> list[str]:
    return [
        name for name in names if _ANNOTATOR.fullmatch(plain(name)) or (has_ids and _ANYBODY.fullmatch(plain(name)))
    ]


@dataclass(frozen=True)
class MergedRows:
    kept: Array  # for each row of the file, whether it is the first of its kind
    firsts: Array  # the rows that are repeated later, in order
    labels: pl.Series  # what their annotators agree on

    def apply(self, rows: Rows, start: int) -> Rows:
        """`rows` start where the file has them, and the result starts at `start`."""
        low, high = np.searchsorted(self.firsts, [rows.start, rows.start + len(rows)]).tolist()
        labels = rows.frame["label"].clone().scatter(self.firsts[low:high] - rows.start, self.labels[low:high])
        merged = Rows(start, rows.frame.with_columns(label=labels), rows.logits, rows.embeddings)
        return merged.take(np.flatnonzero(self.kept[rows.start : rows.start + len(rows)]))


def merge_rows(marks: pl.DataFrame, labels: Callable[[], Iterator[Rows]], *, has_ids: bool) -> MergedRows | None:
    """`marks` has hashes of each row's `content` and `annotator`. None means that no row is repeated in this way.

    Without ids, an annotator who meets a text twice shows that equal texts are different rows.
    """
    pairs = marks.n_unique()
    if pairs == marks["content"].n_unique() or (pairs < marks.height and not has_ids):
        return None
    repeated = marks["content"].is_duplicated()
    given = pl.concat(rows.frame["label"].filter(repeated.slice(rows.start, len(rows))) for rows in labels())
    rows = marks.with_row_index("row").filter(repeated).with_columns(label=given)
    groups = rows.group_by("content", maintain_order=True).agg(pl.col("row").first(), "label")
    agreed = pl.Series([agreed_label(each) for each in groups["label"].to_list()], dtype=pl.String)
    return MergedRows(
        marks["content"].is_first_distinct().to_numpy(), groups["row"].to_numpy().astype(np.int64), agreed
    )


def row_marks(rows: Rows, others: pl.DataFrame, *, has_ids: bool) -> pl.DataFrame:
    """`others` has the columns of annotators, and perhaps INPUT_HASH."""
    content = rows.frame.select(pl.col("^(text|text_pair)$"), *["id"] * has_ids, *others.select(f"^{INPUT_HASH}$"))
    if rows.logits is not None:
        content = content.with_columns(first=rows.logits[:, 0], last=rows.logits[:, -1])
    return pl.DataFrame(
        {"content": content.hash_rows(), "annotator": others.drop(INPUT_HASH, strict=False).hash_rows()}
    )
