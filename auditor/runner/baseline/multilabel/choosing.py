"""A threshold for each label, chosen on the calibration rows so that the rules hold.

A label with rules of its own gets the cut that a model of two classes would. Rules over all labels set one cut that the
remaining labels share. A few such cuts are tried, and they share the risk.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from auditor.conformal.automation import RISK
from auditor.core.metrics import ANSWERS, HITS, LABELS, METRICS, Metric
from auditor.core.phrases import class_names, names
from auditor.core.records.rows import APPLIES, OPEN, Array, Outcome
from auditor.core.settings import Method, Settings
from auditor.core.thresholds import AUTO, LIKELIER, given_thresholds, label_margins
from auditor.data.coded import truth_table
from auditor.runner.baseline.choosing import (
    CalibrationRows,
    best_cut,
    candidate_cuts,
    rule_rows,
    rules_on_answers,
    try_cuts,
    with_cut,
)
from auditor.runner.baseline.selection import EncodedRows
from auditor.stats.bounds import Rate, Side
from auditor.stats.requirements import toward_target

SHARED_CUTS = (0.01, 0.02, 0.05, *(step / 20 for step in range(2, 20)), 0.98, 0.99)


def with_thresholds(
    method: Method, rows: EncodedRows, classes: list[str], settings: Settings
) -> tuple[Method, list[str]]:
    """Returns the method with its thresholds as they are frozen, and a caution on each rule that no cut can keep."""
    if not settings.multi_label:
        return with_cut(method, rows, classes, settings), []
    cuts, cautions = given_thresholds(method.threshold, classes), list[str]()
    if AUTO in method.threshold:
        rules, truth = rules_on_answers(settings.rules, classes), truth_table(rows.frame, classes)
        about = list(rule_rows(rules, rows, classes))
        unserved = []
        for label in sorted({each.label for each in about if each.label is not None} - cuts.keys()):
            own = [each for each in about if each.label == label]
            if (cut := _own_cut(own, rows.encoded.logits[:, label], truth[:, label], label)) is None:
                unserved.append(label)
            else:
                cuts[label] = cut
        if shared := [each for each in about if each.label is None]:
            if (cut := _shared_cut(shared, rows.encoded.logits, truth, cuts)) is None:
                texts = names(list(dict.fromkeys(each.rule.text for each in shared)))
                cautions.append(f"No threshold can be shown to meet {texts} on the calibration rows.")
            else:
                cuts[None] = cut
        if unserved:
            cautions.append(
                "No threshold can be shown to meet the rules for "
                f"{class_names([classes[at] for at in unserved], 30)}. {'They are' if unserved[1:] else 'It is'} "
                f"predicted at a threshold of {cuts.get(None, LIKELIER.value):g}, with no such guarantee."
            )
    by_name = [f"{name}={cuts[label]!r}" for label, name in enumerate(classes) if label in cuts]
    frozen = [repr(cuts.get(None, LIKELIER.value)), *by_name] if method.threshold else []
    return method.model_copy(update={"threshold": tuple(frozen)}), cautions


def _own_cut(about: list[CalibrationRows], logits: Array, truth: Array, label: int) -> float | None:
    chances = expit(logits.astype(float))
    cuts = candidate_cuts(chances)
    return best_cut(cuts, [try_cuts(each, cuts, chances, truth == APPLIES, label, truth == OPEN) for each in about])


def _shared_cut(
    about: list[CalibrationRows], logits: Array, truth: Array, own: dict[int | None, float]
) -> float | None:
    """Of the cuts that keep every rule, this is the one with the best F1."""
    best, best_f1 = None, -1.0
    for cut in SHARED_CUTS:
        answers = label_margins(logits, [own.get(at, cut) for at in range(truth.shape[1])]) >= 0
        labels = np.where(truth == OPEN, ~answers, truth == APPLIES)  # an open label counts against the model
        counts = {"labels": labels, "answers": answers, "hits": answers & labels}
        rows = pl.DataFrame({name: table.sum(axis=1) for name, table in counts.items()}).with_columns(
            misses=LABELS - HITS,
            outcome=pl.when(LABELS == HITS, ANSWERS == HITS).then(Outcome.RIGHT).otherwise(Outcome.WRONG),
        )
        tests = (
            toward_target(each.rule, _rate(rows[view], each.rule.definition)) for each in about for view in each.views
        )
        f1 = float(np.nan_to_num(_rate(rows, METRICS["f1"]).estimate))
        if f1 > best_f1 and all(upward.above(target) <= RISK / len(SHARED_CUTS) for upward, target in tests):
            best, best_f1 = cut, f1
    return best


def _rate(rows: pl.DataFrame, metric: Metric) -> Rate:
    """A row counts once, with the weight of its successes and that of its failures. One more row may fail whole."""
    sides = rows.select(successes=metric.successes, failures=metric.failures).cast(pl.Float64).to_numpy().T
    most_answers, most_labels = rows.select(ANSWERS.max(), pl.max_horizontal(LABELS, ANSWERS).max().alias("most")).row(
        0
    )
    largest = metric.largest_row(most_answers, most_labels)
    successes, failures = (
        Side(*np.array([each.sum(), each.sum(), each @ each, size])) for each, size in zip(sides, largest, strict=True)
    )
    return Rate(successes.scaled(metric.success_weight), failures)
