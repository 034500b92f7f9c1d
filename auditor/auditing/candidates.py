"""The few rows of a file that a report might show. Picking from picks gives the same rows, so shards merge."""

from typing import TypeVar

import numpy as np
import polars as pl

from auditor.records.rows import UNKNOWN, Array, Encoded

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
FLAGGED_SHOWN = 300
CLASS_ROWS = 2_000
RANKED_BY = {"suspect_label": "label_error_score", "unfamiliar": "novelty_score", "ambiguous": "ambiguity_score"}

DOUBT = pl.col("label_error_score")
DOUBTED = DOUBT.is_not_null() & (
    pl.col("suggested_label").is_not_null() | pl.col("flags").list.contains("suspect_label")
)
MISSED = DOUBT.is_not_null() & ~pl.col("prediction_set").list.contains(pl.col("label"))
IS_UNKNOWN = pl.col("class") == UNKNOWN
UNANSWERED = pl.col("unanswered")


def flagged(flag: str) -> pl.Expr:
    return pl.col("flags").list.contains(flag)


def worst(rows: Frame, where: pl.Expr, score: str = "label_error_score") -> Frame:
    return rows.filter(where).sort(score, "row", descending=[True, False], nulls_last=True)


def pick(rows: pl.DataFrame, budget: int, classes: int) -> pl.DataFrame:
    """Lazily, so that only the columns which rank are sorted."""
    most, each, lazy = budget + FLAGGED_SHOWN, max(1, min(budget + 5, CLASS_ROWS // classes)), rows.lazy()
    picks = [worst(lazy, flagged(flag), score).head(most) for flag, score in RANKED_BY.items()]
    picks += [worst(lazy, DOUBTED).head(most), worst(lazy, IS_UNKNOWN, "credibility").head(most)]
    picks.append(worst(lazy, UNANSWERED, "credibility").head(most))
    picks.append(worst(lazy, DOUBT.is_not_null()).filter(pl.int_range(pl.len()).over("class") < each))
    picked = pl.concat([each.select("row") for each in picks]).collect(engine="in-memory")["row"]
    return rows.filter(pl.col("row").is_in(picked.implode()))


def whole_rows(
    table: pl.DataFrame, frame: pl.DataFrame, labels: Array, encoded: Encoded, places: Array, *, redact: bool
) -> pl.DataFrame:
    """Some of the table's rows, with all that finding their neighbours and showing them takes."""
    texts = {
        name: pl.lit(None, pl.String) if redact or name not in frame else frame[name].gather(places)
        for name in ("text", "text_pair")
    }
    numbers = {name: getattr(encoded, name) for name in ("logits", "vectors")}
    arrays = [pl.Series(name, array[places]) for name, array in numbers.items() if array is not None]
    return table[places].with_columns(
        pl.Series("class", labels[places]), *arrays, unanswered=encoded.unanswered[places], **texts
    )


def candidate_places(table: pl.DataFrame, labels: Array, encoded: Encoded, first: Array, budget: int) -> Array:
    """Only the `first` of equal rows can be one: a burst of one text must not fill the review sheet."""
    light = table.with_columns(pl.Series("class", labels), place=np.arange(table.height), unanswered=encoded.unanswered)
    return pick(light.filter(first), budget, encoded.logits.shape[1])["place"].to_numpy()
