"""The row table's columns for multi-label data. Those that describe a label hold a list for each row."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from scipy.special import logsumexp

from auditor.core.records.rows import APPLIES, OPEN, OPEN_LABELS, Array, Encoded
from auditor.core.thresholds import Threshold
from auditor.data.coded import truth_table
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multilabel.fit import LabelPrediction, MultiLabelBaseline
from auditor.runner.baseline.predict import name_lists
from auditor.runner.baseline.sets import SetColumns
from auditor.stats.counting import ceil_percent
from auditor.stats.counts import LoggedPredictions
from auditor.stats.table import LOGGED, RowTable


def label_columns(
    frame: pl.DataFrame,
    labels: Array,
    facts: pl.DataFrame,
    encoded: Encoded,
    baseline: MultiLabelBaseline,
    sets: SetColumns,
) -> pl.DataFrame:
    prediction, truth = baseline.predict(baseline.scorer.score(encoded)), truth_table(facts, baseline.classes)
    unknown = facts["label"].list.len().fill_null(0).to_numpy() - (truth == APPLIES).sum(axis=1)
    error_odds = baseline.label_error_odds(prediction.odds, truth)
    is_checkable = (truth != OPEN).any(axis=1) & (unknown == 0)
    suggested = name_lists((truth == APPLIES) ^ (error_odds > 0), baseline.classes)
    return _measured_columns(prediction, truth, unknown, baseline).with_columns(
        *sets(prediction.scores),
        label_error_score=pl.when(pl.Series(is_checkable)).then(pl.Series(logsumexp(error_odds, axis=1))),
        ambiguity_score=prediction.ambiguity,
        suggested_label=pl.when(pl.Series(is_checkable & (error_odds > 0).any(axis=1))).then(suggested),
        truncated=False if encoded.truncated is None else encoded.truncated,
    )


def calibration_columns(baseline: MultiLabelBaseline) -> pl.DataFrame:
    parts = []
    for span in spans(*baseline.truth.shape):
        prediction, truth = baseline.predict(baseline.scores.take(span), own=True), baseline.truth[span]
        labels = {"label": truth == APPLIES, OPEN_LABELS: truth == OPEN}
        measured = _measured_columns(prediction, truth, np.zeros(len(truth), int), baseline, own=True)
        parts.append(measured.with_columns(**{key: name_lists(mask, baseline.classes) for key, mask in labels.items()}))
    return pl.concat(parts)


def _measured_columns(
    prediction: LabelPrediction, truth: Array, unknown: Array, baseline: MultiLabelBaseline, *, own: bool = False
) -> pl.DataFrame:
    """Return the columns that audited and calibration rows share.

    `unknown` counts each row's labels that are no class. They end its list, and no set covers them.
    """
    scores, (rows, labels) = prediction.scores, (truth == APPLIES).nonzero()
    suspect = baseline.is_suspect(logsumexp(baseline.label_error_odds(prediction.odds, truth), axis=1), own=own)
    columns: dict[str, Any] = {
        "predicted": name_lists(prediction.predicted, baseline.classes),
        "likeliest_class": scores.logits.argmax(axis=1).astype(np.int32),
        "unanswered": np.zeros(len(truth), bool),
        "credibility": prediction.credibility,
        "confidence": 1 - prediction.ambiguity,
        "novelty_score": scores.novelty,
        "least_score": scores.novelty,
        "margin_bin": baseline.margin_bins(scores.logits),
        "unfamiliar": prediction.unfamiliar,
        "suspect_label": suspect & ~prediction.unfamiliar & (unknown == 0),
        "ambiguous": prediction.ambiguous,
        **baseline.automation_columns(prediction.doubt, prediction.unfamiliar),
    }
    ends = np.cumsum(np.bincount(rows, minlength=len(truth)) + unknown)
    indices = np.arange(len(rows)) + (np.cumsum(unknown) - unknown)[rows]

    def as_lists(values: Array, otherwise: bool | None = None) -> pl.Series:
        items = pl.repeat(otherwise, int(ends[-1]), dtype=pl.Series(values).dtype, eager=True).scatter(indices, values)
        unlabelled = pa.array((truth == OPEN).all(axis=1) & (unknown == 0))
        return pl.Series(pa.LargeListArray.from_arrays(np.append(0, ends), items.to_arrow(), mask=unlabelled))

    for name, predictor in zip(baseline.method.predictors, baseline.predictors, strict=True):
        table = scores.of(predictor.name)
        sets, p_values = predictor.sets(table), predictor.label_p_values(labels, table[rows, labels])
        columns[f"set_size:{name}"] = sets.sum(axis=1).astype(np.int32)
        columns[f"covered:{name}"] = as_lists(sets[rows, labels], False)
        columns[f"label_percent:{name}"] = as_lists(ceil_percent(p_values))
        if "label_score" not in columns:
            columns["label_score"] = as_lists(table[rows, labels].astype(float))
            columns["label_p_value"] = as_lists(p_values - own / (predictor.sizes[labels] + 1))
    return pl.DataFrame(columns)


def compare_logged(table: RowTable, threshold: Threshold | None) -> LoggedPredictions:
    pairs = table.scan().group_by("predicted", LOGGED).len().collect(engine="streaming").rows()
    differing_rows, differing, either = 0, Counter[str](), Counter[str]()
    for predicted, logged, rows in pairs:
        either.update(dict.fromkeys({*predicted, *logged}, rows))
        differing.update(dict.fromkeys(set(predicted) ^ set(logged), rows))
        if predicted != logged:
            differing_rows += rows
    by_class = {name: (differing[name], either[name]) for name in table.classes if differing[name]}
    unknown = sorted(either.keys() - table.classes, key=lambda name: (-either[name], name))
    return LoggedPredictions(differing_rows, by_class, {name: either[name] for name in unknown}, None)
