"""The audit of one shard: a pure function of its rows and the baseline."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from auditor.auditing.candidates import candidate_places, whole_rows
from auditor.auditing.repeats import Repeats
from auditor.auditing.tally import MeasuredRows
from auditor.auditing.yardstick import Yardstick
from auditor.baseline.chunks import spans
from auditor.baseline.fit import Baseline
from auditor.baseline.measures import leads, measure
from auditor.baseline.predict import Prediction, answer_names, name_lists, predict
from auditor.inputs.rows import shortened
from auditor.records.rates import RowWeights
from auditor.records.rows import UNKNOWN, UNLABELLED, Array, Encoded, Rows
from auditor.records.tally import FLAGS, Tallies
from auditor.scores.label_error import label_error
from auditor.settings import RunOptions


@dataclass(frozen=True)
class Shard:
    """Some rows, with what the first pass over their whole file found out about them."""

    numbers: Array  # each row's number in its file
    rows: Rows
    labels: Array
    logged: Array  # production's prediction, as a label
    repeats: Repeats
    weights: RowWeights
    weighted: bool = False  # a design was declared

    def take(self, span: slice) -> "Shard":
        arrays = {name: getattr(self, name)[span] for name in ("numbers", "labels", "logged")}
        return replace(
            self, **arrays, rows=self.rows.take(span), repeats=self.repeats.take(span), weights=self.weights.take(span)
        )


@dataclass(frozen=True)
class ShardResult:
    table: pl.DataFrame  # its part of rows.parquet
    tallies: Tallies
    candidates: pl.DataFrame  # the rows that a report might show


def audit_shard(shard: Shard, encoded: Encoded, yardstick: Yardstick, options: RunOptions) -> ShardResult:
    shard = replace(shard, rows=Rows(shard.rows.start, shortened(shard.rows.frame)))
    chunks = [
        _audit(shard.take(span), encoded.take(span), yardstick, options.redact) for span in spans(*encoded.logits.shape)
    ]
    tables, tallies = zip(*chunks, strict=True)
    table = pl.concat(tables)
    places = candidate_places(table, shard.labels, encoded, shard.repeats.first, options.review_budget)
    candidates = whole_rows(table, shard.rows.frame, shard.labels, encoded, places, redact=options.redact)
    return ShardResult(table, sum(tallies[1:], tallies[0]), candidates)


def _audit(shard: Shard, encoded: Encoded, yardstick: Yardstick, redact: bool) -> tuple[pl.DataFrame, Tallies]:
    baseline = yardstick.baseline
    prediction = predict(encoded, baseline)
    measures = measure(prediction.scored, shard.labels, baseline.predictors, doubting=bool(baseline.automation))
    measured = MeasuredRows(
        measures=measures,
        flags=baseline.flagger.flag_labels(measures, prediction.flags),
        leads=leads(encoded.logits),
        repeats=shard.repeats,
        weights=shard.weights,
        logged=shard.logged,
        slices=shard.rows.frame,
        truncated=0 if encoded.truncated is None else int(encoded.truncated.sum()),
    )
    table = _table(shard, encoded, prediction, measured, baseline, redact)
    return table, yardstick.tally(measured)


def _table(
    shard: Shard, encoded: Encoded, prediction: Prediction, measured: MeasuredRows, baseline: Baseline, redact: bool
) -> pl.DataFrame:
    frame, labels, flags, scored = shard.rows.frame, shard.labels, measured.flags, prediction.scored
    given, wording, texts = np.maximum(labels, 0), baseline.label_wording, encoded.texts
    worded = wording.votes(texts) if wording and texts is not None and any(texts) else None
    doubt, likely = label_error(
        baseline.label_error, encoded.vectors, encoded.logits, scored.own, scored.other, given, worded=worded
    )
    names = pl.Series([*baseline.classes, None], dtype=pl.String)

    def named(index: Array) -> pl.Series:
        return names.gather(np.where(index < 0, len(baseline.classes), index))

    def labelled(values: Array) -> pl.Series:
        return pl.Series(np.where(labels >= 0, values, np.nan), dtype=pl.Float64, nan_to_null=True)

    columns = {
        "row": shard.numbers.astype(np.int64),
        "id": frame["id"],
        "label": frame["label"].zip_with(pl.Series(labels == UNKNOWN), named(labels)),
        "predicted": answer_names(prediction, frame, baseline.classes, redact=redact),
        "prediction_set": name_lists(prediction.sets, baseline.classes),
        "credibility": flags.credibility,
        "confidence": flags.confidence,
        "label_p_value": labelled(flags.label_p),
        "flags": name_lists(np.column_stack(measured.flag_columns), list(FLAGS)),
        "label_error_score": labelled(doubt),
        "ambiguity_score": 1 - flags.confidence,
        "novelty_score": measured.measures.novelty,
        "suggested_label": named(np.where(likely == labels, -1, likely)),
    }
    columns["topic"] = pl.Series(dtype=pl.Int32).clear(len(labels))  # only the whole file shows it
    if prediction.automate is not None:
        columns["automate"] = prediction.automate
    if shard.weighted:
        columns["weight"] = pl.Series(np.where(labels == UNLABELLED, np.nan, shard.weights.own), nan_to_null=True)
    return pl.DataFrame(columns)
