"""The row table's columns for single-label data."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from auditor.conformal.label_error import label_error, vector_votes
from auditor.core.records.rows import UNKNOWN, UNLABELLED, Array, Encoded
from auditor.core.thresholds import Threshold, with_rounding_allowance
from auditor.runner.baseline.fit import SingleLabelBaseline
from auditor.runner.baseline.flags import RowFlags
from auditor.runner.baseline.measures import Measures, measure
from auditor.runner.baseline.predict import class_column, predict_single_label
from auditor.runner.baseline.sets import SetColumns
from auditor.stats.counting import ceil_percent
from auditor.stats.counts import LoggedPredictions
from auditor.stats.table import FLAGS, LOGGED, NO_PREDICTION, RowTable
from auditor.stats.thresholds import infer_threshold


def label_columns(
    frame: pl.DataFrame,
    labels: Array,
    facts: pl.DataFrame,
    encoded: Encoded,
    baseline: SingleLabelBaseline,
    sets: SetColumns,
) -> pl.DataFrame:
    prediction = predict_single_label(encoded, baseline)
    scores, wording, texts = prediction.scores, baseline.label_wording, encoded.texts
    measures = measure(scores, labels, baseline.predictors, doubting=bool(baseline.automation))
    flags = baseline.flagger.flag_labels(measures, prediction.flags)
    by_text = wording.votes(texts) if wording and texts is not None and any(texts) else None
    by_vector = (
        vector_votes(baseline.label_error, encoded.vectors) if encoded.same_class is None else encoded.vector_votes
    )
    error_scores, suggested = label_error(
        baseline.label_error,
        by_vector,
        encoded.logits,
        scores.same_class,
        scores.other_class,
        np.maximum(labels, 0),
        worded=by_text,
    )
    return _measured_columns(measures, flags, encoded.logits, baseline).with_columns(
        *sets(scores),
        predicted=prediction.names(frame),
        label_error_score=pl.Series(np.where(labels >= 0, error_scores, np.nan), dtype=pl.Float64, nan_to_null=True),
        ambiguity_score=1 - flags.confidence,
        suggested_label=class_column(np.where(suggested == labels, UNLABELLED, suggested), baseline.classes),
        truncated=False if encoded.truncated is None else encoded.truncated,
        **({} if encoded.unwrapped is None else {"answer_unwrapped": encoded.unwrapped}),
    )


def calibration_columns(baseline: SingleLabelBaseline) -> pl.DataFrame:
    flags = baseline.flagger.flag_calibration()
    measured = _measured_columns(baseline.measures, flags, baseline.calibration_logits, baseline)
    return measured.with_columns(label=class_column(baseline.measures.labels, baseline.classes))


def _measured_columns(
    measures: Measures, flags: RowFlags, logits: Array, baseline: SingleLabelBaseline
) -> pl.DataFrame:
    """Return the columns that audited and calibration rows share. Those about a label are null without one."""
    columns: dict[str, Any] = {
        "predicted": class_column(np.where(measures.unanswered, UNKNOWN, measures.predicted), baseline.classes),
        "likeliest_class": measures.predicted.astype(np.int32),
        "unanswered": measures.unanswered,
        "credibility": flags.credibility,
        "confidence": flags.confidence,
        "novelty_score": measures.novelty,
        "least_score": measures.least,
        "margin_bin": baseline.margin_bins(logits),
        **{name: getattr(flags, name) for name in FLAGS[:3]},
    }
    if threshold := baseline.threshold:
        columns["probability"] = threshold.probabilities(logits)
        edges = [with_rounding_allowance(value) for value in threshold.curve_thresholds]
        columns["probability_band"] = np.searchsorted(edges, columns["probability"], "right").astype(np.int8)
    columns |= baseline.automation_columns(measures.doubt, flags.unfamiliar)
    of_label = {"label_p_value": flags.label_p, "label_score": measures.label_score, "nearest_class": measures.best}
    for index, name in enumerate(baseline.method.predictors):
        columns[f"set_size:{name}"] = measures.size[index].astype(np.int32)
        columns[f"covered:{name}"] = measures.covered[index]
        of_label[f"label_percent:{name}"] = ceil_percent(measures.label_p[index])
        of_label[f"rival_percent:{name}"] = ceil_percent(measures.rival_p[index])
        of_label[f"label_first:{name}"] = measures.chosen[index]
    labelled = pl.when(pl.Series(measures.labels >= 0))
    return pl.DataFrame(columns | of_label).with_columns(labelled.then(name).alias(name) for name in of_label)


def compare_logged(table: RowTable, threshold: Threshold | None) -> LoggedPredictions:
    """Count the differences, and look for another threshold that would explain them."""
    scan, classes = table.scan().with_columns(pl.col(LOGGED).fill_null(NO_PREDICTION)), set(table.classes)
    pairs = scan.group_by("predicted", LOGGED).len().sort(pl.all()).collect(engine="streaming").rows()
    differing, either, unknown = Counter[str](), Counter[str](), Counter[str]()
    for predicted, logged, rows in pairs:
        either.update(dict.fromkeys({predicted, logged}, rows))
        if predicted != logged:
            differing.update({predicted: rows, logged: rows})
        if logged not in classes:
            unknown[logged] += rows
    explained_by = None
    if threshold:
        decided = pl.col(LOGGED) == table.classes[threshold.label]
        known = scan.filter(pl.col(LOGGED).is_in(classes)).select("probability", decided).collect()
        explained_by = infer_threshold(
            known["probability"].to_numpy(), known[LOGGED].to_numpy(), threshold
        ).explained_by
    by_class = {name: (differing[name], either[name]) for name in table.classes if differing[name]}
    return LoggedPredictions(differing.total() // 2, by_class, dict(unknown.most_common()), explained_by)
