"""Chooses the rows that the report and the review sheet show, in which order and under which heading."""

from typing import TypeVar

import numpy as np
import polars as pl
from polars import selectors

from auditor.checks.verdict.judgement import Judgement
from auditor.core.phrases import topic_name
from auditor.core.records.rows import SLICE
from auditor.data.texts import unshared
from auditor.stats.row_selector import HAS_KNOWN_LABEL, LABEL, PREDICTED, RowKind, RowQueries, RowSelector
from auditor.stats.table import HAS_SUSPECT_LABEL, LABEL_ERROR_SCORE, in_parts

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
FINDING_TURNS, SUSPECT_TURNS = 6, 4
UNCOVERED_PER_CLASS, TOPIC_QUEUED, TOPIC_SHOWN = 3, 5, 30
WITHOUT_SECTION = ("all", "slice", "logged_differs", "topic")
"""A finding group about such rows gets no section of its own. Each topic gets one instead."""


def _worst_first(rows: Frame, where: pl.Expr, kind: RowKind = "all") -> Frame:
    score = RANKED_BY.get(kind, "label_error_score")
    return rows.filter(where).sort(score, "row", descending=[True, False], nulls_last=True)


def _worst_of_kind(rows: Frame, kind: RowKind, queries: RowQueries) -> Frame:
    return _worst_first(rows, RowSelector(kind).counted(queries), kind)


def _first_of_other_kinds(rows: Frame, queries: RowQueries) -> list[Frame]:
    return [rows.filter(RowSelector(kind).counted(queries)).head(OTHERS_SHOWN) for kind in OTHER_KINDS]


def _rank_within(*columns: str) -> pl.Expr:
    return pl.int_range(pl.len()).over(columns)


def candidates(queries: RowQueries, budget: int, typical: list[int]) -> pl.DataFrame:
    """Return the few rows that might be shown. A topic's `typical` rows have their index in the column `typical`.

    Of equal rows only the first can be picked, since a burst of one text must not fill the review sheet.
    """
    rows = queries.table.scan().drop(selectors.contains(":") - selectors.starts_with(SLICE))
    rows = rows.with_columns(wrong=queries.wrong(), at_issue=queries.label_at_issue())
    kept = rows.head(0).collect()
    for part in in_parts(rows):
        kept = unshared(_pick_worst(pl.concat([kept, part.filter("distinct").collect()]), budget, queries))
    if typical:
        kept = pl.concat([kept, rows.filter(pl.col("row").is_in(typical)).collect(engine="streaming")])
    index = pl.col("row").replace_strict(typical, range(len(typical)), default=None, return_dtype=pl.Int64)
    return kept.unique("row", keep="first", maintain_order=True).with_columns(typical=index)


def _pick_worst(rows: pl.DataFrame, budget: int, queries: RowQueries) -> pl.DataFrame:
    """Return the worst rows of each kind and class. Picking again from the picks gives the same rows."""
    lazy, per_kind = rows.lazy(), budget + FLAGGED_SHOWN  # lazy, so that only the ranking columns are sorted
    per_class = max(1, min(budget + 5, CLASS_ROWS // len(queries.table.classes)))
    wrong = _worst_first(lazy, pl.col("wrong"))
    picks = [_worst_of_kind(lazy, kind, queries).head(per_kind) for kind in {*RANKED_FLAGS, *RANKED_BY}]
    picks += [_worst_first(lazy, HAS_SUSPECT_LABEL).head(per_kind), wrong.head(per_kind)]
    picks += _first_of_other_kinds(lazy, queries)
    picks.append(_worst_first(lazy, HAS_KNOWN_LABEL).filter(_rank_within("at_issue") < per_class))
    for labels in queries.wrong_labels():
        by_label = wrong.select("row", name=labels).explode("name").drop_nulls()
        picks.append(by_label.filter(_rank_within("name") < per_class))
    picked = pl.concat([pick.select("row") for pick in picks]).collect(engine="in-memory")["row"]
    return rows.filter(pl.col("row").is_in(picked.implode()))


def arrange(rows: pl.DataFrame, judgement: Judgement, budget: int, queries: RowQueries) -> pl.DataFrame:
    """Return the candidates to show, those of the review sheet first.

    Each gets a heading in `group`, its finding group's index in `story`, and its number in the sheet in `queue`.
    """
    listed = pl.concat(_sections(rows, judgement, queries)).unique("row", keep="first", maintain_order=True)
    rounds = listed.select((_rank_within("group", "story", "turns") + 1) / pl.col("turns")).to_series().to_numpy()
    queued = np.zeros(listed.height, bool)
    queued[np.argsort(rounds, kind="stable")[: min(budget, np.isfinite(rounds).sum())]] = True
    rest = listed.filter(~queued)
    uncovered = _worst_of_kind(rest, "uncovered", queries)
    shown = [
        listed.filter(queued).with_columns(queue=pl.int_range(pl.len()) + 1),
        *(_worst_of_kind(rest, flag, queries).head(FLAGGED_SHOWN) for flag in RANKED_FLAGS),
        *_first_of_other_kinds(rest, queries),
        rest.filter(pl.col("story").is_not_null(), _rank_within("story") < OTHERS_SHOWN),
        rest.filter(pl.col("topic").is_not_null(), pl.col("turns") == 0),
        uncovered.filter(_rank_within("at_issue") < UNCOVERED_PER_CLASS).head(FLAGGED_SHOWN),
    ]
    return pl.concat(shown, how="diagonal").unique("row", keep="first", maintain_order=True)


def _section(rows: pl.DataFrame, heading: str, turns: int, finding_group: int | None = None) -> pl.DataFrame:
    """Put rows under a heading. The section queues `turns` rows in each round; with 0, only the report shows them."""
    return rows.with_columns(group=pl.lit(heading), story=pl.lit(finding_group, pl.Int32), turns=float(turns))


def _sections(rows: pl.DataFrame, judgement: Judgement, queries: RowQueries) -> list[pl.DataFrame]:
    """Return the sections by priority. A row that is in several is listed in the first."""
    new = tuple(index for index, topic in enumerate(judgement.topics) if topic.kind == "new")
    weak = range(len(new), len(judgement.topics))
    others = rows.filter(~RowSelector("topic", topics=new).counted(queries).fill_null(False))  # a few represent a topic

    def to_review(selector: RowSelector) -> pl.DataFrame:
        where = selector.reviewed(queries)
        if selector.kind == "unfamiliar":  # a row whose label fits needs a reviewer less
            suspect = _worst_first(others, where & HAS_SUSPECT_LABEL)
            return pl.concat([suspect, _worst_first(others, where & ~HAS_SUSPECT_LABEL, "unfamiliar")])
        return _worst_first(others, where, selector.kind)

    of_other_kinds = others.filter(pl.any_horizontal(RowSelector(kind).counted(queries) for kind in OTHER_KINDS))
    return [
        *(section for topic in new for section in _topic_sections(rows, judgement, topic, queries)),
        *(
            _section(to_review(group.rows), judgement.stories[index].title, FINDING_TURNS, index)
            for index, group in enumerate(judgement.groups)
            if group.counts and group.rows.kind not in WITHOUT_SECTION
        ),
        _section(to_review(RowSelector("unanswered")), "Answers that match no class", 1),
        _section(to_review(RowSelector("doubted")), "Labels worth a second look", SUSPECT_TURNS),
        _section(to_review(RowSelector("unfamiliar")), "Out-of-distribution rows", 1),
        _section(to_review(RowSelector("ambiguous")), "Ambiguous rows", 1),
        *(section for topic in weak for section in _topic_sections(rows, judgement, topic, queries)),
        _section(_worst_of_kind(others, "uncovered", queries), "Rows whose label is not in the prediction set", 0),
        _section(of_other_kinds, "Other rows that the report counts", 0),
    ]


def _topic_sections(rows: pl.DataFrame, judgement: Judgement, topic: int, queries: RowQueries) -> list[pl.DataFrame]:
    """Return a topic's few rows for the sheet, and then more that only the report shows."""
    rows = rows.filter(RowSelector("topic", topics=(topic,)).reviewed(queries))
    rows = rows.sort("typical", LABEL_ERROR_SCORE, "row", descending=[False, True, False], nulls_last=True)
    index = next((index for index, group in enumerate(judgement.groups) if topic in group.rows.topics), None)
    if index is None:
        heading, turns = f"The model is often wrong on: {topic_name(judgement.topics[topic], topic)}", 1
        rows = rows.filter(LABEL != PREDICTED)
    else:
        heading, turns = judgement.stories[index].title, 0 if judgement.groups[index].waived else FINDING_TURNS
    queued, shown = rows.head(TOPIC_QUEUED), rows.head(TOPIC_SHOWN)
    return [_section(queued, heading, turns, index), _section(shown, heading, 0, index)]
