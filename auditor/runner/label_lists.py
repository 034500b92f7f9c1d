"""The row table's columns where a row may have several labels. Those that describe a label hold lists."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from scipy.special import logsumexp

from auditor.core.records.rows import APPLIES, OPEN, OPEN_LABELS, Array, Encoded
from auditor.data.coded import truth_table
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multilabel.fit import LabelPrediction, MultiLabelBaseline
from auditor.runner.baseline.predict import name_lists
from auditor.runner.baseline.sets import SetColumns
from auditor.stats.counting import percent_of


def scored_columns(
    encoded: Encoded, facts: pl.DataFrame, baseline: MultiLabelBaseline, sets: SetColumns
) -> pl.DataFrame:
    made, truth = baseline.predict(baseline.scorer.score(encoded)), truth_table(facts, baseline.classes)
    unknown = facts["label"].list.len().fill_null(0).to_numpy() - (truth == APPLIES).sum(axis=1)
    slips = baseline.slips(made.odds, truth)
    doubted = (truth != OPEN).any(axis=1) & (unknown == 0)
    suggested = name_lists((truth == APPLIES) ^ (slips > 0), baseline.classes)
    return _measured_columns(made, truth, unknown, baseline).with_columns(
        *sets(made.scores),
        label_error_score=pl.when(pl.Series(doubted)).then(pl.Series(logsumexp(slips, axis=1))),
        ambiguity_score=made.ambiguity,
        suggested_label=pl.when(pl.Series(doubted & (slips > 0).any(axis=1))).then(suggested),
        truncated=False if encoded.truncated is None else encoded.truncated,
    )


def calibration_columns(baseline: MultiLabelBaseline) -> pl.DataFrame:
    """Returns what is measured of the calibration rows, with their labels."""
    parts = []
    for span in spans(*baseline.truth.shape):
        made, truth = baseline.predict(baseline.scores.take(span), own=True), baseline.truth[span]
        labels = {"label": truth == APPLIES, OPEN_LABELS: truth == OPEN}
        measured = _measured_columns(made, truth, np.zeros(len(truth), int), baseline, own=True)
        parts.append(measured.with_columns(**{key: name_lists(each, baseline.classes) for key, each in labels.items()}))
    return pl.concat(parts)


def _measured_columns(
    made: LabelPrediction, truth: Array, unknown: Array, baseline: MultiLabelBaseline, *, own: bool = False
) -> pl.DataFrame:
    """`unknown` counts each row's labels that are no class. They end its list, and no set covers them."""
    scores, (rows, labels) = made.scores, (truth == APPLIES).nonzero()
    suspect = baseline.is_suspect(logsumexp(baseline.slips(made.odds, truth), axis=1), own=own)
    columns: dict[str, Any] = {
        "predicted": name_lists(made.answers, baseline.classes),
        "likeliest_class": scores.logits.argmax(axis=1).astype(np.int32),
        "unanswered": np.zeros(len(truth), bool),
        "credibility": made.credibility,
        "confidence": 1 - made.ambiguity,
        "novelty_score": scores.novelty,
        "least_score": scores.novelty,
        "margin_bin": baseline.margin_bins(scores.logits),
        "unfamiliar": made.unfamiliar,
        "suspect_label": suspect & ~made.unfamiliar & (unknown == 0),
        "ambiguous": made.ambiguous,
        **baseline.automation_columns(made.doubt, made.unfamiliar),
    }
    ends = np.cumsum(np.bincount(rows, minlength=len(truth)) + unknown)
    places = np.arange(len(rows)) + (np.cumsum(unknown) - unknown)[rows]

    def as_lists(values: Array, otherwise: bool | None = None) -> pl.Series:
        lines = pl.repeat(otherwise, int(ends[-1]), dtype=pl.Series(values).dtype, eager=True).scatter(places, values)
        unlabelled = pa.array((truth == OPEN).all(axis=1) & (unknown == 0))
        return pl.Series(pa.LargeListArray.from_arrays(np.append(0, ends), lines.to_arrow(), mask=unlabelled))

    for name, predictor in zip(baseline.method.predictors, baseline.predictors, strict=True):
        table = scores.of(predictor.name)
        sets, p_values = predictor.sets(table), predictor.label_p_values(labels, table[rows, labels])
        columns[f"set_size:{name}"] = sets.sum(axis=1).astype(np.int32)
        columns[f"covered:{name}"] = as_lists(sets[rows, labels], False)
        columns[f"label_percent:{name}"] = as_lists(percent_of(p_values))
        if "label_score" not in columns:
            columns["label_score"] = as_lists(table[rows, labels].astype(float))
            columns["label_p_value"] = as_lists(p_values - own / (predictor.sizes[labels] + 1))
    return pl.DataFrame(columns)
