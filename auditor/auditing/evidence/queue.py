"""Decides which rows go into the review sheet, in which order and under which heading."""

from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.auditing.evidence.candidates import (
    FLAGGED_SHOWN,
    OTHER_KINDS,
    OTHERS_SHOWN,
    RANKED_FLAGS,
    first_of_other_kinds,
    rank_within,
    worst,
    worst_of_kind,
)
from auditor.checks.verdict.judgement import Judgement
from auditor.core.phrases import topic_name
from auditor.stats.row_selector import LABEL, PREDICTED, RowQueries, RowSelector
from auditor.stats.table import HAS_SUSPECT_LABEL, LABEL_ERROR_SCORE

FINDING_TURNS, DOUBTED_TURNS = 6, 4
UNCOVERED_A_CLASS, TOPIC_QUEUED, TOPIC_SHOWN = 3, 5, 30
WITHOUT_SECTION = ("all", "slice", "logged_differs", "topic")
"""A finding group about such rows gets no section of its own. Each topic gets one instead."""


class Section(NamedTuple):
    """Rows under one heading, worst first."""

    rows: pl.DataFrame
    heading: str
    turns: int  # how many rows it queues in each round; with 0, only the report shows its rows
    finding_group: int | None = None


def arrange(rows: pl.DataFrame, judgement: Judgement, budget: int, queries: RowQueries) -> pl.DataFrame:
    """Return the candidates to show, those of the review sheet first.

    Each gets a heading in `group`, its finding group's index in `story`, and its number in the sheet in `queue`.
    """
    sections = [
        section.with_columns(group=pl.lit(heading), story=pl.lit(finding_group, pl.Int32), turns=float(turns))
        for section, heading, turns, finding_group in _sections(rows, judgement, queries)
    ]
    listed = pl.concat(sections).unique("row", keep="first", maintain_order=True)
    rounds = listed.select((rank_within("group", "story", "turns") + 1) / pl.col("turns")).to_series().to_numpy()
    queued = np.zeros(listed.height, bool)
    queued[np.argsort(rounds, kind="stable")[: min(budget, np.isfinite(rounds).sum())]] = True
    rest = listed.filter(~queued)
    shown = [
        listed.filter(queued).with_columns(queue=pl.int_range(pl.len()) + 1),
        *(worst_of_kind(rest, flag, queries).head(FLAGGED_SHOWN) for flag in RANKED_FLAGS),
        *first_of_other_kinds(rest, queries),
        rest.filter(pl.col("story").is_not_null(), rank_within("story") < OTHERS_SHOWN),
        rest.filter(pl.col("topic").is_not_null(), pl.col("turns") == 0),
        worst_of_kind(rest, "uncovered", queries)
        .filter(rank_within("at_issue") < UNCOVERED_A_CLASS)
        .head(FLAGGED_SHOWN),
    ]
    return pl.concat(shown, how="diagonal").unique("row", keep="first", maintain_order=True)


def _sections(rows: pl.DataFrame, judgement: Judgement, queries: RowQueries) -> list[Section]:
    """Return the sections by priority. A row that is in several is listed in the first."""
    new = tuple(index for index, topic in enumerate(judgement.topics) if topic.kind == "new")
    weak = range(len(new), len(judgement.topics))
    others = rows.filter(~RowSelector("topic", topics=new).counted(queries).fill_null(False))  # a few represent a topic

    def to_review(selector: RowSelector) -> pl.DataFrame:
        where = selector.reviewed(queries)
        if selector.kind == "unfamiliar":  # a row whose label fits needs a reviewer less
            return pl.concat(
                [worst(others, where & HAS_SUSPECT_LABEL), worst(others, where & ~HAS_SUSPECT_LABEL, "unfamiliar")]
            )
        return worst(others, where, selector.kind)

    of_other_kinds = others.filter(pl.any_horizontal(RowSelector(kind).counted(queries) for kind in OTHER_KINDS))
    return [
        *(section for topic in new for section in _topic_sections(rows, judgement, topic, queries)),
        *(
            Section(to_review(group.rows), judgement.stories[index].title, FINDING_TURNS, index)
            for index, group in enumerate(judgement.groups)
            if group.counts and group.rows.kind not in WITHOUT_SECTION
        ),
        Section(to_review(RowSelector("unanswered")), "Answers that match no class", 1),
        Section(to_review(RowSelector("doubted")), "Labels worth a second look", DOUBTED_TURNS),
        Section(to_review(RowSelector("unfamiliar")), "Out-of-distribution rows", 1),
        Section(to_review(RowSelector("ambiguous")), "Ambiguous rows", 1),
        *(section for topic in weak for section in _topic_sections(rows, judgement, topic, queries)),
        Section(worst_of_kind(others, "uncovered", queries), "Rows whose label is not in the prediction set", 0),
        Section(of_other_kinds, "Other rows that the report counts", 0),
    ]


def _topic_sections(rows: pl.DataFrame, judgement: Judgement, topic: int, queries: RowQueries) -> list[Section]:
    """Return a topic's few rows for the sheet, and then more that only the report shows."""
    rows = rows.filter(RowSelector("topic", topics=(topic,)).reviewed(queries))
    rows = rows.sort("typical", LABEL_ERROR_SCORE, "row", descending=[False, True, False], nulls_last=True)
    index = next((index for index, group in enumerate(judgement.groups) if topic in group.rows.topics), None)
    if index is None:
        heading, turns = f"The model is often wrong on: {topic_name(judgement.topics[topic], topic)}", 1
        rows = rows.filter(LABEL != PREDICTED)
    else:
        heading, turns = judgement.stories[index].title, 0 if judgement.groups[index].waived else FINDING_TURNS
    return [Section(rows.head(TOPIC_QUEUED), heading, turns, index), Section(rows.head(TOPIC_SHOWN), heading, 0, index)]
