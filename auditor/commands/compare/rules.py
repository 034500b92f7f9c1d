"""Matches the requirements of two audits, and finds those that stand worse in the candidate's."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from auditor.core.metrics import METRICS
from auditor.core.records.comparison import RuleChange, UnprovenRule
from auditor.core.records.decisions import Requirement

STATUSES = ("met", "undecided", "broken")


class MatchedRule(NamedTuple):
    """One requirement in both audits. Either audit may lack it."""

    before: Requirement | None
    after: Requirement | None
    requirement: Requirement  # the approved model's if it has one, under the candidate's name for its class
    is_paired: bool  # the two models' predictions show its change, row by row

    @property
    def is_met(self) -> bool:
        """Whether the candidate's bound keeps the target."""
        if self.after is None:
            return False
        bound = self.after.low if self.after.at_least else self.after.high
        return bound is not None and not self.requirement.misses(bound)


def match_rules(
    old: list[Requirement],
    new: list[Requirement],
    names: dict[str, str],
    classes: Collection[str],
    slices: Collection[str],
) -> list[MatchedRule]:
    """Return each old requirement with the new one of the same measure and nearest target, and then the other new ones.

    `names` are the candidate's names for the classes that it renamed, and `classes` and `slices` what its rows have.
    """

    def measure(rule: Requirement) -> object:
        return rule.metric, rule.label, rule.slice, rule.at_least

    def matched(before: Requirement | None, after: Requirement | None, rule: Requirement) -> MatchedRule:
        has_rows = (not rule.label or rule.label in classes) and (not rule.slice or rule.slice in slices)
        return MatchedRule(before, after, rule, has_rows and METRICS[rule.metric].needs == "answers")

    by_measure, rules = defaultdict(list), []
    for rule in new:
        by_measure[measure(rule)].append(rule)
    for before in old:
        renamed = before.model_copy(update={"label": before.label and names.get(before.label, before.label)})
        after = min(by_measure[measure(renamed)], key=lambda rule: abs(rule.target - before.target), default=None)
        rules.append(matched(before, after, renamed))
    listed = {rule.requirement.name for rule in rules}
    return rules + [matched(None, rule, rule) for rule in new if rule.name not in listed]


def worsened_rules(rules: list[MatchedRule]) -> list[RuleChange]:
    """Return the requirements whose status got worse, the largest step first."""
    worse = [
        RuleChange(before=before, after=after)
        for before, after, *_ in rules
        if before and after and after.target == before.target
        if STATUSES.index(after.status) > STATUSES.index(before.status)
    ]
    return sorted(worse, key=lambda each: (STATUSES.index(each.before.status), -STATUSES.index(each.after.status)))


def unproven_rules(rules: list[MatchedRule]) -> list[UnprovenRule]:
    """Return the requirements that block approval by the two audits' own figures, though they are not newly broken.

    One whose estimate still keeps the target, on about as many rows, does not: a bound crosses a target by chance.
    An undecided requirement is judged here only if it cannot be judged row by row.
    """
    unproven = []
    for rule in rules:
        before, after = rule.before, rule.after
        if before is None or rule.is_met:
            continue
        was_undecided = before.status == "undecided" and before.estimate is not None
        if before.status != "met" and (rule.is_paired or not was_undecided):
            continue
        if after is None:
            unproven.append(UnprovenRule(before=before, after=None, reason="untested"))
        elif (before.status, after.status) == ("met", "broken") and after.target == before.target:
            continue
        elif after.estimate is None or 3 * after.rows <= 2 * before.rows:
            unproven.append(UnprovenRule(before=before, after=after, reason="few_rows"))
        elif before.misses(after.estimate) and (after.status == "broken" or not before.misses(before.estimate)):
            unproven.append(UnprovenRule(before=before, after=after, reason="missed"))
    return unproven
