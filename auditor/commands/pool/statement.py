"""From several audits to one statement. Each row table is read once, and only its sums are kept."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from auditor.auditing.reopen import stored_rates
from auditor.commands.pool.audits import PooledAudit, open_audits, with_repeats
from auditor.commands.pool.figures import FiguresFile
from auditor.commands.pool.slices import SliceNames
from auditor.commands.pool.wording import conclusion, design_of, gap_sentences, remarks, repeat_notes
from auditor.core.errors import InputError
from auditor.core.phrases import measure_name
from auditor.core.records.base import Source
from auditor.core.records.decisions import Pooled, Requirement
from auditor.core.records.result import Counts
from auditor.core.records.rows import Array
from auditor.core.records.statement import Period, RepeatedAudit, Statement
from auditor.core.rules import Rule, parse_rule
from auditor.report import words
from auditor.report.signed import how_it_decides
from auditor.stats.outlook import periods_needed
from auditor.stats.rates import known, ranged
from auditor.stats.requirements import RISK, MeasuredRules, RuleSubject, level_of, risk_of
from auditor.stats.run_rules import periods_with
from auditor.stats.sums import WHOLE_FILE

CHARTED = 200
"""So many requirements, the worst first, keep their figure for each period."""


class MeasuredPeriod(NamedTuple):
    period: Period
    subjects: list[RuleSubject]
    sums: dict[str, Array]


def make_statement(folders: Sequence[Path], added: Sequence[str], out: Path, figures_file: BinaryIO) -> Statement:
    audits = open_audits(folders)
    given, counted = with_repeats(audits), [each for each in audits if not each.gap]
    classes, rules = audits[0].table.classes, _rules(given, added)
    stage = _typical_stage(counted or audits)
    risk, rate = risk_of(stage), min(each.result.record.settings["false_alarm_rate"] for each in given)
    figures, slices = FiguresFile(figures_file, classes), SliceNames.of(counted, given)
    measured = [_measure(each, rules, rate / max(len(counted), 1), slices, figures, out) for each in audits]
    figures.finish(risk)
    requirements = _judge(rules, classes, measured, risk, level_of(stage, rate))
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
        accuracy=ranged(accuracy[0], risk) if accuracy else None,
        requirements=requirements,
        periods=periods,
        gaps=gaps,
        notes=[*repeat_notes(audits), *remarks(counted)],
        added_rules=list(added),
        redacted=any(each.is_redacted for each in given),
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
                f'The rule "{rule.text}" is sliced by "{rule.by}", but no audit kept that column. Run them with '
                f"--slice-column {rule.by}, or leave the rule out."
            )
    unique: dict[object, Rule] = {}
    for rule in map(parse_rule, dict.fromkeys([*texts, *added])):
        unique.setdefault((replace(rule, label=None), tuple(rule.class_names(classes))), rule)
    return list(unique.values())


def _typical_stage(audits: list[PooledAudit]) -> Counts:
    """Return the counts of the audit with the median risk, where each audit weighs as much as its labels."""
    stages = sorted((each.result.counts for each in audits), key=risk_of, reverse=True)
    labels = np.cumsum([each.labelled for each in stages])
    return stages[int(np.searchsorted(labels, labels[-1] / 2))]


def _source(audit: PooledAudit, out: Path) -> Source:
    folder = audit.folder.resolve()
    return Source(name=os.path.relpath(folder, out.resolve()), path=str(folder), sha256=audit.sha256)


def _measure(
    audit: PooledAudit,
    rules: list[Rule],
    false_alarm_rate: float,
    slices: SliceNames,
    figures: FiguresFile,
    out: Path,
) -> MeasuredPeriod:
    result, table, risk = audit.result, audit.table, risk_of(audit.result.counts)
    able = [
        rule
        for rule in rules
        if (not rule.by or rule.by in table.slices) and (result.automation or rule.definition.needs != "automation")
    ]
    subjects, sums, broken, accuracy = list[RuleSubject](), dict[str, Array](), list[str](), None
    if not audit.gap:
        rates = slices.applied(stored_rates(result, table))
        figures.add(audit.period, rates, table, risk)
        measured = MeasuredRules.of(able, rates, table.classes, automates=True)
        subjects, sums = measured.subjects, measured.sums_to_pool(rates)
        judged = measured.judged(risk, level_of(result.counts, false_alarm_rate)) if subjects else []
        broken = [measure_name(each) for each in judged if each.status == "broken"]
        accuracy = ranged(rates.overall("accuracy"), risk)
    period = Period(
        period=audit.period,
        audit=_source(audit, out),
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
        doubt=audit.doubt,
        repeats=[RepeatedAudit(audit=_source(each, out), verdict=each.result.verdict) for each in audit.repeats],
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
