"""Scoring a shard is a pure function of its rows and the baseline, so it runs as well in a fold or on Ray."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from polars import selectors

from auditor.conformal.label_error import label_error, vector_votes
from auditor.core.disclosure import Disclosure
from auditor.core.records.rows import SLICE, UNKNOWN, UNLABELLED, Array, Encoded, Rows
from auditor.core.settings import Settings
from auditor.core.thresholds import reach
from auditor.data.labels.design import Design, row_weights
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.flags import RowFlags
from auditor.runner.baseline.measures import Measures, measure
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.baseline.predict import answer_names, class_column, name_lists, predict
from auditor.runner.baseline.sets import SetColumns
from auditor.runner.label_lists import calibration_columns, scored_columns
from auditor.runner.repeats import find_repeats
from auditor.stats.counting import percent_of
from auditor.stats.table import FLAGS, LOGGED, RowTable

FIRST_COLUMNS = (
    *("row", "id", "label", "predicted", "prediction_set", "credibility", "confidence", "label_p_value", "flags"),
    *("label_error_score", "ambiguity_score", "novelty_score", "suggested_label", "topic", "automate", "weight"),
)


class Shard(NamedTuple):
    rows: Rows
    labels: Array
    facts: pl.DataFrame  # what the whole file showed of these rows


def score_shard(shard: Shard, encoded: Encoded, baseline: AnyBaseline, settings: Settings) -> pl.DataFrame:
    """Returns the shard's part of the row table."""
    disclosure, sets = Disclosure.of(settings), SetColumns.of(baseline, p_values=settings.p_values)
    frame = disclosure.rows(shard.rows.frame)
    scored = [
        scored_columns(encoded.take(span), shard.facts[span], baseline, sets)
        if isinstance(baseline, MultiLabelBaseline)
        else _score(frame[span], shard.labels[span], encoded.take(span), baseline, sets)
        for span in spans(*encoded.logits.shape)
    ]
    facts = shard.facts if disclosure.shows_text else shard.facts.drop("key")  # a hash confirms a guessed text
    return join_facts(pl.concat(scored), facts)


def join_facts(scored: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    table = scored.hstack(facts)
    flags = name_lists(table.select(FLAGS).to_numpy(), list(FLAGS))
    table = table.drop(FLAGS).with_columns(flags=flags, topic=pl.lit(None, pl.Int32))  # only the whole file shows it
    return table.select(*(name for name in FIRST_COLUMNS if name in table), selectors.exclude(FIRST_COLUMNS))


def _score(frame: pl.DataFrame, labels: Array, encoded: Encoded, baseline: Baseline, sets: SetColumns) -> pl.DataFrame:
    """The prediction needs no label. Only measuring it and doubting the label do."""
    prediction = predict(encoded, baseline)
    scored, wording, texts = prediction.scored, baseline.label_wording, encoded.texts
    measures = measure(scored, labels, baseline.predictors, doubting=bool(baseline.automation))
    flags = baseline.flagger.flag_labels(measures, prediction.flags)
    worded = wording.votes(texts) if wording and texts is not None and any(texts) else None
    given = np.maximum(labels, 0)
    by_vector = vector_votes(baseline.label_error, encoded.vectors) if encoded.own is None else encoded.vector_votes
    doubt, likely = label_error(
        baseline.label_error, by_vector, encoded.logits, scored.own, scored.other, given, worded=worded
    )
    return measured_columns(measures, flags, encoded.logits, baseline).with_columns(
        *sets(scored),
        predicted=answer_names(prediction, frame, baseline.classes),
        label_error_score=pl.Series(np.where(labels >= 0, doubt, np.nan), dtype=pl.Float64, nan_to_null=True),
        ambiguity_score=1 - flags.confidence,
        suggested_label=class_column(np.where(likely == labels, UNLABELLED, likely), baseline.classes),
        truncated=False if encoded.truncated is None else encoded.truncated,
        **({} if encoded.unwrapped is None else {"answer_unwrapped": encoded.unwrapped}),
    )


def measured_columns(measures: Measures, flags: RowFlags, logits: Array, baseline: Baseline) -> pl.DataFrame:
    """Returns the columns that audited and calibration rows have alike. Those of a label are null without one."""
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
    if cut := baseline.cut:
        columns["probability"] = cut.probabilities(logits)
        edges = [reach(each) for each in cut.curve_cuts]
        columns["probability_band"] = np.searchsorted(edges, columns["probability"], "right").astype(np.int8)
    columns |= baseline.automation_columns(measures.doubt, flags.unfamiliar)
    of_label = {"label_p_value": flags.label_p, "label_score": measures.label_score, "nearest_class": measures.best}
    for place, name in enumerate(baseline.method.predictors):
        columns |= {
            f"set_size:{name}": measures.size[place].astype(np.int32),
            f"covered:{name}": measures.covered[place],
        }
        of_label |= {
            f"label_percent:{name}": percent_of(measures.label_p[place]),
            f"rival_percent:{name}": percent_of(measures.rival_p[place]),
            f"label_first:{name}": measures.chosen[place],
        }
    labelled = pl.when(pl.Series(measures.labels >= 0))
    return pl.DataFrame(columns | of_label).with_columns(labelled.then(name).alias(name) for name in of_label)


def calibration_table(baseline: AnyBaseline, *, uses_logged: bool = True) -> RowTable:
    rows, labels = baseline.calibration, baseline.outcomes.labels
    slices = rows.select(selectors.starts_with(SLICE))
    codes = {column.name: column.rank("dense").fill_null(0).to_numpy() for column in slices}
    weights = row_weights(baseline.keys, labels, Design(), same_rows=baseline.sees_overlap and baseline.sees_repeats)
    columns = {name: np.array(each) for name, each in weights.items()}
    facts = pl.DataFrame(columns | find_repeats(baseline, baseline.keys, labels, codes)).with_columns(
        *slices, *rows.select(f"^{LOGGED}$"), truncated=False
    )
    if isinstance(baseline, MultiLabelBaseline):
        scored = calibration_columns(baseline)
    else:
        flags = baseline.flagger.flag_calibration()
        scored = measured_columns(baseline.measures, flags, baseline.calibration_logits, baseline)
        scored = scored.with_columns(label=class_column(labels, baseline.classes))
    return RowTable(
        join_facts(scored, facts), baseline.classes, list(baseline.method.predictors), uses_logged=uses_logged
    )
