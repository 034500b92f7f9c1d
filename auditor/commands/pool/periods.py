"""Measures each audit of a statement on its own, and adds it to the totals."""

import os
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from auditor.auditing.reopen import stored_rates
from auditor.commands.pool.audits import PooledAudit, Renamer
from auditor.commands.pool.calendar import missing_periods
from auditor.commands.pool.figures import write_lines
from auditor.commands.pool.group_rates import GroupRates, measures_of
from auditor.commands.pool.repeats import failure_titles, recheck_outcome
from auditor.commands.pool.requirements import MeasuredPeriod
from auditor.commands.pool.totals import Totals, overturned_rates
from auditor.commands.pool.wording import label_design
from auditor.core.metrics import METRICS
from auditor.core.perturbations import KIND_OF_METRIC
from auditor.core.phrases import measure_name
from auditor.core.records.base import Source
from auditor.core.records.figures import Ranged
from auditor.core.records.rows import Array
from auditor.core.records.statement import Period, RepeatedAudit
from auditor.core.rules import EACH, Rule
from auditor.report import words
from auditor.report.method import method_line
from auditor.report.naming import classifier_sha256
from auditor.report.summary import decision_rule_text
from auditor.stats.rates import Rates, with_bounds
from auditor.stats.requirements import MeasuredRules, RequirementScope, bound_level_of, family_level_of


@dataclass(frozen=True)
class Pooling:
    """What holds for every period of a statement. Each period's lines are written as it comes, and only sums kept."""

    classes: list[str]
    rules: list[Rule]
    period_alarm_rate: float
    rename: Renamer
    redacted: bool
    out: Path
    figures_file: BinaryIO
    totals: Totals

    def measure(self, audit: PooledAudit) -> MeasuredPeriod:
        """Judge the rules on one audit alone, and add it to the totals and to figures.csv."""
        result, table, level = audit.result, audit.table, bound_level_of(audit.result.stated_counts)
        rules = [rule for rule in self.rules if audit.bears_on(rule.metric, None if rule.label == EACH else rule.label)]
        measurable = [rule for rule in rules if audit.can_give(rule.metric) and rule.by in (None, *table.slices)]
        scopes, sums, broken = list[RequirementScope](), dict[str, Array](), list[str]()
        figures = dict[str, Ranged]()
        counting = [rule for rule in measurable if not audit.why_left_out or rule.metric in KIND_OF_METRIC]
        if counting or not audit.why_left_out:
            rates = self.rename(stored_rates(result, table, table.slices))
            groups = self._add_to_totals(audit, rates)
            write_lines(self.figures_file, audit.period, groups, [audit], level)
            measured = MeasuredRules.of(counting, rates, audit.classes, automates=True)
            scopes, sums = measured.scopes, groups.sums_of(measured.scopes)
            alarm_level = family_level_of(result.stated_counts, self.period_alarm_rate)
            judged = measured.judged(level, alarm_level) if scopes else []
            broken = [measure_name(requirement) for requirement in judged if requirement.status == "broken"]
        if not audit.why_left_out:
            overall = {
                name: rates.overall(name) for name in ("accuracy", "coverage", "label_error") if audit.bears_on(name)
            }
            figures = {name: with_bounds(rate, level) for name, rate in overall.items() if rate.rows}
        period = Period(
            period=audit.period,
            audit=self._as_source(audit),
            created=result.record.created,
            verdict=result.verdict,
            rows=result.rows,
            labelled=result.counts.labelled,
            rechecked=result.trusted_counts.labelled if result.trusted_counts else None,
            label_error=figures.get("label_error"),
            design=label_design(result),
            baseline=audit.baseline,
            model=words.model_with_version(result),
            decisions=decision_rule_text(result),
            accuracy=figures.get("accuracy"),
            broken=list(dict.fromkeys(broken)),
            gap=audit.why_left_out,
            cannot_give=[rule.text for rule in rules if rule not in measurable],
            doubt=audit.why_no_pass,
            repeats=[self._as_repeat(repeat, audit) for repeat in audit.repeats],
            failures=failure_titles(audit, redacted=self.redacted),
            model_sha256=classifier_sha256(result),
            method=method_line(result),
            predictor=table.predictors[0],
            alpha=result.alpha,
            coverage=figures.get("coverage"),
            lacks_classes=[name for name in self.classes if name not in audit.classes],
        )
        at_approval = {(rule.metric, rule.label, rule.slice): rule.at_approval for rule in result.requirements}
        return MeasuredPeriod(period, scopes, sums, at_approval)

    def _add_to_totals(self, audit: PooledAudit, rates: Rates) -> GroupRates:
        """Return the audit's rates by group, once they are added."""
        measures = [
            each for each in measures_of(self.rules) if audit.bears_on(each.metric) and audit.can_give(each.metric)
        ]
        if audit.why_left_out:
            groups = GroupRates.of(
                audit, rates, [each for each in measures if each.metric in KIND_OF_METRIC], self.classes, 1
            )
            self.totals.without_labels += groups
            return groups
        if not audit.is_rechecked:
            groups = GroupRates.of(audit, rates, measures, self.classes, rates.scale)
            self.totals.first += groups
            return groups
        scale = stored_rates(audit.result, replace(audit.table, trusted=False), []).scale  # a recheck keeps their total
        groups = GroupRates.of(audit, rates, measures, self.classes, scale)
        self.totals.trusted += groups
        if audit.result.label_quality.overturned:
            of_model = [each for each in measures if METRICS[each.metric].needs != "recheck"]
            gained, lost = (
                GroupRates.of(audit, self.rename(each), of_model, self.classes, scale)
                for each in overturned_rates(audit, rates)
            )
            self.totals.gained += gained
            self.totals.lost += lost
        return groups

    def _as_source(self, audit: PooledAudit) -> Source:
        folder = audit.folder.resolve()
        return Source(name=os.path.relpath(folder, self.out.resolve()), path=str(folder), sha256=audit.sha256)

    def _as_repeat(self, repeat: PooledAudit, audit: PooledAudit) -> RepeatedAudit:
        outcome = recheck_outcome(repeat, audit)
        return RepeatedAudit(audit=self._as_source(repeat), verdict=repeat.result.verdict, recheck=outcome)


def in_sequence(periods: list[Period], audits: list[PooledAudit]) -> list[Period]:
    """Return the audits' periods with what lies between each and the one before: missing periods, and renewals."""
    counted = pairwise(audit for audit in audits if not audit.why_left_out)
    replaced = {now.sha256: now.replaced_since(before) for before, now in counted}
    return [
        period.model_copy(update={"missing_before": missing, "replaced": replaced.get(period.audit.sha256)})
        for period, missing in zip(periods, missing_periods([period.period for period in periods]), strict=True)
    ]
