"""What the marked rows of rows.parquet say of each subject."""

import numpy as np
import polars as pl

from auditor.auditing.topics.new import NewSubject
from auditor.auditing.topics.search import FoundSubject
from auditor.core.disclosure import Disclosure
from auditor.core.records.topics import FoundTopic, Topic
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, known
from auditor.stats.significance import shares
from auditor.stats.sums import TOPIC, RateSums
from auditor.stats.table import MARGIN_BINS, as_label_text, flagged

CLASSES_SHOWN, EXAMPLES, LEAST_ERRORS, CLASS_SHARE = 3, 3, 5, 0.2


UNFAMILIAR_SHARE, UNSURE_SHARE = 0.25, 0.5
"""Rows are strange if so many are unfamiliar, or as unsure as the least sure fifth of the calibration rows."""
GAP, CLEARING_LABELS = 0.1, 3
"""So many labels clear a subject, if its accuracy is within the gap of that at approval."""


def describe_topics(found: list[FoundSubject], counts: AuditCounts, disclosure: Disclosure) -> list[FoundTopic]:
    if not found:
        return []
    sums, rows = RateSums.of(counts.table, by=[TOPIC]), counts.table.scan().filter(pl.col("topic").is_not_null())
    if counts.multi_label:
        rows = rows.with_columns(as_label_text(pl.col("predicted"), " + "))
    by_answer = rows.group_by("topic", "predicted").agg(
        rows=pl.len(), unfamiliar=flagged("unfamiliar").sum(), unsure=(pl.col("margin_bin") < MARGIN_BINS // 5).sum()
    )
    answers = by_answer.sort("rows", "predicted", descending=[True, False]).collect(engine="streaming")
    return [
        _describe(each, _apart(sums, place, counts), answers.filter(topic=place), counts, disclosure)
        for place, each in enumerate(found)
    ]


def _apart(sums: RateSums, place: int, counts: AuditCounts) -> Rates:
    """Returns rates by two groups: the topic's rows, and any others."""
    side = pl.when(pl.col("value") == str(place)).then(pl.lit("inside")).otherwise(pl.lit("outside"))
    return Rates(RateSums(sums.cells.with_columns(value=side)), len(counts.classes))


def _describe(
    found: FoundSubject, rates: Rates, answers: pl.DataFrame, counts: AuditCounts, disclosure: Disclosure
) -> FoundTopic:
    accuracy, rows = rates.rate("accuracy", by=TOPIC)[:, 0], int(answers["rows"].sum())
    inside, *outside = map(known, accuracy.estimate)
    new = found.subject if isinstance(found.subject, NewSubject) else None
    topic = Topic(
        kind="new" if new else "weak",
        words=disclosure.quotes(found.subject.words),
        rows=rows,
        share=rows / counts.every.audited.total,
        labelled=round(accuracy.rows[0]),
        accuracy=inside,
        accuracy_elsewhere=outside[0] if outside else None,
        classes=dict(answers.select("predicted", "rows").head(CLASSES_SHOWN).rows()),
        examples=disclosure.quotes(found.typical["text"].head(EXAMPLES).to_list()),
        at_approval=new.reference_rows if new else None,
        p_value=new.p_value if new else None,
    )
    recall = rates.rate("recall", list(range(len(counts.classes))), TOPIC)
    errors = recall.failures.rows[0]
    heavy = np.flatnonzero(errors >= np.maximum(LEAST_ERRORS, CLASS_SHARE * recall.rows.sum(axis=0)))
    classes = [name for _, name in sorted((-errors[label], counts.classes[label]) for label in heavy)]
    tested = counts.every.audited.labelled * shares(accuracy.successes.weight + accuracy.failures.weight)[0]
    excess = tested * (counts.approved_accuracy - (inside or 0))
    unfamiliar = int(answers["unfamiliar"].sum())
    strange = unfamiliar >= UNFAMILIAR_SHARE * rows or answers["unsure"].sum() >= UNSURE_SHARE * rows
    worrying = _may_do_badly(accuracy[0], counts.approved_accuracy, strange=strange or not accuracy.rows.any())
    return FoundTopic(topic, excess, unfamiliar, classes, found.typical["row"].to_list(), worrying)


def _may_do_badly(accuracy: Rate, approved: float, *, strange: bool) -> bool:
    """Labels decide where they can. Where they cannot, it goes by whether the rows are strange to the model."""
    if accuracy.estimate >= approved - GAP:
        return strange and bool(accuracy.rows < CLEARING_LABELS)
    return strange or bool(accuracy.rows and accuracy.high(0.05) < approved)
