"""Rows that are held in memory: encoded, and with their texts cut to what a report can show."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from auditor.records.evidence import TEXT_SHOWN
from auditor.records.rows import Array, Encoded
from auditor.scores.answer_head import with_answer_logits
from auditor.scores.wording import CHARACTERS_READ


@dataclass(frozen=True)
class EncodedRows:
    """Encoded rows in the order of their keys, so that a file's row order changes nothing."""

    frame: pl.DataFrame  # as in Rows, with long texts cut, and each row's number in its file as `row`
    keys: Array
    labels: Array
    encoded: Encoded

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, mask: Array) -> "EncodedRows":
        if mask.all():
            return self
        return EncodedRows(self.frame.filter(mask), self.keys[mask], self.labels[mask], self.encoded.take(mask))

    def with_answer_head(self, head: dict[str, Array]) -> "EncodedRows":
        return replace(self, encoded=with_answer_logits(head, self.encoded))

    def with_logits(self, logits: Array) -> "EncodedRows":
        return replace(self, encoded=replace(self.encoded, logits=logits))


def shortened(frame: pl.DataFrame) -> pl.DataFrame:
    """Cut long texts, and show that they were cut."""
    texts = [pl.col(name) for name in ("text", "text_pair", "answer") if name in frame]
    return frame.with_columns(
        pl.when(text.str.len_chars() > TEXT_SHOWN).then(text.str.head(TEXT_SHOWN - 1) + "…").otherwise(text)
        for text in texts
    )


def joined(frame: pl.DataFrame) -> pl.Series:
    """Each row's text, or its pair as one text; null where it has none."""
    texts = pl.col("^text(_pair)?$").replace("", None)
    return frame.select(pl.concat_str(texts, separator=" | ", ignore_nulls=True).replace("", None)).to_series()


def text_starts(frame: pl.DataFrame) -> Array:
    texts = joined(frame) if "text_pair" in frame else frame["text"]
    return np.array(texts.str.head(CHARACTERS_READ).to_list(), object)


def unshared(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy that shares no buffer: a picked text would otherwise keep all its shard's texts in memory."""
    return pl.DataFrame(frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
