"""Builds the row table of audited shards and of calibration rows. `score_shard` is pure, so it also runs on Ray."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.disclosure import Disclosure
from auditor.core.messages import Message
from auditor.core.records.base import Source
from auditor.core.records.model import TextLimit
from auditor.core.records.result import Mode, Predecessor
from auditor.core.records.rows import PREDICTION_SET, SLICE, TRUSTED, Array, Encoded, Rows
from auditor.core.settings import RunPlan
from auditor.data.labels.design import Design, row_weights
from auditor.data.near_duplicates.search import NearSearch
from auditor.runner.audited import AuditedFile, calibration_repeats
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.baseline.predict import SetColumns, name_lists
from auditor.runner.encoder.encoding import Encoding
from auditor.runner.task import task_of
from auditor.stats.probabilities import ReadParts, parts_in_memory
from auditor.stats.table import FLAGS, LOGGED, NEAR_FLAGS, RowTable, on_trusted_labels

FIRST_COLUMNS = (
    *("row", "id", "label", "predicted", "prediction_set", "credibility", "confidence", "label_p_value", "flags"),
    *("label_error_score", "ambiguity_score", "novelty_score", "suggested_label", "topic", "automate", "weight"),
)
EncodedPart = tuple[AnyBaseline, pl.DataFrame, Encoded]
"""A baseline, the numbers and texts of some rows that it scored, and their encoding."""


class Shard(NamedTuple):
    rows: Rows
    labels: Array
    facts: pl.DataFrame  # what the whole file showed of these rows


def score_shard(shard: Shard, encoded: Encoded, baseline: AnyBaseline, plan: RunPlan) -> pl.DataFrame:
    """Return the shard's part of the row table, with the PROBABILITY_COLUMNS."""
    disclosure, sets = Disclosure.of(plan), SetColumns.of(baseline, p_values=plan.p_values)
    frame = disclosure.rows(shard.rows.frame)
    parts = [
        baseline.label_columns(frame[span], shard.labels[span], shard.facts[span], encoded.take(span), sets)
        for span in spans(*encoded.logits.shape)
    ]
    scored, stated = pl.concat(parts), shard.facts
    if TRUSTED + "label" in shard.facts:
        stated = on_trusted_labels(shard.facts.lazy()).collect()
        scored = scored.with_columns(_trusted_coverage(scored, stated["label"], baseline.method.predictors))
    scored = scored.with_columns(
        *pl.concat(_probability_parts(baseline, encoded.logits, stated)),
        truncated=False if encoded.truncated is None else encoded.truncated,
    )
    if encoded.unwrapped is not None:
        scored = scored.with_columns(answer_unwrapped=encoded.unwrapped)
    facts = shard.facts if disclosure.shows_text else shard.facts.drop("key")  # a hash confirms a guessed text
    return _assemble_row_table(scored, facts)


def _trusted_coverage(scored: pl.DataFrame, labels: pl.Series, predictors: Sequence[str]) -> list[pl.Series]:
    """Return a column for each predictor, which lists whether the row's set holds each of its trusted labels."""
    has_label, columns = labels.is_not_null(), []
    label_lists = pl.select(pl.concat_list(labels.filter(has_label))).to_series().to_list()
    positions = pl.select(pl.when(has_label).then(has_label.cum_sum() - 1)).to_series()
    for predictor in predictors:
        sets = scored[PREDICTION_SET + predictor].filter(has_label).to_list()
        covered = [[name in members for name in names] for names, members in zip(label_lists, sets, strict=True)]
        columns.append(pl.Series(f"{TRUSTED}covered:{predictor}", covered, pl.List(pl.Boolean)).gather(positions))
    return columns


def _probability_parts(baseline: AnyBaseline, logits: Array, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    columns = task_of(baseline).probability_columns
    for span in spans(*logits.shape):
        yield columns(logits[span], rows[span], baseline.classes, baseline.method.threshold)


def _assemble_row_table(scored: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    table = scored.hstack(facts).with_columns(**{name: False for name in NEAR_FLAGS if name not in facts})
    flags = name_lists(table.select(FLAGS).to_numpy(), list(FLAGS))
    table = table.drop(FLAGS).with_columns(flags=flags, topic=pl.lit(None, pl.Int32))  # only the whole file shows it
    return table.select(*(name for name in FIRST_COLUMNS if name in table), selectors.exclude(FIRST_COLUMNS))


def calibration_table(baseline: AnyBaseline, *, uses_logged: bool = True) -> RowTable:
    """Return the row table of the baseline's calibration rows."""
    rows, labels = baseline.calibration, baseline.outcomes.labels
    design = Design(baseline.weights if baseline.is_weighted else None)
    slices = rows.select(selectors.starts_with(SLICE))
    codes = {column.name: column.rank("dense").fill_null(0).to_numpy() for column in slices}
    weights = row_weights(baseline.keys, labels, design, same_rows=baseline.sees_overlap and baseline.sees_repeats)
    columns = {name: np.array(values) for name, values in weights.items()}
    columns["in_uniform_subsample"] = baseline.kept
    facts = pl.DataFrame(columns | calibration_repeats(baseline, codes)).with_columns(
        *slices, *rows.select(selectors.by_name(LOGGED, *NEAR_FLAGS, require_all=False)), truncated=False
    )
    table = _assemble_row_table(baseline.calibration_columns(), facts)
    predictors = list(baseline.method.predictors)
    return RowTable(table, baseline.classes, predictors, uses_logged=uses_logged, perturbed=baseline.perturbed)


def calibration_probabilities(baseline: AnyBaseline, table: RowTable) -> ReadParts:
    """Return a reader of the probabilities of the calibration rows, whose row table is given."""
    rows, logits = table.scan().collect(), baseline.calibration_logits
    judged = rows.hstack(pl.concat(_probability_parts(baseline, logits, rows)))
    return parts_in_memory(judged, part_rows=spans(*logits.shape)[0].stop)


@dataclass(frozen=True)
class ScoredFile:
    """An audited file with its row table, and what it was scored with."""

    data: AuditedFile
    table: RowTable
    mode: Mode
    encoding: Encoding
    baselines: list[AnyBaseline]  # one, or one a fold
    encode_again: Callable[[Array], Iterator[EncodedPart]]  # takes the sorted numbers of the few rows that are shown
    probabilities: ReadParts | None  # None if the classifier gives none
    provider: str
    precision: str
    overlap: int | None  # audited rows that are trusted rows too; None if that cannot be seen
    notes: list[Message]
    model: Source | None
    reference: Source | None
    text_limit: TextLimit | None
    baseline: Source | None = None
    calibration: Source | None = None
    lineage: Sequence[Predecessor] = ()
    cautions: Sequence[str] = ()
    perturbed_rows: int = 0  # the size of the sample that was perturbed

    @property
    def near_search(self) -> NearSearch | None:
        """What was searched for near duplicates, or None if the file has no texts."""
        return self.data.near_search
