"""Chooses thresholds on the calibration rows so that the rules hold, each with 95% confidence.

For each requirement, the guarantee covers all the thresholds that pass at once, so any of them may be taken:

- A rate that is monotone in the threshold, such as recall, passes wherever its Clopper-Pearson bound holds.
- Precision passes by Learn then Test, from the strictest threshold down.
- A rate that is best somewhere between, such as F1, is tried at a few thresholds, with a Bonferroni correction.

`best_index` then chooses among them. Weighted rows have the bounds of a `Rate`, which are Clopper-Pearson's otherwise.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from auditor.conformal.automation import SIGNIFICANCE_LEVEL, learn_then_test
from auditor.core.messages import InputError, Message, RowText
from auditor.core.phrases import class_name, count, exact_percent, percent
from auditor.core.records.rows import ABSENT, APPLIES, OPEN, SLICE, Array
from auditor.core.rules import Rule
from auditor.core.thresholds import (
    Threshold,
    with_rounding_allowance,
)
from auditor.data.keys import combined_keys, first_rows
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.weights import rate_of_sums, split_sums
from auditor.stats.bounds import Rate
from auditor.stats.rates import EMPTY_VALUE
from auditor.stats.requirements import oriented_to_target

STARTS = 5
FINE_STEP, COARSE_STEP = 1.04, 1.25
"""From one threshold that is tried to the next, the number of predicted rows grows by this factor."""
BETA = 2.0
"""Where the rules name only one of precision and recall, the other counts this many times as much in the F-score."""
MARGIN_KEPT = 0.75


class BinaryRows(NamedTuple):
    """The calibration rows, as the threshold of one class sees them."""

    label: int
    probabilities: Array
    truths: Array  # APPLIES or ABSENT, or else OPEN for a row on which the model counts as wrong at any threshold
    weights: Array

    def sums(self, thresholds: Array, numbers: Array) -> Array:
        """Return the `split_sums` of these rows, as labelled x predicted x 3 x thresholds."""
        least = np.array([with_rounding_allowance(threshold) for threshold in thresholds])
        groups = (numbers[self.truths[numbers] == truth] for truth in (ABSENT, APPLIES, OPEN))
        sums = np.array([split_sums(self.probabilities[group], self.weights[group], least) for group in groups])
        return np.asarray(sums[:2] + sums[2] * np.array([[0, 1], [1, 0]])[..., None, None])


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
    p_values: Array
    passed: Array
    direction: int


def choose_threshold(rows: EncodedRows, classes: list[str], rules: Sequence[Rule]) -> Threshold:
    """Return a binary model's threshold that meets all the rules, or refuse if none does."""
    rules = prediction_rules(rules, classes)
    label = 0 if all(rule.class_indices(classes) == [0] for rule in rules) else 1
    probabilities = Threshold(label, 0.5).probabilities(rows.encoded.logits)
    thresholds = candidate_thresholds(probabilities)

    def binary_rows(about: int | None) -> BinaryRows:
        """A row whose label is no class is an error for accuracy, and is never of the class that a rule is about."""
        if_no_class = OPEN if about is None else int(about != label)
        truths = np.where(rows.labels < 0, if_no_class, rows.labels == label)
        return BinaryRows(label, probabilities, truths, rows.weights)

    trials = [try_thresholds(each, thresholds, binary_rows(each.label)) for each in rule_rows(rules, rows, classes)]
    if (best := best_threshold(thresholds, trials, binary_rows(label))) is None:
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


def best_threshold(thresholds: Array, trials: list[ThresholdTrials], rows: BinaryRows) -> float | None:
    """Return the best of the thresholds that meet every requirement, if any does."""
    (_, false_positives), (misses, hits) = rows.sums(thresholds, np.arange(len(rows.truths)))[:, :, 1]
    passed = np.all([trial.passed for trial in trials], axis=0)
    p_values = np.max([trial.p_values for trial in trials], axis=0)
    directions = {trial.direction for trial in trials}
    index = best_index(passed, p_values, directions, np.array([hits, false_positives, misses]))
    return None if index is None else float(thresholds[index])


def best_index(passed: Array, p_values: Array, directions: set[int], confusions: Array) -> int | None:
    """Return the index of the best threshold that passed. `confusions` has each one's hits, false positives and misses.

    The best has the highest F-score. If the rules pull one way, the side that they leave free counts for more in it.
    If they pull both ways, only thresholds compete at which the tightest rule keeps most of the widest margin that it
    can have, in standard errors. The last threshold that passes would often give up much of one side for nothing.
    """
    if not passed.any():
        return None
    direction = next(iter(directions)) if len(directions) == 1 else 0
    if not direction:
        margins = -ndtri(p_values.clip(np.finfo(float).tiny))
        passed = passed & (margins >= MARGIN_KEPT * margins[passed].max())
    indices = np.flatnonzero(passed)
    (hits, false_positives, misses), recall_share = confusions[:, indices], 1 / (1 + BETA ** (-2 * direction))
    total = hits + recall_share * misses + (1 - recall_share) * false_positives
    return int(indices[np.argmax(hits / np.where(total > 0, total, 1))])


def direction_of(rule: Rule, cases: Array) -> int:
    """Return 1 if a higher threshold helps the rule, -1 if a lower one does, and 0 if it is best somewhere between."""
    gains = _gains(rule, cases)
    if gains[0] * gains[1] >= 0:
        return -1 if gains.sum() > 0 else 1
    counts_below, counts_above = cases.max(axis=(0, 1))
    return int(counts_above) - int(counts_below)


def _gains(rule: Rule, cases: Array) -> Array:
    """Return what the rule gains from predicting the class, for a row without that label and for one with it."""
    (good, bad), target = (cases, rule.target) if rule.at_least else (cases[::-1], 1 - rule.target)
    return np.asarray(np.diff(good * (1 - target) - bad * target)[:, 0])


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


def try_thresholds(requirement: RequirementRows, thresholds: Array, rows: BinaryRows) -> ThresholdTrials:
    """Return which thresholds meet one requirement."""
    rule, definition = requirement.rule, requirement.rule.definition
    cases = definition.contributions[..., 0, 0]  # (success, failure) x labelled x predicted
    cases = cases if requirement.label in (None, rows.label) else cases[:, ::-1, ::-1]
    rates, p_values = [], []
    for numbers in requirement.views:
        sums = rows.sums(thresholds, numbers)
        plain = rate_of_sums(*np.einsum("sla,lapc->spc", cases, sums))
        rates.append(Rate(plain.successes.scaled(definition.success_weight), plain.failures))
        upward, target = oriented_to_target(rule, rates[-1])
        p_values.append(upward.p_value_above(target))
    p, direction, passed = np.max(p_values, axis=0), direction_of(rule, cases), np.zeros(len(thresholds), bool)
    is_monotone = _gains(rule, cases).prod() >= 0
    if is_monotone:
        passed = p <= SIGNIFICANCE_LEVEL
    elif not direction:
        indices = _indices_to_try(sums[:, 1, 0].sum(axis=0), COARSE_STEP)
        passed[indices] = p[indices] <= SIGNIFICANCE_LEVEL / max(len(indices), 1)
    elif len(indices := _indices_to_try(plain.rows, FINE_STEP)) and 0 < target < 1:
        predicted_weight = plain.successes.weight + plain.failures.weight
        passed[indices] = learn_then_test(p[indices], predicted_weight[indices], 1 - target, STARTS)
    return ThresholdTrials(requirement, rates[0], p, passed, direction)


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
