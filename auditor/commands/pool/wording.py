"""Writes a statement's sentences about its periods: their gaps, and what else a signer should know."""

from collections.abc import Iterable
from itertools import pairwise

from auditor.commands.pool.audits import PooledAudit
from auditor.commands.pool.classes import WITHHELD_CLASS, class_periods
from auditor.commands.pool.repeats import recheck_outcome
from auditor.core.phrases import class_names, names
from auditor.core.records.result import Result
from auditor.core.records.statement import Period
from auditor.report.naming import short_names
from auditor.report.statement_tables import period_spans
from auditor.report.words import file_name

CLASS_CHANGES_NAMED = 3


def label_design(result: Result) -> str:
    """Return how the audit's labelled rows were chosen, in words."""
    if result.counts.fair_labels is not None:
        return "weighted sample"
    return "all rows" if result.counts.labelled == result.rows else "part of the rows, assumed to be random"


def gap_sentences(periods: list[Period]) -> list[str]:
    gaps = [f"{period.period} is left out, since {period.gap}." for period in periods if period.gap]
    if missing := [name for period in periods for name in period.missing_before]:
        gaps.append(f"There is no audit of {names(missing, most=12)}.")
    lacking: dict[str, list[Period]] = {}
    for period in periods:
        for rule in () if period.gap else period.cannot_give:
            lacking.setdefault(rule, []).append(period)
    return gaps + [f"The rule {rule} cannot be measured on {period_names(where)}." for rule, where in lacking.items()]


def period_names(periods: Iterable[Period | PooledAudit]) -> str:
    return names([period.period for period in periods], most=6)


def period_notes(audits: list[PooledAudit]) -> list[str]:
    """Return what a signer should know about repeated audits, and about the periods that count."""
    notes = [
        f"{audit.period} was audited again in {file_name(str(repeat.folder))}. Its rows count once."
        for audit in audits
        for repeat in audit.repeats
        if repeat.is_rechecked == audit.is_rechecked
    ]
    notes += _recheck_notes(audits)
    if len({terms.sha256 for audit in audits if (terms := audit.result.record.identity_terms)}) > 1:
        notes.append("The audits swapped different identity terms, so their stability under those swaps may differ.")
    audits = [audit for audit in audits if not audit.why_left_out]
    if renewed := [now for before, now in pairwise(audits) if now.baseline != before.baseline]:
        caveat = "The figures cover all periods, so they do not describe a single baseline."
        notes.append(f"The baseline changed with {period_names(renewed)}. {caveat}")
    if blank := [audit for audit in audits if audit.result.stated_counts.missing or audit.result.stated_counts.deleted]:
        caveat = "The intervals allow for the worst case on those rows."
        notes.append(f"Rows came back without a label in {period_names(blank)}. {caveat}")
    if partly := [audit for audit in audits if audit.result.stated_counts.open_cells]:
        caveat = "The intervals allow for the worst case on those labels."
        notes.append(f"Single labels of some rows were left unanswered in {period_names(partly)}. {caveat}")
    logged = [audit for audit in audits if "prediction" in audit.result.record.columns]
    if unlogged := [audit for audit in logged if not audit.table.has_logged]:
        caveat = "so the model's own are judged there."
        notes.append(f"Production's logged predictions were not kept for {period_names(unlogged)}, {caveat}")
    if waived := [audit for audit in audits if any(finding.waived for finding in audit.result.findings)]:
        notes.append(f"Findings were waived in {period_names(waived)}. No waiver applies to this statement.")
    return notes + _class_notes(audits)


def _recheck_notes(audits: list[PooledAudit]) -> list[str]:
    """Return what to know of the periods that were audited both before their recheck and after it."""
    repeats = [
        (audit, repeat)
        for audit in audits
        for repeat in audit.repeats
        if audit.is_rechecked and not repeat.is_rechecked
    ]
    if not repeats:
        return []
    order = [audit.period for audit in audits]
    twice = period_spans([audit.period for audit, _ in repeats], order)
    note = f"Audited both before and after a recheck, and counted once, as rechecked: {twice}."
    for outcome, verb in (("overturned", "overturned"), ("confirmed", "confirmed"), ("open", "did not settle")):
        if failed := [audit.period for audit, repeat in repeats if recheck_outcome(repeat, audit) == outcome]:
            note += f" In {period_spans(failed, order)} the earlier audit failed, and the recheck {verb} that failure."
    return [note]


def _class_notes(audits: list[PooledAudit]) -> list[str]:
    """Return which periods bear on the classes that not all of them have. The signed pages show the last notes."""
    by_periods: dict[tuple[str, ...], list[str]] = {}
    for name, periods in class_periods(audits).items():
        by_periods.setdefault(tuple(periods), []).append(name)
    if not by_periods:
        return []
    order = [audit.period for audit in audits]
    facts = [
        f"{class_names(short_names(classes), most=3)} only in {period_spans(periods, order)}"
        for periods, classes in by_periods.items()
    ]
    if facts[CLASS_CHANGES_NAMED:]:
        facts[CLASS_CHANGES_NAMED:] = ["and others as figures.csv lists"]
    note = (
        f"The classes changed: the audits have {'; '.join(facts)}. A class's figures and requirements rest on its "
        "periods alone. In the others, a row with that label counts as an error in the overall figures."
    )
    if any(name.startswith(WITHHELD_CLASS) for classes in by_periods.values() for name in classes):
        note += " A withheld class may be the same as one of another period."
    return [note]
