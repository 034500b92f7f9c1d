"""Judges whether each rule is met, broken or undecided, and how many more labels or periods would decide it."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.core.phrases import exact_percent
from auditor.core.policy import Policy
from auditor.core.records.figures import Pooled, Requirement
from auditor.core.records.history import HistoryEntry
from auditor.core.records.rows import Array
from auditor.core.rules import Rule, parse_rule
from auditor.stats.bounds import Rate
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, finite_or_none
from auditor.stats.significance import POWER, holm
from auditor.stats.sums import WHOLE_FILE

SIGNIFICANCE_LEVEL = 0.05
MAX_LOOKS = 5
"""Labelling more until a rule is decided gives several tries, so each after the first gets a fifth of the level."""
INTERIM_LEVEL, INTERIM_PROGRESS = 0.001, 0.75
"""A sheet that is filled less far than this is judged at the Haybittle-Peto boundary for interim analyses."""
LEANING_LEVEL = 0.2
"""An undecided rule leans wrong if its p-value is at most this, shared among the rule's requirements."""
NO_SUMS = Rate.of_counts(np.zeros(1), np.zeros(1)).as_array()
"""The sums of a rate without rows."""
MAX_SAMPLE_FACTOR = 200
"""If this many times the labels would not decide a rule, its rate is too near the target for an estimate."""
PRIOR_ROWS = 30
FORECAST_PROBABILITY = 0.7
MOST_PERIODS = 12
"""No forecast reaches further, since a model and its traffic seldom stay the same for longer."""
WINDOWS = (12, 3)
"""The numbers of latest runs over which a rule is also judged. The windows share the significance level."""


class Stage(Protocol):
    """How far the labelling of some rows has come."""

    @property
    def later_round(self) -> bool: ...

    @property
    def sheet_progress(self) -> float: ...


Suspected = Mapping[int, float | None]
"""The indices of the requirements that the first labels break, each with the p-value of any two-phase test."""


def bound_level_of(stage: Stage) -> float:
    """Return the significance level of each one-sided bound. It is smaller where the same rows get several looks."""
    return INTERIM_LEVEL if stage.sheet_progress < INTERIM_PROGRESS else family_level_of(stage, SIGNIFICANCE_LEVEL)


def family_level_of(stage: Stage, false_alarm_rate: float) -> float:
    """Return the part of a false-alarm rate that this look at the rows may spend."""
    is_repeated_look = stage.later_round or stage.sheet_progress < 1
    return false_alarm_rate / MAX_LOOKS if is_repeated_look else false_alarm_rate


def oriented_to_target(rule: Rule, rate: Rate) -> tuple[Rate, float]:
    """Return a rate and a target such that the rule is met if the rate is above the target."""
    return (rate, rule.target) if rule.at_least else (rate.complement, 1 - rule.target)


class RequirementScope(NamedTuple):
    """The scope of one requirement. A rule makes a requirement for each of its classes and slices."""

    rule: Rule
    label: str | None
    slice: str | None

    @property
    def measure(self) -> str:
        """Return the key under which a history stores this rate. It does not depend on the target."""
        return json.dumps([self.rule.metric, self.label, self.slice], ensure_ascii=False)


@dataclass(frozen=True)
class MeasuredRules:
    scopes: list[RequirementScope]
    rate: Rate  # one for each requirement

    @staticmethod
    def of(rules: Iterable[Rule], rates: Rates, classes: list[str], *, automates: bool) -> "MeasuredRules":
        """Measure each requirement of the rules. Unless the baseline `automates`, automation rules have no rows."""
        scopes, sums = [], [NO_SUMS[..., :0]]
        for rule in rules:
            labels, by = rule.class_indices(classes), rule.by or WHOLE_FILE
            scopes += [
                RequirementScope(rule, label, rule.by and f"{rule.by}={group}")
                for group in rates.groups(by).names
                for label in rule.class_names(classes)
            ]
            measured = rates.rate(rule.metric, labels, by).as_array().reshape(*NO_SUMS.shape[:2], -1)
            applies = automates or rule.definition.needs != "automation"
            sums.append(measured if applies else NO_SUMS + 0 * measured)
        return MeasuredRules(scopes, Rate.of_array(np.concatenate(sums, axis=-1)))

    def sums_to_pool(self, rates: Rates) -> dict[str, Array]:
        """Return each measure's sums, scaled to stand for the file. Without labels, omit those that need them."""
        scaled, labelled = self.rate.scaled(rates.scale).as_array(), rates.sums.total("rows")
        unscaled = self.rate.as_array()
        return {
            scope.measure: (scaled if scope.rule.definition.needs_labels else unscaled)[..., index]
            for index, scope in enumerate(self.scopes)
            if labelled or not scope.rule.definition.needs_labels
        }

    @staticmethod
    def pooled(scopes: list[RequirementScope], periods: Sequence[dict[str, Array]]) -> "MeasuredRules":
        """Return the requirements measured over all the periods together, from each period's stored sums."""
        measures, zeros = [scope.measure for scope in scopes], np.zeros(NO_SUMS.shape[:2])
        parts = (np.stack([period.get(name, zeros) for name in measures], axis=-1) for period in periods)
        total = Rate.pooled(map(Rate.of_array, parts)).as_array()
        return MeasuredRules(scopes, Rate.of_array(np.where(total.any(axis=(0, 1)), total, NO_SUMS)))

    @cached_property
    def oriented(self) -> tuple[Rate, Array]:
        """Return rates and targets such that each requirement is met if its rate is above its target."""
        at_least = np.array([scope.rule.at_least for scope in self.scopes])
        targets = np.array([scope.rule.target for scope in self.scopes])
        sums = self.rate.as_array()
        return Rate.of_array(np.where(at_least, sums, sums[::-1])), np.where(at_least, targets, 1 - targets)

    def judged(
        self,
        bound_level: float,
        family_level: float,
        at_approval: Array | None = None,
        suspected: Suspected | None = None,
    ) -> list[Requirement]:
        """Return the requirements. Each is met by its confidence bound, or broken by Holm's method over all of them.

        The `suspected` ones are broken on the first labels already, so a recheck need only confirm them.
        """
        (upward, targets), rate = self.oriented, self.rate
        rule_sizes = Counter(scope.rule for scope in self.scopes)
        p_broken = np.where(rate.rows > 0, upward.complement.p_value_above(1 - targets), np.nan)
        adjusted, wrong_side = holm(p_broken), upward.estimate < targets
        met, broken = (upward.low(bound_level) >= targets) & (rate.rows > 0), (adjusted <= family_level) & wrong_side
        if suspected:
            confirming = np.full(len(p_broken), np.nan)
            confirming[list(suspected)] = holm(np.array([p or p_broken[index] for index, p in suspected.items()]))
            confirmed = (confirming <= bound_level) & wrong_side & ~broken
            broken, adjusted = broken | confirmed, np.where(confirmed, confirming, adjusted)
        shared_leaning = np.array([LEANING_LEVEL / rule_sizes[scope.rule] for scope in self.scopes])
        leans_wrong = wrong_side & ~broken & ((p_broken <= shared_leaning) | (adjusted <= LEANING_LEVEL))
        statuses: Any = np.select([met, broken], ["met", "broken"], "undecided").tolist()
        rows, low, high, estimate = np.rint(rate.rows), rate.low(bound_level), rate.high(bound_level), rate.estimate
        return [
            Requirement(
                rule=rule.text,
                metric=rule.metric,
                label=label,
                slice=group,
                at_least=rule.at_least,
                target=rule.target,
                estimate=finite_or_none(estimate[index]),
                low=low[index] if rows[index] else None,
                high=high[index] if rows[index] else None,
                confidence=1 - bound_level,
                status=statuses[index],
                rows=rows[index],
                p_adjusted=finite_or_none(adjusted[index]),
                leans_wrong=bool(leans_wrong[index]),
                at_approval=None if at_approval is None else finite_or_none(at_approval[index]),
            )
            for index, (rule, label, group) in enumerate(self.scopes)
        ]


def level_with_power(significance_level: float) -> float:
    """Return the stricter level that expected counts must reach for real ones to be significant with 80% power."""
    return float(ndtr(ndtri(significance_level) - ndtri(POWER)))


def labels_needed(measured: MeasuredRules, labelled: int, family_level: float) -> list[int | None]:
    """Return the further labels, drawn in a later round, that would decide each requirement if its estimate is true."""
    rate, targets = measured.oriented
    seems_met = rate.estimate > targets
    level_per_test = family_level / (int(np.count_nonzero(rate.rows)) or 1)

    def is_decided(factors: Array) -> Array:
        larger = rate.with_more_labels(factors)
        met = larger.p_value_above(targets) <= level_with_power(SIGNIFICANCE_LEVEL / MAX_LOOKS)
        broken = larger.complement.p_value_above(1 - targets) <= level_with_power(level_per_test / MAX_LOOKS)
        return np.where(seems_met, met, broken)

    further = (finite_or_none((factor - 1) * labelled) for factor in _least_factors(is_decided, len(targets)).tolist())
    return [
        _round_up_two_digits(labels) if labels and scope.rule.definition.needs_labels else None
        for labels, scope in zip(further, measured.scopes, strict=True)
    ]


def periods_needed(measured: MeasuredRules, periods: Array, at_approval: Array) -> list[int | None]:
    """Return how many more periods, like the `periods` measured so far, will probably show each requirement to be met.

    The true rate is uncertain too. With f times the labels, the z-score then varies around its expected value with
    variance f - 1, and the forecast is the first at which it is significant with 70% probability (predictive power).
    There is none if the estimate misses the target, now or at approval.

    A few labels estimate a rate poorly, so the rate at approval, or else the target, counts as PRIOR_ROWS more labels.
    """
    rate, targets = measured.oriented
    approved = np.where([scope.rule.at_least for scope in measured.scopes], at_approval, 1 - at_approval)
    prior = np.where(np.isnan(approved), targets, approved)
    expected = rate.expected_at(
        (rate.rows * np.nan_to_num(rate.estimate) + PRIOR_ROWS * prior) / (rate.rows + PRIOR_ROWS)
    )
    needed = np.zeros(len(targets), int)
    for further in range(MOST_PERIODS, 0, -1):
        factor = 1 + further / np.maximum(periods, 1)
        level = ndtr(ndtri(SIGNIFICANCE_LEVEL) - ndtri(FORECAST_PROBABILITY) * np.sqrt(factor - 1))
        needed[expected.with_more_labels(factor).p_value_above(targets) <= level] = further
    points_that_way = (rate.estimate > targets) & (prior >= targets)
    return [further or None for further in np.where(points_that_way, needed, 0).tolist()]


def _least_factors(enough: Callable[[Array], Array], size: int) -> Array:
    """Bisect for the least factors that are `enough`. Return infinity where even MAX_SAMPLE_FACTOR is not."""
    low, high = np.ones(size), np.full(size, float(MAX_SAMPLE_FACTOR))
    possible = enough(high)
    for _ in range(8):
        middle = np.sqrt(low * high)
        done = enough(middle)
        low, high = np.where(done, low, middle), np.where(done, middle, high)
    return np.where(possible, high, np.inf)


def _round_up_two_digits(labels: float) -> int:
    """Round up to a whole number with at most two significant digits.

    >>> _round_up_two_digits(3.2), _round_up_two_digits(1234)
    (4, 1300)
    """
    step = 10 ** max(0, math.floor(math.log10(max(labels, 1))) - 1)
    return int(math.ceil(labels / step) * step)


def measure_rules(counts: AuditCounts, policy: Policy) -> MeasuredRules:
    return MeasuredRules.of(policy.rules, counts.rates, counts.classes, automates=bool(counts.automation))


def judge_rules(
    counts: AuditCounts,
    policy: Policy,
    earlier: Sequence[HistoryEntry] | None = None,
    runs_a_year: int = 1,
    suspected: Suspected | None = None,
) -> list[Requirement]:
    """Return the requirements with their statuses.

    With `earlier` runs, a year's runs share the false-alarm rate. Half of a run's share is for its own labels, and half
    for the windows that end with it.
    """
    measured = measure_rules(counts, policy)
    if not measured.scopes:
        return []
    scopes, tests = measured.scopes, 1 if earlier is None else 2 * runs_a_year
    bound_level = bound_level_of(counts.labelling)
    level = family_level_of(counts.labelling, policy.false_alarm_rate) / tests
    at_approval = np.concatenate([_rates_at_approval(rule, counts).ravel() for rule in policy.rules])
    judged = measured.judged(bound_level, level, at_approval, suspected)
    runs = [entry.sums_to_pool for entry in (earlier or [])[1 - WINDOWS[0] :]] + [measured.sums_to_pool(counts.rates)]
    so_far = MeasuredRules.pooled(scopes, runs) if earlier else measured
    pooled = [None] * len(judged) if earlier is None else _judge_over_windows(judged, scopes, runs, bound_level, level)
    labels = labels_needed(measured, counts.labelling.labelled, policy.false_alarm_rate / tests)
    periods = periods_needed(so_far, periods_measured(scopes, runs), at_approval)
    for index, (requirement, window) in enumerate(zip(judged, pooled, strict=True)):
        update: dict[str, object] = {"pooled": window}
        if requirement.status == "undecided":
            still_open = window is None or window.status == "undecided"
            update |= {"labels_needed": labels[index], "periods_needed": periods[index] if still_open else None}
        judged[index] = requirement.model_copy(update=update)
    return judged


def periods_measured(scopes: list[RequirementScope], runs: Sequence[dict[str, Array]]) -> Array:
    """Count, for each requirement, the runs that measured it."""
    return np.array([sum(measure in run for run in runs) for measure in (scope.measure for scope in scopes)])


def _judge_over_windows(
    latest: list[Requirement],
    scopes: list[RequirementScope],
    runs: list[dict[str, Array]],
    bound_level: float,
    level: float,
) -> list[Pooled | None]:
    """Return each requirement over the longest window, unless only a shorter window shows it to be broken."""
    pooled: list[Pooled | None] = [None] * len(latest)
    for window in (runs[-size:] for size in WINDOWS):
        judged = MeasuredRules.pooled(scopes, window).judged(bound_level, level / len(WINDOWS))
        for index, (requirement, periods) in enumerate(zip(judged, periods_measured(scopes, window), strict=True)):
            status = latest[index].status if periods == 1 and latest[index].rows else requirement.status
            longer = pooled[index]
            if requirement.rows and (longer is None or (status == "broken" and longer.status != "broken")):
                figures = requirement.model_dump(include={"estimate", "low", "high"})
                pooled[index] = Pooled(**figures, periods=periods, status=status)
    return pooled


def with_automation_rule(policy: Policy, counts: AuditCounts) -> Policy:
    """Return the policy with a rule for the baseline's automation error, which every audit tests."""
    if not (counts.automation and counts.automation.accepted_bands):
        return policy
    rule = parse_rule(f"automation_error<={exact_percent(counts.automation.max_error)}")
    return policy.changed(require=(*policy.require, rule.text))


def _rates_at_approval(rule: Rule, counts: AuditCounts) -> Array:
    """Return the rule's rates on the calibration rows, as groups x labels, with NaN where there is none.

    A period is compared with all the calibration rows, and any other group with the calibration rows of that group.
    """
    labels, groups = rule.class_indices(counts.classes), counts.rates.groups(rule.by or WHOLE_FILE)
    approval = counts.calibration_rates
    unknown = np.full((len(groups.names), len(labels) if labels else 1), np.nan)
    if not counts.change_tested or (rule.definition.needs == "automation" and not counts.automation):
        return unknown
    if not rule.by or rule.by in counts.date_columns:
        return np.broadcast_to(approval.rate(rule.metric, labels).estimate, unknown.shape)
    if rule.by not in approval.sums.cells["column"]:
        return unknown
    rates = dict(zip(approval.groups(rule.by).names, approval.rate(rule.metric, labels, rule.by).estimate, strict=True))
    return np.array([rates.get(name, missing) for name, missing in zip(groups.names, unknown, strict=True)])
