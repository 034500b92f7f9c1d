"""Which rows go into the review sheet, in which order and under which heading."""

import numpy as np
import polars as pl

from auditor.auditing.evidence.candidates import (
    FLAGGED_SHOWN,
    IS_UNKNOWN,
    OTHERS,
    OTHERS_SHOWN,
    RANKED_BY,
    UNANSWERED,
    worst,
)
from auditor.checks.check import Review
from auditor.checks.verdict.judgement import Judgement
from auditor.core.phrases import topic_name
from auditor.core.records.result import Story
from auditor.stats.queries import RowQueries
from auditor.stats.table import DOUBT, DOUBTED, flagged

HEADINGS = {
    "suspect_label": "Labels worth a second look",
    "unfamiliar": "Out-of-distribution rows",
    "ambiguous": "Ambiguous rows",
    "unanswered": "Answers that match no class",
    "missed": "Rows whose label is not in the prediction set",
    "other": "Other rows that the report counts",
}
STORY_TURNS, DOUBTED_TURNS = 6, 4
"""Places that a group gets for each one that the unfamiliar or the ambiguous rows get, while it has rows left."""
MISSED_A_CLASS, TOPIC_QUEUED, TOPIC_SHOWN = 3, 5, 30


def _unfamiliar(rows: pl.DataFrame) -> pl.DataFrame:
    """Those whose label is in doubt come first: an odd text with a fitting label needs a person less."""
    odd = rows.filter(flagged("unfamiliar"))
    return pl.concat([worst(odd, DOUBTED), worst(odd, ~DOUBTED, "novelty_score")])


def _story_rows(rows: pl.DataFrame, story: Story, review: Review | None, queries: RowQueries) -> pl.DataFrame:
    inside = pl.col("label").is_in(story.classes)
    if review == "swapped":
        crossed = [
            (pl.col(name).is_in(story.classes) & (pl.col(name) != pl.col("label")))
            for name in ("predicted", "suggested_label")
        ]
        return worst(rows, inside & pl.any_horizontal(crossed))
    if review == "unfamiliar":
        return _unfamiliar(rows)
    if review == "unknown":
        return worst(rows, IS_UNKNOWN, "credibility")
    if review == "unanswered":
        return worst(rows, UNANSWERED, "credibility")
    if review == "missed":
        kinds = (queries.uncovered, queries.doubted, queries.passed_over)
        return worst(rows, pl.any_horizontal(kind(story.classes) for kind in kinds))
    if review == "disputed":
        return worst(rows, DOUBT.is_not_null() & queries.wrong(story.classes))
    return worst(rows, DOUBTED & ~flagged("unfamiliar"))


def _topic_groups(rows: pl.DataFrame, judgement: Judgement) -> list[tuple[pl.DataFrame, str, int | None, int]]:
    """For each topic its few rows for the sheet, and then others that the report alone shows."""
    stories = {
        judgement.findings[at].topic: place for place, story in enumerate(judgement.stories) for at in story.findings
    }
    groups = []
    for place, topic in enumerate(judgement.topics):
        own = rows.filter(pl.col("topic") == place).sort(
            "typical", DOUBT, "row", descending=[False, True, False], nulls_last=True
        )
        story, title = stories.get(place), f"The model is often wrong on: {topic_name(topic, place)}"
        if story is None:
            own, turns = own.filter(pl.col("label") != pl.col("predicted")), 1
        else:
            title, turns = judgement.stories[story].title, STORY_TURNS * (not judgement.stories[story].waived)
        groups += [(own.head(TOPIC_QUEUED), title, story, turns), (own.head(TOPIC_SHOWN), title, story, 0)]
    return groups


def arrange(rows: pl.DataFrame, judgement: Judgement, budget: int, queries: RowQueries) -> pl.DataFrame:
    """The candidates to show, with `group`, `story` (its place, or null) and `queue`: first the queue, then others."""
    new = [place for place, topic in enumerate(judgement.topics) if topic.kind == "new"]
    of_topics = _topic_groups(rows, judgement)
    rows = rows.filter(~pl.col("topic").is_in(new).fill_null(False))  # a few of them stand for the rest
    urgent = [
        (_story_rows(rows, story, review, queries), story.title, place, STORY_TURNS)
        for place, (story, review) in enumerate(zip(judgement.stories, judgement.reviews, strict=True))
        if review not in (None, "topic") and story.severity != "info" and not story.waived
    ]
    usual = [
        (worst(rows, UNANSWERED, "credibility"), HEADINGS["unanswered"], None, 1),
        (worst(rows, DOUBTED & ~flagged("unfamiliar")), HEADINGS["suspect_label"], None, DOUBTED_TURNS),
        (_unfamiliar(rows), HEADINGS["unfamiliar"], None, 1),
        (worst(rows, flagged("ambiguous"), "ambiguity_score"), HEADINGS["ambiguous"], None, 1),
        (
            worst(rows, queries.uncovered()),
            HEADINGS["missed"],
            None,
            0,
        ),  # shown for its class, and no reason to review a row
    ]
    groups = [
        group.with_columns(group=pl.lit(title), story=pl.lit(story, pl.Int32), turns=float(turns))
        for group, title, story, turns in [
            *of_topics[: 2 * len(new)],
            *urgent,
            *usual[:-1],
            *of_topics[2 * len(new) :],
            usual[-1],
            (rows.filter(pl.any_horizontal(OTHERS)), HEADINGS["other"], None, 0),
        ]
    ]
    placed = pl.concat(groups).unique("row", keep="first", maintain_order=True)
    turn = (
        placed.select((pl.int_range(pl.len()).over("group", "story", "turns") + 1) / pl.col("turns"))
        .to_series()
        .to_numpy()
    )
    queued = np.zeros(placed.height, bool)
    queued[np.argsort(turn, kind="stable")[: min(budget, np.isfinite(turn).sum())]] = True
    queue, rest = placed.filter(queued), placed.filter(~queued)
    others = [worst(rest, flagged(flag), score).head(FLAGGED_SHOWN) for flag, score in RANKED_BY.items()]
    missed = worst(rest, queries.uncovered()).filter(pl.int_range(pl.len()).over("at_issue") < MISSED_A_CLASS)
    others += [rest.filter(where).head(OTHERS_SHOWN) for where in OTHERS]
    others += [rest.filter(pl.col("story").is_not_null(), pl.int_range(pl.len()).over("story") < OTHERS_SHOWN)]
    others.append(rest.filter(pl.col("topic").is_not_null(), pl.col("turns") == 0))
    return pl.concat(
        [queue.with_columns(queue=pl.int_range(pl.len()) + 1), *others, missed.head(FLAGGED_SHOWN)], how="diagonal"
    ).unique("row", keep="first", maintain_order=True)
