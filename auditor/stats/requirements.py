"""Measures each rule, and judges whether it is met, broken or undecided."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from auditor.core.records.figures import Requirement
from auditor.core.records.rows import Array
from auditor.core.rules import Rule
from auditor.stats.bounds import Rate
from auditor.stats.rates import Rates, finite_or_none
from auditor.stats.significance import holm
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
        """Return each measure's sums, scaled to stand for the file. Omit those that could not be measured."""
        scaled, labelled = self.rate.scaled(rates.scale).as_array(), rates.sums.total("rows")
        unscaled = self.rate.as_array()
        return {
            scope.measure: (scaled if scope.rule.definition.needs_labels else unscaled)[..., index]
            for index, scope in enumerate(self.scopes)
            if labelled or not scope.rule.definition.needs_labels
            if rates.sums.perturbed is not None or scope.rule.definition.needs != "perturbation"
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
