"""Chooses a multi-label model's thresholds: one for each label that has rules, and one that the others share."""

import numpy as np
import polars as pl
from scipy.special import expit

from auditor.conformal.automation import SIGNIFICANCE_LEVEL
from auditor.core.metrics import FALSE_POSITIVES, HITS, LABELS, MISSES, PREDICTIONS, Metric
from auditor.core.phrases import class_names, names
from auditor.core.records.rows import APPLIES, OPEN, Array, Outcome
from auditor.core.settings import Method, RunPlan
from auditor.core.thresholds import AUTO, DEFAULT_THRESHOLD, given_thresholds, label_margins
from auditor.data.labelled import truth_table
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.thresholds import (
    BinaryRows,
    RequirementRows,
    best_index,
    best_threshold,
    candidate_thresholds,
    direction_of,
    prediction_rules,
    rule_rows,
    try_thresholds,
)
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.requirements import oriented_to_target

SHARED_THRESHOLDS = (0.01, 0.02, 0.05, *(step / 20 for step in range(2, 20)), 0.98, 0.99)


def with_label_thresholds(
    method: Method, rows: EncodedRows, classes: list[str], plan: RunPlan
) -> tuple[Method, list[str]]:
    """Return the method with a threshold for each label, and a caution on each rule that none can meet.

    A label that has rules gets the threshold that a binary model would. Rules over all labels set one threshold
    that the remaining labels share. A few of those are tried, with a Bonferroni correction.
    """
    thresholds, cautions = given_thresholds(method.threshold, classes), list[str]()
    if AUTO in method.threshold:
        logits, truth = rows.encoded.logits, truth_table(rows.frame, classes)
        requirements = list(rule_rows(prediction_rules(plan.rules, classes), rows, classes))
        unmet = []
        for label in sorted({each.label for each in requirements if each.label is not None} - thresholds.keys()):
            of_label = [each for each in requirements if each.label == label]
            binary = BinaryRows(label, expit(logits[:, label].astype(float)), truth[:, label], rows.weights)
            if (threshold := _best_label_threshold(of_label, binary)) is None:
                unmet.append(classes[label])
            else:
                thresholds[label] = threshold
        if shared := [each for each in requirements if each.label is None]:
            if (threshold := _shared_threshold(shared, logits, truth, rows.weights, thresholds)) is None:
                texts = names(list(dict.fromkeys(each.rule.text for each in shared)))
                cautions.append(f"No threshold can be shown to meet {texts} on the calibration rows.")
            else:
                thresholds[None] = threshold
        if unmet:
            cautions.append(
                f"No threshold can be shown to meet the rules for {class_names(unmet, 30)}. "
                f"{'They are' if len(unmet) > 1 else 'It is'} predicted at a threshold of "
                f"{thresholds.get(None, DEFAULT_THRESHOLD.value):g}, with no such guarantee."
            )
    by_name = [f"{name}={thresholds[label]!r}" for label, name in enumerate(classes) if label in thresholds]
    frozen = [repr(thresholds.get(None, DEFAULT_THRESHOLD.value)), *by_name] if method.threshold else []
    return method.changed(threshold=frozen), cautions


def _best_label_threshold(requirements: list[RequirementRows], rows: BinaryRows) -> float | None:
    thresholds = candidate_thresholds(rows.probabilities)
    return best_threshold(thresholds, [try_thresholds(each, thresholds, rows) for each in requirements], rows)


def _shared_threshold(
    requirements: list[RequirementRows], logits: Array, truth: Array, weights: Array, fixed: dict[int | None, float]
) -> float | None:
    """Return the best of the thresholds that meet every rule. Labels in `fixed` keep their own."""
    p_values, confusions = [], []
    for threshold in SHARED_THRESHOLDS:
        predicted = label_margins(logits, [fixed.get(label, threshold) for label in range(truth.shape[1])]) >= 0
        labels = np.where(truth == OPEN, ~predicted, truth == APPLIES)  # an open label counts against the model
        counts = {"labels": labels, "answers": predicted, "hits": predicted & labels}
        rows = pl.DataFrame({name: table.sum(axis=1) for name, table in counts.items()}).with_columns(
            misses=LABELS - HITS,
            outcome=pl.when(LABELS == HITS, PREDICTIONS == HITS).then(Outcome.RIGHT).otherwise(Outcome.WRONG),
        )
        tests = (
            oriented_to_target(each.rule, _metric_rate(rows[view], weights[view], each.rule.definition))
            for each in requirements
            for view in each.views
        )
        p_values.append(max(float(upward.p_value_above(target)) for upward, target in tests))
        confusions.append(weights @ rows.select(HITS, FALSE_POSITIVES, MISSES).to_numpy())
    passed = np.array(p_values) <= SIGNIFICANCE_LEVEL / len(SHARED_THRESHOLDS)
    directions = {direction_of(each.rule, each.rule.definition.contributions[..., 0, 0]) for each in requirements}
    index = best_index(passed, np.array(p_values), directions, np.array(confusions).T)
    return None if index is None else SHARED_THRESHOLDS[index]


def _metric_rate(rows: pl.DataFrame, weights: Array, metric: Metric) -> Rate:
    """Return the rate with each row's weight times its successes and failures. The bound adds the largest such row."""
    sides = rows.select(successes=metric.successes, failures=metric.failures).cast(pl.Float64).to_numpy().T
    maxima = rows.select(most_answers=PREDICTIONS.max(), most_labels=pl.max_horizontal(LABELS, PREDICTIONS).max())
    largest = metric.largest_row(*maxima.row(0))
    successes, failures = (
        WeightSums(*np.array([side.sum(), side @ weights, side**2 @ weights**2, size]))
        for side, size in zip(sides, largest, strict=True)
    )
    return Rate(successes.scaled(metric.success_weight), failures)
