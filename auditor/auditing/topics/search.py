"""Searches a sample of a file's texts for topics, and assigns all its rows to them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.auditing.topics.new import new_topics
from auditor.auditing.topics.terms import TopicTerms, match_topics
from auditor.auditing.topics.weak import weak_topics
from auditor.checks.context import CheckContext
from auditor.core.files import atomic_write
from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.keys import first_rows
from auditor.data.terms import MAX_TEXTS, first_distinct_mask, words_of
from auditor.data.texts import joined_texts, unshared
from auditor.runner.scored import ScoredFile
from auditor.runner.table_writer import TableWriter, set_leaves

TYPICAL_ROWS, EXAMPLE_CHARACTERS = 12, 500


class TopicExamples(NamedTuple):
    terms: TopicTerms
    typical: pl.DataFrame  # row and text, the most typical first


def search_topics(scored: ScoredFile, context: CheckContext) -> tuple[list[TopicExamples], Array]:
    """Return the new and then the weak topics and, if there are any, each row's topic index or -1."""
    file, counts = scored.data, context.counts
    if not file.survey.has_texts:
        return [], np.empty(0)
    distinct = first_rows(file.keys) & ~file.bursts.inside
    labelled = distinct & file.weights["in_uniform_subsample"] & (file.labels != UNLABELLED)
    for_new = _draw(file.keys, distinct & counts.has_texts)
    for_weak = _draw(file.keys, labelled & (counts.sums.total("rows") > 0))
    wrong = context.task.queries(replace(scored.table, uses_logged=False)).wrong()
    sample = _read_sample(scored, for_new | for_weak, wrong)
    level = context.level("new_topic") if counts.has_texts else 0
    topics = _new_topics(scored, _distinct_texts(sample, for_new), level) if level else []
    rest = _distinct_texts(sample, for_weak)
    if topics:
        rest = rest.filter(match_topics([topic.terms for topic in topics], rest["text"]) < 0)
    if rest.height:
        topics += [_with_examples(terms, rest) for terms in weak_topics(rest["words"], rest["wrong"].to_numpy())]
    return _assign_rows(scored, topics) if topics else ([], np.empty(0))


def _assign_rows(scored: ScoredFile, topics: list[TopicExamples]) -> tuple[list[TopicExamples], Array]:
    """Match every row to a topic, and drop any topic whose typical rows an earlier one has taken."""
    matches = np.concatenate([match_topics([topic.terms for topic in topics], texts) for _, texts in _texts(scored)])
    kept, new_indices = list[TopicExamples](), np.full(len(topics) + 1, -1, np.int8)  # the last entry is for -1
    for index, (terms, typical) in enumerate(topics):
        if (matching := typical.filter(matches[typical["row"].to_numpy()] == index)).height:
            new_indices[index] = len(kept)
            kept.append(TopicExamples(terms, matching))
    return kept, new_indices[matches]


def _draw(keys: Array, among: Array) -> Array:
    """Mark a sample of the rows in the mask, chosen by their hashes so that the file's order changes nothing."""
    if among.sum() <= MAX_TEXTS:
        return among
    return np.asarray(among & (keys < np.partition(keys[among], MAX_TEXTS)[MAX_TEXTS]))


def _texts(scored: ScoredFile) -> Iterator[tuple[int, pl.Series]]:
    return ((rows.start, joined_texts(rows.frame)) for rows in scored.data.dataset.texts())


def _read_sample(scored: ScoredFile, wanted: Array, wrong: pl.Expr) -> pl.DataFrame:
    """Return the wanted rows with the start of their texts, in the order of their hashes."""
    numbers = np.flatnonzero(wanted)
    parts = (
        texts.filter(wanted[start : start + len(texts)]).str.head(EXAMPLE_CHARACTERS) for start, texts in _texts(scored)
    )
    texts = pl.concat(unshared(part.alias("text").to_frame()) for part in parts)["text"]
    rows = scored.table.scan().select("row", "likeliest_class", "unanswered", wrong=wrong)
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


def write_topic_column(rows_file: Path, row_topics: Array) -> None:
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
