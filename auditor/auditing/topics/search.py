"""Subjects are found in a sample of a file's texts, and then marked in all its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.auditing.topics.new import new_subjects
from auditor.auditing.topics.terms import Marker, Subject
from auditor.auditing.topics.weak import weak_subjects
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.store import replacing
from auditor.data.keys import first_rows
from auditor.data.terms import MOST_TEXTS, first_of_each, words_of
from auditor.data.texts import joined, unshared
from auditor.runner.scored import ScoredFile
from auditor.runner.table_writer import TableWriter, set_leaves
from auditor.stats.queries import RowQueries

TYPICAL_ROWS, EXAMPLE_CHARACTERS = 12, 500


@dataclass(frozen=True)
class FoundSubject:
    subject: Subject
    typical: pl.DataFrame  # row and text, the most typical first


def mark_subjects(scored: ScoredFile, level: float | None, *, with_labels: bool) -> list[FoundSubject]:
    """Fill in the column `topic` of rows.parquet. New subjects are looked for at this `level`, if there is one."""
    file, rows_file = scored.data, scored.table.source
    assert isinstance(rows_file, Path)
    if not file.survey.has_texts:
        return []
    distinct = first_rows(file.keys) & ~file.bursts.inside
    anywhere = _drawn(file.keys, distinct & (level is not None))
    labelled = _drawn(
        file.keys, distinct & file.weights["in_uniform_subsample"] & (file.labels != UNLABELLED) & with_labels
    )
    sample = _read_sample(scored, rows_file, anywhere | labelled)
    found = _new(scored, _once(sample, anywhere), level) if level else []
    rest = _once(sample, labelled)
    if found:
        rest = rest.filter(Marker([each.subject for each in found])(rest["text"]) < 0)
    if rest.height:
        found += [_with_typical(each, rest) for each in weak_subjects(rest["words"], rest["wrong"].to_numpy())]
    if not found:
        return []
    marker = Marker([each.subject for each in found])
    marks = np.concatenate([marker(texts).astype(np.int8) for _, texts in _texts(scored)])
    own = [
        FoundSubject(each.subject, each.typical.filter(marks[each.typical["row"].to_numpy()] == place))
        for place, each in enumerate(found)
    ]
    kept = [place for place, each in enumerate(own) if each.typical.height]  # an earlier one may have taken its rows
    places = np.full(len(found) + 1, -1, np.int8)
    places[kept] = np.arange(len(kept))
    _write_marks(rows_file, places[marks])
    return [own[place] for place in kept]


def _drawn(keys: Array, among: Array) -> Array:
    """By their hashes, so that the file's order changes nothing."""
    if among.sum() <= MOST_TEXTS:
        return among
    return np.asarray(among & (keys < np.partition(keys[among], MOST_TEXTS)[MOST_TEXTS]))


def _texts(scored: ScoredFile) -> Iterator[tuple[int, pl.Series]]:
    return ((rows.start, joined(rows.frame)) for rows in scored.data.dataset.texts())


def _read_sample(scored: ScoredFile, rows_file: Path, wanted: Array) -> pl.DataFrame:
    numbers = np.flatnonzero(wanted)
    starts = (
        texts.filter(wanted[start : start + len(texts)]).str.head(EXAMPLE_CHARACTERS) for start, texts in _texts(scored)
    )
    texts = pl.concat(unshared(each.alias("text").to_frame()) for each in starts)["text"]
    rows = pl.scan_parquet(rows_file, glob=False).select(
        "row", "likeliest_class", "unanswered", wrong=RowQueries(scored.table, judges_logged=False).wrong()
    )
    sample = rows.filter(pl.col("row").is_in(pl.Series(numbers).implode())).collect(engine="streaming").sort("row")
    return sample.with_columns(text=texts, words=words_of(texts))[np.argsort(scored.data.keys[numbers])]


def _once(sample: pl.DataFrame, wanted: Array) -> pl.DataFrame:
    own = sample.filter(wanted[sample["row"].to_numpy()])
    return own.filter(first_of_each(own["words"]))


def _new(scored: ScoredFile, sample: pl.DataFrame, level: float) -> list[FoundSubject]:
    (baseline,) = scored.baselines
    reference = baseline.reference.gather_every(-(-baseline.reference.height // (2 * MOST_TEXTS)))
    reference = reference.select("label", words=words_of(reference["text"]))
    reference = reference.filter(first_of_each(reference["words"]))
    if sample.is_empty() or reference.is_empty():
        return []
    largest = int(np.bincount(reference["label"].to_numpy()).argmax())  # for answers that are no class
    predicted = np.where(sample["unanswered"], largest, sample["likeliest_class"])
    audited = np.arange(sample.height + reference.height) < sample.height
    classes = np.concatenate([predicted, reference["label"].to_numpy()])
    subjects = new_subjects(pl.concat([sample["words"], reference["words"]]), audited, classes, baseline.terms, level)
    return [_with_typical(each, sample) for each in subjects]


def _with_typical(subject: Subject, sample: pl.DataFrame) -> FoundSubject:
    return FoundSubject(subject, sample.select("row", "text")[subject.typical[:TYPICAL_ROWS]])


def _write_marks(rows_file: Path, marks: Array) -> None:
    sets, start = set_leaves(pq.read_schema(rows_file)), 0
    with (
        replacing(rows_file) as draft,
        pq.ParquetFile(rows_file, read_dictionary=sets) as source,
        TableWriter(draft) as writer,
    ):
        for group in range(source.num_row_groups):
            part = source.read_row_group(group)
            own, field = marks[start : start + part.num_rows], part.schema.field("topic")
            topics = pa.array(own, field.type, mask=own < 0)
            writer.write(part.set_column(part.schema.get_field_index("topic"), field, topics))
            start += part.num_rows
