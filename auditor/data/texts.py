"""The forms of row texts: truncated, joined with their pairs, or split into terms."""

import numpy as np
import polars as pl

from auditor.conformal.naive_bayes import CHARACTERS_READ
from auditor.core.records.evidence import TEXT_SHOWN
from auditor.core.records.rows import Array


def with_truncated_texts(frame: pl.DataFrame) -> pl.DataFrame:
    """Truncate long texts to what a report can show, and end them with an ellipsis."""
    texts = [pl.col(name) for name in ("text", "text_pair", "answer") if name in frame]
    return frame.with_columns(
        pl.when(text.str.len_chars() > TEXT_SHOWN).then(text.str.head(TEXT_SHOWN - 1) + "…").otherwise(text)
        for text in texts
    )


def joined_texts(frame: pl.DataFrame) -> pl.Series:
    """Return each row's text, or its pair as one text. It is null where the row has none."""
    texts = pl.col("^text(_pair)?$").replace("", None)
    return frame.select(pl.concat_str(texts, separator=" | ", ignore_nulls=True).replace("", None)).to_series()


def text_starts(frame: pl.DataFrame) -> Array:
    texts = joined_texts(frame) if "text_pair" in frame else frame["text"]
    return np.array(texts.str.head(CHARACTERS_READ).to_list(), object)


def unshared(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a copy that shares no buffer. A picked text would otherwise keep all its shard's texts in memory."""
    return pl.DataFrame(frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
