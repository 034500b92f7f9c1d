"""Computes each topic's figures from the rows that rows.parquet assigns to it."""

import numpy as np
import polars as pl

from auditor.auditing.topics.search import TopicExamples
from auditor.checks.context import CheckContext
from auditor.core.disclosure import Disclosure
from auditor.core.records.topics import FoundTopic, Topic
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, finite_or_none
from auditor.stats.row_selector import RowSelector
from auditor.stats.significance import shares
from auditor.stats.sums import TOPIC, RateSums
from auditor.stats.table import MARGIN_BINS, flagged

CLASSES_SHOWN, EXAMPLES, LEAST_ERRORS, CLASS_SHARE = 3, 3, 5, 0.2
UNFAMILIAR_SHARE, UNSURE_SHARE = 0.25, 0.5
"""A topic is unusual if so many rows are out-of-distribution, or as unsure as the least sure fifth at approval."""
GAP, CLEARING_LABELS = 0.1, 3
"""So many labels show that a topic is harmless, if its accuracy is within the gap of that at approval."""


def describe_topics(topics: list[TopicExamples], context: CheckContext, disclosure: Disclosure) -> list[FoundTopic]:
    counts, queries = context.counts, context.task.queries(context.counts.table)
    rows = counts.table.scan().filter(RowSelector("topic", topics=tuple(range(len(topics)))).counted(queries))
    by_prediction = rows.group_by("topic", predicted=queries.predicted_text()).agg(
        rows=pl.len(), unfamiliar=flagged("unfamiliar").sum(), unsure=(pl.col("margin_bin") < MARGIN_BINS // 5).sum()
    )
    predictions = by_prediction.sort("rows", "predicted", descending=[True, False]).collect(engine="streaming")
    cells, described = RateSums.of(counts.table, by=[TOPIC]).cells, []
    for index, topic in enumerate(topics):
        side = pl.when(pl.col("value") == str(index)).then(pl.lit("inside")).otherwise(pl.lit("outside"))
        rates = Rates(RateSums(cells.with_columns(value=side)), len(counts.classes))
        described.append(_describe(topic, rates, predictions.filter(topic=index), counts, disclosure))
    return described


def _describe(
    examples: TopicExamples, rates: Rates, predictions: pl.DataFrame, counts: AuditCounts, disclosure: Disclosure
) -> FoundTopic:
    """Return one topic's figures. `rates` has two groups: the topic's rows, and any others."""
    terms, typical = examples
    accuracy, rows = rates.rate("accuracy", by=TOPIC)[:, 0], int(predictions["rows"].sum())
    inside, *outside = map(finite_or_none, accuracy.estimate)
    topic = Topic(
        kind="weak" if terms.p_value is None else "new",
        words=disclosure.quotes(terms.words),
        rows=rows,
        share=rows / counts.all_rows.audited.total,
        labelled=round(accuracy.rows[0]),
        accuracy=inside,
        accuracy_elsewhere=outside[0] if outside else None,
        classes=dict(predictions.select("predicted", "rows").head(CLASSES_SHOWN).rows()),
        examples=disclosure.quotes(typical["text"].head(EXAMPLES).to_list()),
        at_approval=terms.reference_rows,
        p_value=terms.p_value,
    )
    recall = rates.rate("recall", list(range(len(counts.classes))), TOPIC)
    errors = recall.failures.rows[0]
    affected = np.flatnonzero(errors >= np.maximum(LEAST_ERRORS, CLASS_SHARE * recall.rows.sum(axis=0)))
    classes = [name for _, name in sorted((-errors[label], counts.classes[label]) for label in affected)]
    tested = counts.all_rows.audited.labelled * shares(accuracy.successes.weight + accuracy.failures.weight)[0]
    excess, unfamiliar = tested * (counts.calibration_accuracy - (inside or 0)), int(predictions["unfamiliar"].sum())
    unusual = unfamiliar >= UNFAMILIAR_SHARE * rows or predictions["unsure"].sum() >= UNSURE_SHARE * rows
    harmful = _may_be_harmful(accuracy[0], counts.calibration_accuracy, unusual=unusual or not accuracy.rows.any())
    return FoundTopic(topic, excess, unfamiliar, classes, typical["row"].to_list(), harmful)


def _may_be_harmful(accuracy: Rate, approved: float, *, unusual: bool) -> bool:
    """Decide by the topic's accuracy where there are enough labels, and otherwise by whether its rows are unusual."""
    if accuracy.estimate >= approved - GAP:
        return unusual and bool(accuracy.rows < CLEARING_LABELS)
    return unusual or bool(accuracy.rows and accuracy.high(0.05) < approved)
