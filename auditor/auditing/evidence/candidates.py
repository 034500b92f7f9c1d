"""Picks the few rows of a file that a report might show. Picking again from the picks gives the same rows."""

from typing import TypeVar

import polars as pl
from polars import selectors

from auditor.core.records.rows import SLICE
from auditor.data.texts import unshared
from auditor.stats.row_selector import HAS_KNOWN_LABEL, RowKind, RowQueries, RowSelector
from auditor.stats.table import HAS_SUSPECT_LABEL, in_parts

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
FLAGGED_SHOWN = 300
CLASS_ROWS = 2_000
RANKED_FLAGS: tuple[RowKind, ...] = ("suspect_label", "unfamiliar", "ambiguous")
RANKED_BY: dict[RowKind, str] = {
    "unfamiliar": "novelty_score",
    "ambiguous": "ambiguity_score",
    "unknown_label": "credibility",
    "unanswered": "credibility",
}
"""The column that ranks each kind of row, where it is not `label_error_score`."""
OTHER_KINDS: tuple[RowKind, ...] = ("duplicate", "seen_in_training", "logged_differs")
OTHERS_SHOWN = 20
"""These rows need no review. A few of each kind are shown, so that whatever the report counts can be looked at."""


def worst(rows: Frame, where: pl.Expr, kind: RowKind = "all") -> Frame:
    """Return the matching rows, worst first by the score for their kind."""
    score = RANKED_BY.get(kind, "label_error_score")
    return rows.filter(where).sort(score, "row", descending=[True, False], nulls_last=True)


def worst_of_kind(rows: Frame, kind: RowKind, queries: RowQueries) -> Frame:
    return worst(rows, RowSelector(kind).counted(queries), kind)


def first_of_other_kinds(rows: Frame, queries: RowQueries) -> list[Frame]:
    return [rows.filter(RowSelector(kind).counted(queries)).head(OTHERS_SHOWN) for kind in OTHER_KINDS]


def rank_within(*columns: str) -> pl.Expr:
    return pl.int_range(pl.len()).over(columns)


def candidates(queries: RowQueries, budget: int, typical: list[int]) -> pl.DataFrame:
    """Return the picks and the topics' `typical` rows, with each row's index among those in the column `typical`.

    Of equal rows only the first can be picked, since a burst of one text must not fill the review sheet.
    """
    rows = queries.table.scan().drop(selectors.contains(":") - selectors.starts_with(SLICE))
    rows = rows.with_columns(wrong=queries.wrong(), at_issue=queries.label_at_issue())
    kept = rows.head(0).collect()
    for part in in_parts(rows):
        kept = unshared(_pick(pl.concat([kept, part.filter("distinct").collect()]), budget, queries))
    if typical:
        kept = pl.concat([kept, rows.filter(pl.col("row").is_in(typical)).collect(engine="streaming")])
    index = pl.col("row").replace_strict(typical, range(len(typical)), default=None, return_dtype=pl.Int64)
    return kept.unique("row", keep="first", maintain_order=True).with_columns(typical=index)


def _pick(rows: pl.DataFrame, budget: int, queries: RowQueries) -> pl.DataFrame:
    """Return the worst rows of each kind and class. The query is lazy, so that only the ranking columns are sorted."""
    lazy, per_kind = rows.lazy(), budget + FLAGGED_SHOWN
    per_class = max(1, min(budget + 5, CLASS_ROWS // len(queries.table.classes)))
    wrong = worst(lazy, pl.col("wrong"))
    picks = [worst_of_kind(lazy, kind, queries).head(per_kind) for kind in {*RANKED_FLAGS, *RANKED_BY}]
    picks += [worst(lazy, HAS_SUSPECT_LABEL).head(per_kind), wrong.head(per_kind), *first_of_other_kinds(lazy, queries)]
    picks.append(worst(lazy, HAS_KNOWN_LABEL).filter(rank_within("at_issue") < per_class))
    for labels in queries.wrong_labels():
        by_label = wrong.select("row", name=labels).explode("name").drop_nulls()
        picks.append(by_label.filter(rank_within("name") < per_class))
    picked = pl.concat([pick.select("row") for pick in picks]).collect(engine="in-memory")["row"]
    return rows.filter(pl.col("row").is_in(picked.implode()))
