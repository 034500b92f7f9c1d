"""These are the few rows of a file that a report might show. Picking from picks gives the same rows."""

from typing import TypeVar

import polars as pl
from polars import selectors

from auditor.core.records.rows import SLICE
from auditor.data.texts import unshared
from auditor.stats.queries import LABEL, RowQueries
from auditor.stats.table import DOUBT, DOUBTED, RowTable, flagged, in_parts

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
FLAGGED_SHOWN = 300
CLASS_ROWS = 2_000
RANKED_BY = {"suspect_label": "label_error_score", "unfamiliar": "novelty_score", "ambiguous": "ambiguity_score"}

IS_UNKNOWN = pl.col("label").is_not_null() & DOUBT.is_null()
UNANSWERED = pl.col("unanswered")
JUDGED = pl.col("judged")
OTHERS = (flagged("duplicate"), flagged("seen_in_training"), pl.col("predicted") != JUDGED)
OTHERS_SHOWN = 20
"""These rows need no review. A few of each kind are shown, so that whatever the report counts can be looked at."""


def worst(rows: Frame, where: pl.Expr, score: str = "label_error_score") -> Frame:
    return rows.filter(where).sort(score, "row", descending=[True, False], nulls_last=True)


def candidates(table: RowTable, budget: int, typical: list[int]) -> pl.DataFrame:
    """Also takes the topics' `typical` rows, and gives each its place among those.

    Of equal rows only the first can be a candidate, since a burst of one text must not fill the review sheet.
    """
    rows = table.scan().drop(selectors.contains(":") - selectors.starts_with(SLICE))
    queries = RowQueries(table)
    rows = rows.with_columns(judged=queries.answer, wrong=queries.wrong(), at_issue=queries.at_issue())
    kept = rows.head(0).collect()
    for part in in_parts(rows):
        kept = unshared(_pick(pl.concat([kept, part.filter("distinct").collect()]), budget, len(table.classes)))
    if typical:
        kept = pl.concat([kept, rows.filter(pl.col("row").is_in(typical)).collect(engine="streaming")])
    place = pl.col("row").replace_strict(typical, range(len(typical)), default=None, return_dtype=pl.Int64)
    return kept.unique("row", keep="first", maintain_order=True).with_columns(typical=place)


def _pick(rows: pl.DataFrame, budget: int, classes: int) -> pl.DataFrame:
    """Picks lazily, so that only the columns which rank are sorted."""
    most, each, lazy = budget + FLAGGED_SHOWN, max(1, min(budget + 5, CLASS_ROWS // classes)), rows.lazy()
    picks = [worst(lazy, flagged(flag), score).head(most) for flag, score in RANKED_BY.items()]
    picks += [worst(lazy, DOUBTED).head(most), worst(lazy, IS_UNKNOWN, "credibility").head(most)]
    picks += [lazy.filter(where).head(OTHERS_SHOWN) for where in OTHERS]
    picks.append(worst(lazy, pl.col("wrong")).head(most))
    picks.append(worst(lazy, UNANSWERED, "credibility").head(most))
    picks.append(worst(lazy, DOUBT.is_not_null()).filter(pl.int_range(pl.len()).over("at_issue") < each))
    if rows.schema["label"] == pl.List:  # a wrong answer need not make a row's labels doubtful
        for side, other in ((LABEL, JUDGED), (JUDGED, LABEL)):
            lines = worst(lazy, pl.col("wrong")).select("row", name=side.list.set_difference(other)).explode("name")
            picks.append(lines.drop_nulls().filter(pl.int_range(pl.len()).over("name") < each))
    picked = pl.concat([each.select("row") for each in picks]).collect(engine="in-memory")["row"]
    return rows.filter(pl.col("row").is_in(picked.implode()))
