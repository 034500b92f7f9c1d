"""Searches a sample of a file's texts for topics, assigns all its rows to them, and computes their figures."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.auditing.topics.terms import TopicTerms, match_topics, new_topics, weak_topics
from auditor.checks.context import CheckContext
from auditor.core.disclosure import Disclosure
from auditor.core.files import atomic_write
from auditor.core.records.figures import FoundTopic, Topic
from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.keys import first_rows
from auditor.data.texts import MAX_TEXTS, first_distinct_mask, joined_texts, unshared, words_of
from auditor.runner.scoring import ScoredFile
from auditor.runner.table_writer import TableWriter, set_leaves
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, finite_or_none
from auditor.stats.row_selector import RowSelector
from auditor.stats.significance import shares
from auditor.stats.sums import TOPIC, RateSums
from auditor.stats.table import MARGIN_BINS, flagged

TYPICAL_ROWS, EXAMPLE_CHARACTERS = 12, 500
CLASSES_SHOWN, EXAMPLES, LEAST_ERRORS, CLASS_SHARE = 3, 3, 5, 0.2
UNFAMILIAR_SHARE, UNSURE_SHARE = 0.25, 0.5
"""A topic is unusual if so many rows are out-of-distribution, or as unsure as the least sure fifth at approval."""
GAP, CLEARING_LABELS = 0.1, 3
"""So many labels show that a topic is harmless, if its accuracy is within the gap of that at approval."""


class TopicExamples(NamedTuple):
    terms: TopicTerms
    typical: pl.DataFrame  # row and text, the most typical first


def mark_topics(scored: ScoredFile, context: CheckContext, rows_file: Path) -> list[FoundTopic]:
    """Search for topics, rewrite rows.parquet with each row's topic, and return their figures.

    This needs the context for the level of its test, and since labels that were set aside show no weak topic.
    """
    if not scored.data.survey.has_texts or not (in_sample := _search_sample(scored, context)):
        return []
    topics, row_topics = _assign_rows(scored, in_sample)
    if not topics:
        return []
    _write_topic_column(rows_file, row_topics)
    return _describe_topics(topics, context, scored.data.file.disclosure)


def _search_sample(scored: ScoredFile, context: CheckContext) -> list[TopicExamples]:
    """Return the new and then the weak topics."""
    file, counts = scored.data, context.counts
    distinct = first_rows(file.keys) & ~file.bursts.inside
    labelled = distinct & file.weights["in_uniform_subsample"] & (file.labels != UNLABELLED)
    for_new = _sample_mask(file.keys, distinct & counts.has_texts)
    for_weak = _sample_mask(file.keys, labelled & (counts.sums.total("rows") > 0))
    wrong = context.task.queries(replace(scored.table, uses_logged=False)).wrong()
    sample = _read_sample(scored, for_new | for_weak, wrong)
    level = context.level("new_topic") if counts.has_texts else 0
    topics = _new_topics(scored, _distinct_texts(sample, for_new), level) if level else []
    rest = _distinct_texts(sample, for_weak)
    if topics:
        rest = rest.filter(match_topics([topic.terms for topic in topics], rest["text"]) < 0)
    if rest.height:
        weak = weak_topics(rest["words"], rest["wrong"].to_numpy(), _error_strata(rest))
        topics += [_with_examples(terms, rest) for terms in weak]
    return topics


def _error_strata(rows: pl.DataFrame) -> Array:
    """Number the rows by their labels, with 0 for the out-of-distribution rows. The report shows both kinds' errors."""
    labels = pl.concat_list("label").list.sort().list.join("\n").rank("dense")
    return rows.select(pl.when("unfamiliar").then(0).otherwise(labels)).to_series().to_numpy()


def _assign_rows(scored: ScoredFile, topics: list[TopicExamples]) -> tuple[list[TopicExamples], Array]:
    """Return the topics, less any whose typical rows an earlier one has taken, and each row's topic index or -1."""
    all_terms = [topic.terms for topic in topics]
    matches = np.concatenate([match_topics(all_terms, texts) for _, texts in _text_chunks(scored)])
    kept, new_indices = list[TopicExamples](), np.full(len(topics) + 1, -1, np.int8)  # the last entry is for -1
    for index, (terms, typical) in enumerate(topics):
        if (matching := typical.filter(matches[typical["row"].to_numpy()] == index)).height:
            new_indices[index] = len(kept)
            kept.append(TopicExamples(terms, matching))
    return kept, new_indices[matches]


def _sample_mask(keys: Array, among: Array) -> Array:
    """Mark a sample of the rows in the mask, chosen by their hashes so that the file's order changes nothing."""
    if among.sum() <= MAX_TEXTS:
        return among
    return np.asarray(among & (keys < np.partition(keys[among], MAX_TEXTS)[MAX_TEXTS]))


def _text_chunks(scored: ScoredFile) -> Iterator[tuple[int, pl.Series]]:
    """Yield the file's texts in chunks, each with the number of its first row."""
    return ((rows.start, joined_texts(rows.frame)) for rows in scored.data.dataset.texts())


def _read_sample(scored: ScoredFile, wanted: Array, wrong: pl.Expr) -> pl.DataFrame:
    """Return the wanted rows with the start of their texts, in the order of their hashes."""
    numbers = np.flatnonzero(wanted)
    parts = (texts.filter(wanted[start : start + len(texts)]) for start, texts in _text_chunks(scored))
    texts = pl.concat(unshared(part.str.head(EXAMPLE_CHARACTERS).alias("text").to_frame()) for part in parts)["text"]
    rows = scored.table.scan().select(
        "row", "likeliest_class", "unanswered", "label", wrong=wrong, unfamiliar=flagged("unfamiliar")
    )
    sample = rows.filter(pl.col("row").is_in(pl.Series(numbers).implode())).collect(engine="streaming").sort("row")
    return sample.with_columns(text=texts, words=words_of(texts))[np.argsort(scored.data.keys[numbers])]


def _distinct_texts(sample: pl.DataFrame, wanted: Array) -> pl.DataFrame:
    rows = sample.filter(wanted[sample["row"].to_numpy()])
    return rows.filter(first_distinct_mask(rows["words"]))


def _new_topics(scored: ScoredFile, sample: pl.DataFrame, level: float) -> list[TopicExamples]:
    (baseline,) = scored.baselines
    reference = baseline.reference.gather_every(math.ceil(baseline.reference.height / (2 * MAX_TEXTS)))
    reference = reference.select("label", words=words_of(reference["text"]))
    reference = reference.filter(first_distinct_mask(reference["words"]))
    if sample.is_empty() or reference.is_empty():
        return []
    largest_class = int(np.bincount(reference["label"].to_numpy()).argmax())  # for answers that are no class
    predicted = np.where(sample["unanswered"], largest_class, sample["likeliest_class"])
    audited = np.arange(sample.height + reference.height) < sample.height
    classes = np.concatenate([predicted, reference["label"].to_numpy()])
    topics = new_topics(pl.concat([sample["words"], reference["words"]]), audited, classes, baseline.terms, level)
    return [_with_examples(terms, sample) for terms in topics]


def _with_examples(terms: TopicTerms, sample: pl.DataFrame) -> TopicExamples:
    return TopicExamples(terms, sample.select("row", "text")[terms.typical[:TYPICAL_ROWS]])


def _write_topic_column(rows_file: Path, row_topics: Array) -> None:
    """Rewrite the row table with each row's topic, one row group at a time."""
    sets, start = set_leaves(pq.read_schema(rows_file)), 0
    with (
        atomic_write(rows_file) as draft,
        pq.ParquetFile(rows_file, read_dictionary=sets) as source,
        TableWriter(draft) as writer,
    ):
        for group in range(source.num_row_groups):
            part = source.read_row_group(group)
            topics, field = row_topics[start : start + part.num_rows], part.schema.field("topic")
            column = pa.array(topics, field.type, mask=topics < 0)
            writer.write(part.set_column(part.schema.get_field_index("topic"), field, column))
            start += part.num_rows


def _describe_topics(topics: list[TopicExamples], context: CheckContext, disclosure: Disclosure) -> list[FoundTopic]:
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
        described.append(_topic_figures(topic, rates, predictions.filter(topic=index), counts, disclosure))
    return described


def _topic_figures(
    examples: TopicExamples, rates: Rates, predictions: pl.DataFrame, counts: AuditCounts, disclosure: Disclosure
) -> FoundTopic:
    """Describe one topic. `rates` has two groups: the topic's rows, and any others."""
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
    """Return whether a topic may do harm: by its accuracy with enough labels, or else by its rows being unusual."""
    if accuracy.estimate >= approved - GAP:
        return unusual and bool(accuracy.rows < CLEARING_LABELS)
    return unusual or bool(accuracy.rows and accuracy.high(0.05) < approved)
