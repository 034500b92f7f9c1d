"""`pool`: combine several audits into a statement. Each row table is read once, and only its sums are kept."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import numpy as np

from auditor.auditing.audit_files import write_manifest
from auditor.commands.pool.audits import PooledAudit, open_audits, slice_renamer
from auditor.commands.pool.classes import all_classes, with_matched_classes
from auditor.commands.pool.figures import ALL_PERIODS, FIGURES_FILE, RECHECKED_PERIODS, write_header, write_lines
from auditor.commands.pool.periods import Pooling, in_sequence
from auditor.commands.pool.pooled_figures import class_figures, key_figures, label_quality
from auditor.commands.pool.reasons import conclusion
from auditor.commands.pool.requirements import MeasuredPeriod, judge_pooled
from auditor.commands.pool.totals import Totals
from auditor.commands.pool.wording import gap_sentences, period_notes
from auditor.core.configuration import make_settings
from auditor.core.messages import InputError
from auditor.core.records.base import MANIFEST_FILE, Source
from auditor.core.records.result import Counts
from auditor.core.records.statement import STATEMENT_FILE, Statement
from auditor.core.rules import EACH, Rule, parse_rule
from auditor.core.store import staged_folder, write_record
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE
from auditor.report.statement import write_statement
from auditor.report.tasks import task_wording
from auditor.stats.rates import with_bounds
from auditor.stats.requirements import (
    RequirementScope,
    bound_level_of,
    family_level_of,
)

NAMES = (HTML_FILE, PDF_FILE, FIGURES_FILE, MANIFEST_FILE)


def pool(folders: Sequence[Path], out: Path, rules: Sequence[str], *, pdf: bool) -> Statement:
    """Write the statement's folder, and return the statement. `rules` add to the audits' own."""
    added = [rule.text for rule in make_settings({"require": rules}).rules]
    if pdf:
        require_pdf()
    folders = [folder for pattern in folders for folder in _matching_folders(pattern)]
    if (out / STATEMENT_FILE).exists():  # a pattern may match the statement that is being replaced
        folders = [folder for folder in folders if folder.resolve() != out.resolve()]
    with staged_folder(out, STATEMENT_FILE, Statement, stale=[PDF_FILE], names=NAMES) as draft:
        with (draft / FIGURES_FILE).open("wb") as figures:
            statement = make_statement(folders, added, out, figures)
        write_record(draft / STATEMENT_FILE, statement)
        write_statement(statement, draft, pdf=pdf)
        write_manifest(draft, statement_inputs(statement), added)
    return statement


def _matching_folders(pattern: Path) -> list[Path]:
    """Return the folders that a pattern matches. Windows' shells and Python callers leave that to the program."""
    matches = [] if pattern.exists() else sorted(glob.glob(str(pattern)))
    return list(map(Path, matches)) or [pattern]


def statement_inputs(statement: Statement) -> dict[str, Source]:
    audits = [period.audit for period in statement.periods]
    audits += [repeat.audit for period in statement.periods for repeat in period.repeats]
    return {f"audit_{number}": audit for number, audit in enumerate(audits, 1)}


def make_statement(folders: Sequence[Path], added: Sequence[str], out: Path, figures_file: BinaryIO) -> Statement:
    """Return the statement with the `added` rules, and write its figures. It names the audits relative to `out`."""
    audits = with_matched_classes(open_audits(folders), added)
    given = [each for audit in audits for each in (audit, *audit.repeats)]  # a repeat's rules and redaction hold too
    counted = [audit for audit in audits if not audit.why_left_out]
    classes = all_classes(audits)
    rules = _distinct_rules(given, added, classes)
    typical = _typical_counts(counted or audits)
    bound_level = bound_level_of(typical)
    alarm_rate = min(audit.result.record.settings["false_alarm_rate"] for audit in given)
    judged = sum(not audit.why_left_out or bool(audit.result.stability) for audit in audits)
    redacted, period_alarm_rate = any(audit.is_redacted for audit in given), alarm_rate / max(judged, 1)
    totals, rename = Totals.empty(classes), slice_renamer(counted, given)
    pooling = Pooling(classes, rules, period_alarm_rate, rename, redacted, out, figures_file, totals)
    write_header(figures_file)
    measured = list(map(pooling.measure, audits))
    stated, rechecked = totals.stated(bound_level), [audit for audit in counted if audit.is_rechecked]
    write_lines(figures_file, ALL_PERIODS, stated, counted, bound_level)
    if totals.is_mixed:
        write_lines(figures_file, RECHECKED_PERIODS, totals.trusted, rechecked, bound_level)
    scopes = _pooled_scopes(rules, classes, measured)
    pooled = judge_pooled(scopes, measured, stated.sums_of(scopes), bound_level, family_level_of(typical, alarm_rate))
    periods = in_sequence([period for period, *_ in measured], audits)
    gaps = gap_sentences(periods)
    verdict, reasons, summary, next_step = conclusion(pooled, periods, gaps)
    return Statement(
        verdict=verdict,
        summary=summary,
        next_step=next_step,
        reasons=reasons,
        created=datetime.now(UTC),
        rows=sum(audit.result.rows for audit in counted),
        labelled=sum(audit.result.counts.labelled for audit in counted),
        classes=classes,
        accuracy=with_bounds(stated.overall("accuracy")[0], bound_level) if counted else None,
        accuracy_name=task_wording(audits[0].result.multi_label).accuracy_name(audits[0].result),
        confidence=1 - bound_level,
        figures=key_figures(stated, counted, bound_level),
        class_figures=class_figures(stated, counted, bound_level),
        requirements=pooled.requirements,
        label_quality=label_quality(totals.trusted, rechecked, bound_level),
        trusted_figures=key_figures(totals.trusted, rechecked, bound_level) if totals.is_mixed else {},
        trusted_requirements=pooled.trusted,
        trend_rows=pooled.trend_rows,
        periods=periods,
        gaps=gaps,
        notes=period_notes(audits),
        added_rules=list(added),
        redacted=redacted,
    )


def _distinct_rules(audits: list[PooledAudit], added: Sequence[str], classes: list[str]) -> list[Rule]:
    """Return the distinct rules of all audits and the added ones, each with the exact name of its class."""
    slices = {name for audit in audits for name in audit.table.slices}
    for rule in map(parse_rule, added):
        rule.require_applicable(classes, multi_label=audits[0].result.multi_label)
        if rule.by and rule.by not in slices:
            remedy = "Run them with --slice-column $column, or leave the rule out."
            template = f'The rule "$rule" is sliced by "$column", but no audit kept that column. {remedy}'
            raise InputError("slice_not_kept", template, rule=rule.text, column=rule.by)
    unique: dict[object, Rule] = {}
    for rule in map(parse_rule, dict.fromkeys([*(text for audit in audits for text in audit.rule_texts), *added])):
        names = tuple(rule.class_names(classes))
        exact = rule if rule.label == EACH else replace(rule, label=names[0])
        unique.setdefault((replace(rule, label=None), names), exact)
    return list(unique.values())


def _typical_counts(audits: list[PooledAudit]) -> Counts:
    """Return the counts of the audit with the median significance level, weighting each audit by its labels."""
    counts = sorted((audit.result.stated_counts for audit in audits), key=bound_level_of, reverse=True)
    labels = np.cumsum([each.labelled for each in counts])
    return counts[int(np.searchsorted(labels, labels[-1] / 2))]


def _pooled_scopes(rules: list[Rule], classes: list[str], periods: list[MeasuredPeriod]) -> list[RequirementScope]:
    """Return the requirements that any period measured. A rule that none could measure keeps its requirements too."""
    seen = dict.fromkeys(scope for period in periods for scope in period.scopes)
    scopes = []
    for rule in rules:
        measured = [scope for scope in seen if scope.rule == rule]
        scopes += measured or [RequirementScope(rule, label, None) for label in rule.class_names(classes)]
    return scopes
