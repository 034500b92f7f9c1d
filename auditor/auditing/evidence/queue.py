"""Chooses the rows that the report and the review sheet show, in which order and under which heading."""

from typing import NamedTuple, TypeVar, cast

import polars as pl
from polars import selectors

from auditor.auditing.evidence.rechecked import RECHECK, with_recheck
from auditor.auditing.evidence.selections import REASON_KINDS, selection_key
from auditor.checks.verdict.judgement import Judgement
from auditor.core.phrases import topic_name
from auditor.core.records.evidence import FLAG_SCORES
from auditor.core.records.rows import SLICE
from auditor.data.texts import unshared
from auditor.stats.row_selector import OUTVOTED, SUSPECT, RowKind, RowQueries, RowSelector
from auditor.stats.table import LABEL_ERROR_SCORE, NEAR_FLAGS, in_parts

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
RANKED_FLAGS = cast(tuple[RowKind, ...], tuple(FLAG_SCORES))
RANKED_BY = FLAG_SCORES | {"unknown_label": "credibility", "unanswered": "credibility"}
"""The column that ranks each kind of row. For all others it is `label_error_score`."""
FLAGGED_SHOWN = 300
SAMPLED_KINDS: tuple[RowKind, ...] = (
    *REASON_KINDS,
    "duplicate",
    "seen_in_training",
    *cast(tuple[RowKind, ...], NEAR_FLAGS),
)
SAMPLE_SHOWN, SHOWN_PER_CLASS = 20, 3
"""A few rows of each kind and class are shown, so that whatever the report counts can be looked at."""
CLASS_CANDIDATES = 2_000
FINDING_TURNS, SUSPECT_TURNS, LABEL_AUDIT_TURNS = 6, 4, 40
CONFLICT_TURNS = 2
TOPIC_QUEUED, TOPIC_SHOWN = 5, 30
WITHOUT_SECTION = ("all", "slice", "logged_differs", "topic")
"""A finding group about such rows gets no section of its own. Each topic gets one instead."""
OVERTURNED, UPHELD_SUSPECT = RECHECK == "overturned", (RECHECK == "upheld") & SUSPECT


class Section(NamedTuple):
    """The rows under one heading. In each round, it puts the next `turns` rows of `to_review` into the sheet."""

    heading: str
    rows: pl.DataFrame
    to_review: pl.DataFrame
    turns: int
    selection: str | None = None  # the key that counts all such rows in the file
    finding_group: int | None = None

    def listed(self) -> pl.DataFrame:
        return self.rows.with_columns(
            group=pl.lit(self.heading),
            group_selection=pl.lit(self.selection, pl.String),
            story=pl.lit(self.finding_group, pl.Int32),
        )


def _worst_first(rows: Frame, where: pl.Expr, kind: RowKind = "all") -> Frame:
    score = RANKED_BY.get(kind, "label_error_score")
    return rows.filter(where).sort(score, "row", descending=[True, False], nulls_last=True)


def _worst_of_kind(rows: Frame, kind: RowKind, queries: RowQueries) -> Frame:
    return _worst_first(rows, RowSelector(kind).counted(queries), kind)


def _rank_within(*columns: str | pl.Expr) -> pl.Expr:
    return pl.int_range(pl.len()).over(columns)


def _first_of_each(rows: Frame, values: pl.Expr, count: int) -> Frame:
    """Return the numbers of the first `count` rows with each value, in turns. A row may have a list of values."""
    lines = rows.select("row", value=pl.concat_list(values)).explode("value").drop_nulls()
    ranked = lines.with_columns(rank=_rank_within("value")).filter(pl.col("rank") < count)
    return ranked.sort("rank", maintain_order=True).select("row")


def candidates(queries: RowQueries, budget: int, typical: list[int]) -> pl.DataFrame:
    """Return the few rows that might be shown. A topic's `typical` rows have their index in the column `typical`.

    Of equal rows only the first can be picked, since a burst of one text must not fill the review sheet.
    """
    rows = with_recheck(queries.table.scan().drop(selectors.contains(":") - selectors.starts_with(SLICE)))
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
    per_class = max(1, min(budget + 5, CLASS_CANDIDATES // len(queries.table.classes)))
    picks = [_worst_of_kind(lazy, kind, queries).head(per_kind) for kind in (*RANKED_FLAGS, *SAMPLED_KINDS)]
    picks.append(_worst_first(lazy, OUTVOTED).head(per_kind))
    picks.append(_worst_first(lazy, OVERTURNED).head(FLAGGED_SHOWN))
    ranked = _worst_of_kind(lazy, "all", queries)
    picks += [_first_of_each(ranked, classes, per_class) for classes in queries.errors_by_class()]
    picks += [_first_of_each(ranked, classes, SHOWN_PER_CLASS) for classes in queries.class_facets().values()]
    picked = pl.concat([pick.select("row") for pick in picks]).collect(engine="in-memory")["row"]
    return rows.filter(pl.col("row").is_in(picked.implode()))


def arrange(
    rows: pl.DataFrame, judgement: Judgement, budget: int, queries: RowQueries, *, label_audit: bool
) -> pl.DataFrame:
    """Return the candidates to show, those of the review sheet first.

    Each gets a heading in `group`, its finding group's index in `story`, and its number in the sheet in `queue`.
    """
    sections = _sections(rows, judgement, queries, label_audit)
    listed = pl.concat(section.listed() for section in sections).unique("row", keep="first", maintain_order=True)
    queued = pl.col("row").is_in(_queued_rows(sections, budget).implode())
    rest = listed.filter(~queued)
    picks = [
        *(_worst_of_kind(rest, flag, queries).head(FLAGGED_SHOWN) for flag in RANKED_FLAGS),
        *(_worst_of_kind(listed, kind, queries).head(SAMPLE_SHOWN) for kind in SAMPLED_KINDS),
        rest.filter(OVERTURNED).head(FLAGGED_SHOWN),
        rest.filter(pl.col("story").is_not_null(), _rank_within("story") < SAMPLE_SHOWN),
        rest.filter(pl.col("topic").is_not_null(), _rank_within("topic") < TOPIC_SHOWN),
    ]
    ranked, pair = _worst_of_kind(listed, "all", queries), queries.confused_pair()
    by_class = (*queries.errors_by_class(), *queries.class_facets().values())
    picks += [_first_of_each(ranked, classes, SHOWN_PER_CLASS).head(FLAGGED_SHOWN) for classes in by_class]
    common_pairs = ranked.filter(pl.len().over(pair) >= SHOWN_PER_CLASS)
    picks.append(_first_of_each(common_pairs, pair, SHOWN_PER_CLASS).head(FLAGGED_SHOWN))
    picked = pl.concat(pick["row"] for pick in picks)
    in_sheet = listed.filter(queued).with_columns(queue=pl.int_range(pl.len()) + 1)
    return pl.concat([in_sheet, rest.filter(pl.col("row").is_in(picked.implode()))], how="diagonal")


def _queued_rows(sections: list[Section], budget: int) -> pl.Series:
    """Return the numbers of the review sheet's rows, as the sections take turns. Rechecked rows are left out."""
    offered = pl.concat(
        section.to_review.filter(RECHECK.is_null())
        .select("row")
        .with_columns(heading=pl.lit(section.heading), turns=section.turns)
        for section in sections
    )
    offered = offered.filter(pl.col("turns") > 0).unique("row", keep="first", maintain_order=True)
    rounds = (_rank_within("heading") + 1) / pl.col("turns")
    return offered.sort(rounds, maintain_order=True)["row"].head(budget)


def _sections(rows: pl.DataFrame, judgement: Judgement, queries: RowQueries, label_audit: bool) -> list[Section]:
    """Return the sections by priority. A row that is in several is listed in the first."""
    new = tuple(index for index, topic in enumerate(judgement.topics) if topic.kind == "new")
    weak = range(len(new), len(judgement.topics))
    others = rows.filter(~RowSelector("topic", topics=new).counted(queries).fill_null(False))  # a few represent a topic

    def worst(where: pl.Expr, kind: RowKind) -> pl.DataFrame:
        if kind == "unfamiliar":  # a row whose label fits needs a reviewer less
            return pl.concat([_worst_first(others, where & OUTVOTED), _worst_first(others, where & ~OUTVOTED, kind)])
        return _worst_first(others, where, kind)

    def section(selector: RowSelector, heading: str, turns: int, index: int | None = None) -> Section:
        counted, reviewed = (worst(mask(queries), selector.kind) for mask in (selector.counted, selector.reviewed))
        key = selection_key(selector.kind) if index is None else f"story:{index}"
        return Section(heading, counted, reviewed, turns, key, index)

    def unqueued(heading: str, rows: pl.DataFrame) -> Section:
        return Section(heading, rows, rows, 0)

    findings = [_topic_section(rows, judgement, topic, queries) for topic in new]
    findings += [
        section(group.rows, judgement.stories[index].title, FINDING_TURNS, index)
        for index, group in enumerate(judgement.groups)
        if group.counts and group.rows.kind not in WITHOUT_SECTION
    ]
    findings.append(section(RowSelector("unanswered"), "Answers that match no class", 1))
    suspect_turns = LABEL_AUDIT_TURNS if label_audit else SUSPECT_TURNS
    suspects = section(RowSelector("suspect_label"), "Suspect labels", suspect_turns)
    conflicts = section(RowSelector("conflicting_label"), "Near duplicates with different labels", CONFLICT_TURNS)
    return [
        unqueued("Labels that the recheck overturned", _worst_first(rows, OVERTURNED)),
        unqueued("Labels that looked suspect, and that the recheck upheld", _worst_first(rows, UPHELD_SUSPECT)),
        *([suspects, *findings] if label_audit else [*findings, suspects]),
        conflicts._replace(to_review=_one_for_each_twin(conflicts.to_review)),
        unqueued(
            "Next in the ranking, below the threshold for a suspect label", suspects.to_review.filter(RECHECK.is_null())
        ),
        section(RowSelector("unfamiliar"), "Out-of-distribution rows", 1),
        section(RowSelector("ambiguous"), "Ambiguous rows", 1),
        *(_topic_section(rows, judgement, topic, queries) for topic in weak),
        section(RowSelector("uncovered"), "Rows whose label is not in the prediction set", 0),
        unqueued("Other rows", _worst_of_kind(rows, "all", queries)),
    ]


def _one_for_each_twin(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the first of the rows that share a twin, so that one odd label does not queue a whole template."""
    if "twin_row" not in rows:
        return rows
    return rows.filter(pl.col("twin_row").is_first_distinct() | pl.col("twin_row").is_null())


def _topic_section(rows: pl.DataFrame, judgement: Judgement, topic: int, queries: RowQueries) -> Section:
    """Return a topic's rows, of which the sheet takes only a few."""
    rows = rows.filter(RowSelector("topic", topics=(topic,)).counted(queries))
    rows = rows.sort("typical", LABEL_ERROR_SCORE, "row", descending=[False, True, False], nulls_last=True)
    index = next((index for index, group in enumerate(judgement.groups) if topic in group.rows.topics), None)
    if index is None:
        heading, turns, key = f"Predictions are often wrong on: {topic_name(judgement.topics[topic], topic)}", 1, None
        rows = rows.filter(queries.wrong())
    else:
        heading, key = judgement.stories[index].title, f"story:{index}"
        turns = 0 if judgement.groups[index].waived else FINDING_TURNS
    return Section(
        heading,
        rows.head(TOPIC_SHOWN),
        rows.head(TOPIC_SHOWN).filter(RECHECK.is_null()).head(TOPIC_QUEUED),
        turns,
        key,
        index,
    )
