"""Chooses thresholds on the calibration rows so that the rules hold, each with 95% confidence.

For each requirement, the guarantee covers all the thresholds that pass at once, so any of them may be taken:

- A rate that is monotone in the threshold, such as recall, passes wherever its Clopper-Pearson bound holds.
- Precision passes by Learn then Test, from the strictest threshold down.
- A rate that is best somewhere between, such as F1, is tried at a few thresholds, with a Bonferroni correction.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from auditor.conformal.automation import SIGNIFICANCE_LEVEL, learn_then_test
from auditor.core.messages import InputError, Message, RowText
from auditor.core.metrics import HITS, LABELS, METRICS, PREDICTIONS, Metric
from auditor.core.phrases import class_name, class_names, count, exact_percent, names, percent
from auditor.core.records.rows import APPLIES, OPEN, SLICE, Array, Outcome
from auditor.core.rules import Rule
from auditor.core.settings import Method, RunPlan
from auditor.core.thresholds import (
    AUTO,
    DEFAULT_THRESHOLD,
    Threshold,
    given_thresholds,
    label_margins,
    with_rounding_allowance,
)
from auditor.data.keys import combined_keys, first_rows
from auditor.data.labelled import truth_table
from auditor.runner.baseline.selection import EncodedRows
from auditor.stats.bounds import Rate, WeightSums
from auditor.stats.rates import EMPTY_VALUE
from auditor.stats.requirements import oriented_to_target

STARTS = 5
FINE_STEP, COARSE_STEP = 1.04, 1.25
"""From one threshold that is tried to the next, the number of predicted rows grows by this factor."""
SHARED_THRESHOLDS = (0.01, 0.02, 0.05, *(step / 20 for step in range(2, 20)), 0.98, 0.99)


class RequirementRows(NamedTuple):
    """The calibration rows that one requirement is about."""

    rule: Rule
    label: int | None
    name: Message
    views: list[Array]  # the numbers of all its rows, and of those that repeat no other


class ThresholdTrials(NamedTuple):
    """A requirement's rate, and whether it is met, at each threshold from the lowest up."""

    requirement: RequirementRows
    rate: Rate
    passed: Array
    direction: int  # 1 if a higher threshold helps the rule, -1 if a lower one does, and else 0


def choose_threshold(rows: EncodedRows, classes: list[str], rules: Sequence[Rule]) -> Threshold:
    """Return a binary model's threshold that meets all the rules, or refuse if none does."""
    rules = prediction_rules(rules, classes)
    label = 0 if all(rule.class_indices(classes) == [0] for rule in rules) else 1
    probabilities = Threshold(label, 0.5).probabilities(rows.encoded.logits)
    thresholds = candidate_thresholds(probabilities)
    trials = [
        try_thresholds(requirement, thresholds, probabilities, rows.labels == label, label)
        for requirement in rule_rows(rules, rows, classes)
    ]
    if (best := best_threshold(thresholds, trials)) is None:
        raise _no_threshold_error(trials, thresholds, len(rows))
    return Threshold(label, best)


def prediction_rules(rules: Sequence[Rule], classes: list[str]) -> list[Rule]:
    """Return the rules that a threshold bears on, and refuse if there is none."""
    if not (rules := [rule for rule in rules if rule.definition.needs == "answers"]):
        raise InputError(
            "auto_threshold_without_rule",
            "--threshold auto chooses a threshold that meets the rules, but no rule is about the predictions. Give "
            "one, such as --require 'precision[$label]>=90%', or give --threshold a number.",
            label=RowText.verbatim(classes[1]),
        )
    return rules


def best_threshold(thresholds: Array, trials: list[ThresholdTrials]) -> float | None:
    """Return the loosest threshold that meets the rules, or the middle one if they pull both ways."""
    passing = thresholds[np.all([trial.passed for trial in trials], axis=0)]
    if not len(passing):
        return None
    directions = {trial.direction for trial in trials}
    if directions == {1}:
        return float(passing[0])
    return float(passing[-1 if directions == {-1} else len(passing) // 2])


def candidate_thresholds(probabilities: Array) -> Array:
    """Return the rows' probabilities, rounded down to three significant digits of their distance from 0 or 1."""
    inside = np.unique(probabilities.clip(1e-12, 1 - 1e-6))
    digits = 2 - np.floor(np.log10(np.minimum(inside, 1 - inside))).astype(int)
    steps = np.floor(inside * 10.0**digits + 1e-3).astype(np.int64)
    return np.unique([float(f"{step}e-{digit}") for step, digit in set(zip(steps, digits, strict=True))])


def rule_rows(rules: Sequence[Rule], rows: EncodedRows, classes: list[str]) -> Iterator[RequirementRows]:
    """Yield each rule's rows for each of its classes and slices. A slice by date or by a missing column has all."""
    distinct = first_rows(combined_keys(rows.keys, rows.labels)) | rows.frame["text"].is_null().to_numpy()
    for rule in rules:
        groups, where = [("", np.arange(len(rows)))], ""
        if rows.frame.schema.get(column := f"{SLICE}{rule.by}") == pl.String:
            values = rows.frame.select(value=pl.col(column).fill_null(EMPTY_VALUE)).with_row_index()
            listed = values.group_by("value").agg("index").sort("value").rows()
            groups, where = [(value, np.array(numbers)) for value, numbers in listed], f" where {rule.by} is $value"
        for named in rule.class_names(classes):
            label, of = (None, "") if named is None else (classes.index(named), f" of {class_name(named)}")
            template = f"{rule.metric.replace('_', ' ')}$of{where}"
            for value, numbers in groups:
                of_class = RowText(named or "", shown=of)
                name = Message("requirement", template, of=of_class, value=RowText.verbatim(value))
                yield RequirementRows(rule, label, name, [numbers, numbers[distinct[numbers]]])


def try_thresholds(
    requirement: RequirementRows,
    thresholds: Array,
    probabilities: Array,
    applies: Array,
    label: int,
    unknown: Array | None = None,
) -> ThresholdTrials:
    """Return which thresholds meet one requirement. At each, the model counts as wrong on the `unknown` rows."""
    truths = applies.astype(np.int8) if unknown is None else np.where(unknown, OPEN, applies)
    rule, definition = requirement.rule, requirement.rule.definition
    cases = definition.contributions[..., 0, 0]  # (success, failure) x labelled x predicted
    cases = cases if requirement.label in (None, label) else cases[:, ::-1, ::-1]
    least = np.array([with_rounding_allowance(threshold) for threshold in thresholds])
    rates, p_values = [], []
    for numbers in requirement.views:
        by_truth = [np.sort(probabilities[numbers][truths[numbers] == truth]) for truth in (0, 1, OPEN)]
        below = [np.searchsorted(group, least) for group in by_truth]
        counts = np.array([[under, len(group) - under] for under, group in zip(below, by_truth, strict=True)])
        counts = counts[:2] + counts[2] * np.array([[0, 1], [1, 0]])[..., None]  # each unknown row is an error
        plain = Rate.of_counts(*np.einsum("sla,lac->sc", cases, counts))
        rates.append(Rate(plain.successes.scaled(definition.success_weight), plain.failures))
        upward, target = oriented_to_target(rule, rates[-1])
        p_values.append(upward.p_value_above(target))
    p = np.max(p_values, axis=0)
    good, bad = cases if rule.at_least else cases[::-1]
    gains = np.diff(good * (1 - target) - bad * target)[:, 0]  # from predicting the class, for either true label
    is_monotone = gains[0] * gains[1] >= 0
    if is_monotone:
        return ThresholdTrials(requirement, rates[0], p <= SIGNIFICANCE_LEVEL, -1 if gains.sum() > 0 else 1)
    counted = cases.max(axis=(0, 1))  # whether the rate counts the rows below the threshold, and those above it
    if counted.all():
        indices = _indices_to_try(counts[:, 1].sum(axis=0), COARSE_STEP)
        passed = np.isin(np.arange(len(thresholds)), indices) & (p <= SIGNIFICANCE_LEVEL / max(len(indices), 1))
        return ThresholdTrials(requirement, rates[0], passed, 0)
    passed, n_predicted = np.zeros(len(thresholds), bool), rates[-1].rows
    if len(indices := _indices_to_try(n_predicted, FINE_STEP)) and 0 < target < 1:
        passed[indices] = learn_then_test(p[indices], n_predicted[indices], 1 - target, STARTS)
    return ThresholdTrials(requirement, rates[0], passed, 1 if counted[1] else -1)


def _indices_to_try(n_predicted: Array, step: float) -> Array:
    """Return the indices of the thresholds to try, from that which predicts the fewest rows up. No label is read."""
    nonzero = np.flatnonzero(n_predicted)
    order = nonzero[np.argsort(-n_predicted[nonzero], kind="stable")]
    return np.asarray(order[np.unique(np.floor(np.log(n_predicted[order]) / np.log(step)), return_index=True)[1]])


def _no_threshold_error(trials: list[ThresholdTrials], thresholds: Array, rows: int) -> InputError:
    """Return a refusal that says what the rules can reach: those that no threshold meets, or else all."""
    failing = [trial for trial in trials if not trial.passed.any()] or trials
    sentences = {
        placeholder: _best_reachable(trial, trials, thresholds)
        for placeholder, trial in zip(("first", "second", "third", "fourth"), failing, strict=False)
    }
    return InputError(
        "no_threshold_meets_rules",
        f"No threshold can be shown to meet the rules on the {count(rows, 'calibration row')}, so nothing was written. "
        f"${' $'.join(sentences)} {_advice_on_unmet_rules(trials, rows)}",
        **sentences,
    )


def _best_reachable(trial: ThresholdTrials, trials: list[ThresholdTrials], thresholds: Array) -> Message:
    """Return a sentence on a requirement's best bound, among the thresholds that meet the others if any do."""
    rule, name, level = trial.requirement.rule, trial.requirement.name, SIGNIFICANCE_LEVEL / STARTS
    others = [other.passed for other in trials if other is not trial]
    others_met = np.all([np.ones(len(thresholds), bool), *others], axis=0)
    eligible = others_met if others_met.any() else ~others_met
    upward, _ = oriented_to_target(rule, trial.rate)
    best = int(np.where(eligible, upward.low(level), -1).argmax())
    if not trial.rate.rows[best]:
        return Message("no_rows_count", "No calibration row counts towards the $name.", name=name)
    bound = trial.rate.low(level) if rule.at_least else trial.rate.high(level)
    opening = "The" if eligible.all() else "With the other rules met, the"
    return Message(
        "best_reachable",
        f"{opening} $name can be shown to be at {'least' if rule.at_least else 'most'} about {percent(bound[best], 0)}"
        f", at a threshold of {thresholds[best]:g}, and the rule asks for {exact_percent(rule.target)}.",
        name=name,
    )


def _advice_on_unmet_rules(trials: list[ThresholdTrials], rows: int) -> str:
    rates = [oriented_to_target(trial.requirement.rule, trial.rate) for trial in trials]
    for times in (1.5, 2, 3, 5, 10, 20, 50):
        p_values = np.max([upward.with_more_labels(times).p_value_above(target) for upward, target in rates], axis=0)
        if (p_values <= SIGNIFICANCE_LEVEL / STARTS**2).any():
            return (
                f"Relax a rule, or calibrate on about {round(times * rows, -2) or 100:,.0f} rows, which may be enough "
                "to show that the rules are met."
            )
    return "More rows are unlikely to help: relax a rule, or improve the model."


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
            if (threshold := _best_label_threshold(of_label, logits[:, label], truth[:, label], label)) is None:
                unmet.append(classes[label])
            else:
                thresholds[label] = threshold
        if shared := [each for each in requirements if each.label is None]:
            if (threshold := _shared_threshold(shared, logits, truth, thresholds)) is None:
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


def _best_label_threshold(requirements: list[RequirementRows], logits: Array, truth: Array, label: int) -> float | None:
    probabilities = expit(logits.astype(float))
    thresholds = candidate_thresholds(probabilities)
    trials = [
        try_thresholds(each, thresholds, probabilities, truth == APPLIES, label, truth == OPEN) for each in requirements
    ]
    return best_threshold(thresholds, trials)


def _shared_threshold(
    requirements: list[RequirementRows], logits: Array, truth: Array, fixed: dict[int | None, float]
) -> float | None:
    """Return the threshold with the best F1 among those that meet every rule. Labels in `fixed` keep their own."""
    best, best_f1 = None, -1.0
    for threshold in SHARED_THRESHOLDS:
        predicted = label_margins(logits, [fixed.get(label, threshold) for label in range(truth.shape[1])]) >= 0
        labels = np.where(truth == OPEN, ~predicted, truth == APPLIES)  # an open label counts against the model
        counts = {"labels": labels, "answers": predicted, "hits": predicted & labels}
        rows = pl.DataFrame({name: table.sum(axis=1) for name, table in counts.items()}).with_columns(
            misses=LABELS - HITS,
            outcome=pl.when(LABELS == HITS, PREDICTIONS == HITS).then(Outcome.RIGHT).otherwise(Outcome.WRONG),
        )
        tests = (
            oriented_to_target(each.rule, _metric_rate(rows[view], each.rule.definition))
            for each in requirements
            for view in each.views
        )
        f1 = float(np.nan_to_num(_metric_rate(rows, METRICS["f1"]).estimate))
        if f1 > best_f1 and all(
            upward.p_value_above(target) <= SIGNIFICANCE_LEVEL / len(SHARED_THRESHOLDS) for upward, target in tests
        ):
            best, best_f1 = threshold, f1
    return best


def _metric_rate(rows: pl.DataFrame, metric: Metric) -> Rate:
    """Return the rate with each row weighted by its successes and failures. The bound adds the largest such row."""
    sides = rows.select(successes=metric.successes, failures=metric.failures).cast(pl.Float64).to_numpy().T
    maxima = rows.select(most_answers=PREDICTIONS.max(), most_labels=pl.max_horizontal(LABELS, PREDICTIONS).max())
    largest = metric.largest_row(*maxima.row(0))
    successes, failures = (
        WeightSums(*np.array([side.sum(), side.sum(), side @ side, size]))
        for side, size in zip(sides, largest, strict=True)
    )
    return Rate(successes.scaled(metric.success_weight), failures)
