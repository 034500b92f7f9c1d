"""The audit of one shard: a pure function of its rows and the baseline."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.engine.baseline import Baseline
from auditor.engine.chunks import spans
from auditor.engine.counting import Marks
from auditor.engine.labelled import joined
from auditor.engine.measures import measure
from auditor.records.rows import UNKNOWN, Array, Encoded
from auditor.records.tally import FLAGS, Tallies
from auditor.scores.label_error import label_error


@dataclass(frozen=True)
class Shard:
    numbers: Array  # each row's number in its file
    frame: pl.DataFrame  # as in Rows
    labels: Array
    marks: Marks

    def take(self, span: slice) -> "Shard":
        return Shard(self.numbers[span], self.frame[span], self.labels[span], self.marks.take(span))


def audit_shard(shard: Shard, encoded: Encoded, baseline: Baseline) -> tuple[pl.DataFrame, Tallies]:
    """The shard's part of rows.parquet, and its tallies."""
    tables, tallies = zip(
        *(_audit(shard.take(span), encoded.take(span), baseline) for span in spans(*encoded.logits.shape)), strict=True
    )
    return pl.concat(tables), sum(tallies[1:], tallies[0])


def _audit(shard: Shard, encoded: Encoded, baseline: Baseline) -> tuple[pl.DataFrame, Tallies]:
    scored, labels, marks = baseline.scorer.score(encoded), shard.labels, shard.marks
    measures, sets = measure(scored, labels, baseline.predictors)
    rated = baseline.rate(measures)
    doubt, likely = label_error(
        baseline.label_error, encoded.vectors, encoded.logits, scored.own, scored.other, np.maximum(labels, 0),
        texts=joined(shard.frame).to_list(),
    )  # fmt: skip
    names = pl.Series([*baseline.classes, None], dtype=pl.String)

    def named(index: Array) -> pl.Series:
        return names.gather(np.where(index < 0, len(baseline.classes), index))

    def labelled(values: Array) -> pl.Series:
        return pl.Series(np.where(labels >= 0, values, np.nan), dtype=pl.Float64, nan_to_null=True)

    flags = [rated.unfamiliar, rated.suspect_label, rated.ambiguous, marks.duplicate, marks.seen_in_training]
    table = pl.DataFrame({
        "row": shard.numbers.astype(np.int64),
        "id": shard.frame["id"],
        "label": shard.frame["label"].zip_with(pl.Series(labels == UNKNOWN), named(labels)),
        "predicted": named(measures.predicted),
        "prediction_set": _lists(sets, baseline.classes),
        "credibility": rated.credibility,
        "confidence": rated.confidence,
        "label_p_value": labelled(rated.label_p),
        "flags": _lists(np.column_stack(flags), list(FLAGS)),
        "label_error_score": labelled(doubt),
        "ambiguity_score": 1 - rated.confidence,
        "novelty_score": measures.novelty,
        "suggested_label": named(np.where(likely == labels, -1, likely)),
    })  # fmt: skip
    truncated = 0 if encoded.truncated is None else int(encoded.truncated.sum())
    return table, baseline.tally(measures, rated, marks, shard.frame, truncated)


def _lists(members: Array, names: list[str]) -> pl.Series:
    """For each row, the names of its true columns."""
    offsets = np.append(0, members.sum(axis=1).cumsum())
    return pl.Series(
        pa.LargeListArray.from_arrays(offsets, pa.array(names, pa.large_string()).take(members.nonzero()[1]))
    )
