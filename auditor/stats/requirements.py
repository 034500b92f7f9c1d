"""The owner's rules: is each met, broken or undecided? A run, a history and a statement all judge them here."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from auditor.core.records.decisions import Requirement
from auditor.core.records.rows import Array
from auditor.core.rules import Rule
from auditor.stats.bounds import Rate
from auditor.stats.rates import Rates, known
from auditor.stats.significance import holm
from auditor.stats.sums import WHOLE_FILE

RISK = 0.05
ROUNDS = 5
"""Whoever labels more until a rule is decided gets several tries, so each after the first has a fifth of the risk."""
EARLY_RISK, EARLY_PROGRESS = 0.001, 0.75
"""A sheet that is filled less far than this is judged at the Haybittle-Peto boundary for interim analyses."""
LEANING = 0.2
"""An undecided rule leans wrong if its p-value is at most this, shared among the rule's requirements."""


class LabellingStage(Protocol):
    """How far the labelling of an audited file has come."""

    @property
    def later_round(self) -> bool: ...

    @property
    def sheet_progress(self) -> float: ...


def risk_of(stage: LabellingStage) -> float:
    """Return the error probability of each one-sided bound. It is smaller where the same rows get several looks."""
    return EARLY_RISK if stage.sheet_progress < EARLY_PROGRESS else level_of(stage, RISK)


def level_of(stage: LabellingStage, false_alarm_rate: float) -> float:
    """Return the part of a false-alarm rate that this look at the rows may spend."""
    is_one_of_several = stage.later_round or stage.sheet_progress < 1
    return false_alarm_rate / ROUNDS if is_one_of_several else false_alarm_rate


def toward_target(rule: Rule, rate: Rate) -> tuple[Rate, float]:
    """Returns a rate and a target such that the rule is met above it."""
    return (rate, rule.target) if rule.at_least else (rate.mirror, 1 - rule.target)


class RuleSubject(NamedTuple):
    """A rule makes one requirement for each of its classes and slices."""

    rule: Rule
    label: str | None
    slice: str | None

    @property
    def measure(self) -> str:
        """This names what is measured, whatever its target."""
        return json.dumps([self.rule.metric, self.label, self.slice], ensure_ascii=False)


@dataclass(frozen=True)
class MeasuredRules:
    subjects: list[RuleSubject]
    rate: Rate  # one for each subject

    @staticmethod
    def of(rules: Iterable[Rule], rates: Rates, classes: list[str], *, automates: bool) -> "MeasuredRules":
        """Where nothing is automated, no row bears on a rule about automation."""
        subjects, sums = [], [NO_SUMS[..., :0]]
        for rule in rules:
            labels, by = rule.labels(classes), rule.by or WHOLE_FILE
            subjects += [
                RuleSubject(rule, label, rule.by and f"{rule.by}={group}")
                for group in rates.groups(by).names
                for label in rule.class_names(classes)
            ]
            own = rates.rate(rule.metric, labels, by).as_array().reshape(*NO_SUMS.shape[:2], -1)
            sums.append(own if automates or rule.definition.needs != "automation" else NO_SUMS + 0 * own)
        return MeasuredRules(subjects, Rate.of_array(np.concatenate(sums, axis=-1)))

    def sums_to_pool(self, rates: Rates) -> dict[str, Array]:
        """Returns each measure's sums, weighed so that they stand for the file. Those that need labels it lacks go."""
        scaled, labelled = self.rate.scaled(rates.scale).as_array(), rates.sums.total("rows")
        plain = self.rate.as_array()
        return {
            each.measure: (scaled if each.rule.definition.needs_labels else plain)[..., place]
            for place, each in enumerate(self.subjects)
            if labelled or not each.rule.definition.needs_labels
        }

    @staticmethod
    def pooled(subjects: list[RuleSubject], periods: Sequence[dict[str, Array]]) -> "MeasuredRules":
        measures, nothing = [each.measure for each in subjects], np.zeros(NO_SUMS.shape[:2])
        parts = (np.stack([period.get(name, nothing) for name in measures], axis=-1) for period in periods)
        total = Rate.pooled(map(Rate.of_array, parts)).as_array()
        return MeasuredRules(subjects, Rate.of_array(np.where(total.any(axis=(0, 1)), total, NO_SUMS)))

    @cached_property
    def upward(self) -> tuple[Rate, Array]:
        """These are rates and targets such that each requirement is met above its target."""
        at_least, targets = (
            np.array([getattr(each.rule, name) for each in self.subjects]) for name in ("at_least", "target")
        )
        sums = self.rate.as_array()
        return Rate.of_array(np.where(at_least, sums, sums[::-1])), np.where(at_least, targets, 1 - targets)

    def judged(self, risk: float, level: float, at_approval: Array | None = None) -> list[Requirement]:
        """Broken takes proof in one Holm family over all requirements. Met takes each one's own bound."""
        (upward, targets), rate, sizes = self.upward, self.rate, Counter(each.rule for each in self.subjects)
        against = np.where(rate.rows > 0, upward.mirror.above(1 - targets), np.nan)
        adjusted, wrong_side = holm(against), upward.estimate < targets
        met, broken = (upward.low(risk) >= targets) & (rate.rows > 0), (adjusted <= level) & wrong_side
        shared_leaning = np.array([LEANING / sizes[each.rule] for each in self.subjects])
        leans_wrong = wrong_side & ~broken & ((against <= shared_leaning) | (adjusted <= LEANING))
        statuses: Any = np.select([met, broken], ["met", "broken"], "undecided").tolist()
        rows, low, high, estimate = np.rint(rate.rows), rate.low(risk), rate.high(risk), rate.estimate
        return [
            Requirement(
                rule=rule.text,
                metric=rule.metric,
                label=label,
                slice=group,
                at_least=rule.at_least,
                target=rule.target,
                estimate=known(estimate[at]),
                low=low[at] if rows[at] else None,
                high=high[at] if rows[at] else None,
                confidence=1 - risk,
                status=statuses[at],
                rows=rows[at],
                p_adjusted=known(adjusted[at]),
                leans_wrong=bool(leans_wrong[at]),
                at_approval=None if at_approval is None else known(at_approval[at]),
            )
            for at, (rule, label, group) in enumerate(self.subjects)
        ]


NO_SUMS = Rate.of_counts(np.zeros(1), np.zeros(1)).as_array()
"""These are the sums of a rate on which no row bears."""
