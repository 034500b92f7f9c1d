"""From several audits to one statement. Each row table is read once, and only its sums are kept."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl
from polars import selectors

from auditor.auditing.reopen import stored_rates
from auditor.disclosure import Disclosure
from auditor.errors import InputError
from auditor.phrases import measure_name
from auditor.pooling.audits import PooledAudit, open_audits
from auditor.pooling.figures import FiguresFile
from auditor.pooling.wording import conclusion, design_of, gap_sentences, remarks
from auditor.records.base import Source
from auditor.records.decisions import Pooled, Requirement
from auditor.records.rows import SLICE, Array
from auditor.records.statement import Period, Statement
from auditor.report import words
from auditor.report.signed import how_it_decides
from auditor.rules import Rule, parse_rule
from auditor.stats.outlook import periods_needed
from auditor.stats.rates import known, period_of, ranged
from auditor.stats.requirements import RISK, MeasuredRules, RuleSubject, risk_of
from auditor.stats.run_rules import periods_with
from auditor.stats.sums import WHOLE_FILE

CHARTED = 200
"""So many requirements, the worst first, keep their figure for each period."""


class MeasuredPeriod(NamedTuple):
    period: Period
    subjects: list[RuleSubject]
    sums: dict[str, Array]


def make_statement(folders: Sequence[Path], added: Sequence[str], out: Path, figures_file: BinaryIO) -> Statement:
    audits, notes = open_audits(folders)
    classes, rules = audits[0].table.classes, _rules(audits, added)
    counted = [each for each in audits if not each.gap]
    later = 2 * sum(each.result.counts.labelled * each.result.counts.later_round for each in counted) > sum(
        each.result.counts.labelled for each in counted
    )
    rate = min(each.result.record.settings["false_alarm_rate"] for each in audits)
    figures, first_days = FiguresFile(figures_file, classes), _date_periods(counted)
    measured = [_measure(each, rules, rate, first_days, figures, out) for each in audits]
    figures.finish(risk_of(later))
    requirements = _judge(rules, classes, measured, risk_of(later), risk_of(later, rate))
    periods, accuracy = [each.period for each in measured], figures.totals.get(("accuracy", WHOLE_FILE, ""))
    gaps = gap_sentences(periods)
    verdict, summary, next_step = conclusion(requirements, periods, gaps)
    return Statement(
        verdict=verdict,
        summary=summary,
        next_step=next_step,
        created=datetime.now(UTC),
        rows=sum(each.result.rows for each in counted),
        labelled=sum(each.result.counts.labelled for each in counted),
        classes=classes,
        accuracy=ranged(accuracy[0], risk_of(later)) if accuracy else None,
        requirements=requirements,
        periods=periods,
        gaps=gaps,
        notes=[*notes, *remarks(counted)],
        added_rules=list(added),
        redacted=any(not Disclosure.of(each.result.record.settings).shows_text for each in audits),
    )


def _rules(audits: list[PooledAudit], added: Sequence[str]) -> list[Rule]:
    """A rule of any period holds for all. So does one that a run set aside."""
    texts = [
        text
        for each in audits
        for text in (*(one.rule for one in each.result.requirements), *each.result.unchecked_rules)
    ]
    classes, slices = audits[0].table.classes, {name for each in audits for name in each.table.slices}
    for rule in map(parse_rule, added):
        rule.require_fit(classes, multi_label=audits[0].result.multi_label)
        if rule.by and rule.by not in slices:
            raise InputError(
                f'The rule "{rule.text}" goes by "{rule.by}", and no audit kept that column. Run them with '
                f"--slice-column {rule.by}, or leave the rule out."
            )
    unique: dict[object, Rule] = {}
    for rule in map(parse_rule, dict.fromkeys([*texts, *added])):
        unique.setdefault((replace(rule, label=None), tuple(rule.class_names(classes))), rule)
    return list(unique.values())


def _date_periods(audits: list[PooledAudit]) -> dict[str, Callable[[date], date]]:
    """Dates are grouped by day, week or month as their span over all the audits calls for."""
    ends: dict[str, list[str]] = defaultdict(list)
    for each in audits:
        dates = each.table.scan().select(selectors.starts_with(SLICE) & selectors.date())
        for column in pl.concat([dates.min(), dates.max()]).collect():
            ends[column.name.removeprefix(SLICE)] += column.drop_nulls().cast(pl.String).to_list()
    return {name: period_of(days) for name, days in ends.items()}


def _measure(
    audit: PooledAudit,
    rules: list[Rule],
    false_alarm_rate: float,
    first_days: dict[str, Callable[[date], date]],
    figures: FiguresFile,
    out: Path,
) -> MeasuredPeriod:
    result, table, later = audit.result, audit.table, audit.result.counts.later_round
    able = [
        rule
        for rule in rules
        if (not rule.by or rule.by in table.slices) and (result.automation or rule.definition.needs != "automation")
    ]
    subjects, sums, broken, accuracy = list[RuleSubject](), dict[str, Array](), list[str](), None
    if not audit.gap:
        rates = stored_rates(result, table)
        rates.periods = {name: first_days[name] for name in rates.periods}
        figures.add(audit.period, rates, table, risk_of(later))
        measured = MeasuredRules.of(able, rates, table.classes, automates=True)
        subjects, sums = measured.subjects, measured.sums_to_pool(rates)
        judged = measured.judged(risk_of(later), risk_of(later, false_alarm_rate)) if subjects else []
        broken = [measure_name(each) for each in judged if each.status == "broken"]
        accuracy = ranged(rates.overall("accuracy"), risk_of(later))
    folder = audit.folder.resolve()
    period = Period(
        period=audit.period,
        audit=Source(name=os.path.relpath(folder, out.resolve()), path=str(folder), sha256=audit.sha256),
        created=result.record.created,
        verdict=result.verdict,
        rows=result.rows,
        labelled=result.counts.labelled,
        design=design_of(result),
        baseline=result.record.baseline.sha256 if result.record.baseline else None,
        model=words.model_with_version(result),
        decisions=how_it_decides(result),
        accuracy=accuracy,
        broken=list(dict.fromkeys(broken)),
        gap=audit.gap,
        cannot_give=[rule.text for rule in rules if rule not in able],
    )
    return MeasuredPeriod(period, subjects, sums)


def _judge(
    rules: list[Rule], classes: list[str], periods: list[MeasuredPeriod], risk: float, level: float
) -> list[Requirement]:
    """A rule that no period could measure still stands in the statement, as undecided."""
    seen = dict.fromkeys(subject for each in periods for subject in each.subjects)
    subjects = [
        subject
        for rule in rules
        for subject in [each for each in seen if each.rule == rule]
        or [RuleSubject(rule, label, None) for label in rule.class_names(classes)]
    ]
    if not subjects:
        return []
    pooled = MeasuredRules.pooled(subjects, [each.sums for each in periods])
    judged, counts = pooled.judged(risk, level), periods_with(subjects, [each.sums for each in periods])
    needed = periods_needed(pooled, counts, np.full(len(subjects), np.nan))
    charted = sorted(range(len(judged)), key=lambda at: judged[at].urgency)[:CHARTED]
    alone = [MeasuredRules.pooled([subjects[at] for at in charted], [each.sums]).rate for each in periods]
    ranges = [np.stack([each.estimate, each.low(RISK), each.high(RISK)], axis=1).tolist() for each in alone]
    for place, at in enumerate(charted):
        figures = [period[place] for period in ranges]
        judged[at] = judged[at].model_copy(
            update={
                "trend": [known(estimate) for estimate, _, _ in figures],
                "trend_ranges": [None if known(estimate) is None else (low, high) for estimate, low, high in figures],
            }
        )
    return [
        each.model_copy(
            update={
                "periods_needed": more if each.status == "undecided" else None,
                "pooled": Pooled(**each.model_dump(include={"estimate", "low", "high", "status"}), periods=number)
                if each.rows
                else None,
            }
        )
        for each, more, number in zip(judged, needed, counts, strict=True)
    ]
