"""Decides a statement's verdict, and writes its sentences about the periods."""

from collections.abc import Iterable
from itertools import pairwise

from auditor.checks.rules import NOT_CONFIRMABLE_SOON, periods_to_confirm, requirements_title
from auditor.commands.pool.audits import PooledAudit
from auditor.commands.pool.calendar import missing_periods
from auditor.core.phrases import count, names
from auditor.core.records.figures import Requirement
from auditor.core.records.result import Result, Verdict
from auditor.core.records.statement import Period
from auditor.report.requirement_table import worst_first


def label_design(result: Result) -> str:
    """Return how the audit's labelled rows were chosen, in words."""
    if result.counts.fair_labels is not None:
        return "weighted sample"
    return "all rows" if result.counts.labelled == result.rows else "part of the rows, assumed to be random"


def gap_sentences(periods: list[Period]) -> list[str]:
    gaps = [f"{period.period} is left out, since {period.gap}." for period in periods if period.gap]
    if missing := missing_periods([each.period for each in periods]):
        gaps.append(f"There is no audit of {names(missing, most=12)}.")
    lacking: dict[str, list[Period]] = {}
    for period in periods:
        for rule in () if period.gap else period.cannot_give:
            lacking.setdefault(rule, []).append(period)
    return gaps + [f"The rule {rule} cannot be measured on {_period_names(where)}." for rule, where in lacking.items()]


def _period_names(periods: Iterable[Period | PooledAudit]) -> str:
    return names([each.period for each in periods], most=6)


def period_notes(audits: list[PooledAudit]) -> list[str]:
    """Return what a signer should know about repeated audits, and about the periods that count."""
    notes = [
        f"{repeat.folder} audits the same rows as {audit.folder}, so they count once."
        for audit in audits
        for repeat in audit.repeats
    ]
    audits = [audit for audit in audits if not audit.why_left_out]
    if renewed := [now for before, now in pairwise(audits) if now.baseline != before.baseline]:
        caveat = "The figures cover all periods, so they do not describe a single model."
        notes.append(f"The baseline changed with {_period_names(renewed)}. {caveat}")
    if blank := [audit for audit in audits if _has_missing_labels(audit.result)]:
        caveat = "The intervals allow for the worst case on those rows."
        notes.append(f"Rows came back without a label in {_period_names(blank)}. {caveat}")
    logged = [audit for audit in audits if "prediction" in audit.result.record.columns]
    if unlogged := [audit for audit in logged if not audit.table.has_logged]:
        caveat = "so the model's own are judged there."
        notes.append(f"Production's logged predictions were not kept for {_period_names(unlogged)}, {caveat}")
    if waived := [audit for audit in audits if any(finding.waived for finding in audit.result.findings)]:
        notes.append(f"Findings were waived in {_period_names(waived)}. No waiver applies to this statement.")
    return notes


def _has_missing_labels(result: Result) -> bool:
    return bool(result.counts.missing or result.counts.deleted or result.counts.open_cells)


def _has_failed(period: Period) -> bool:
    return "fail" in (period.verdict, *(repeat.verdict for repeat in period.repeats))


def conclusion(requirements: list[Requirement], periods: list[Period], gaps: list[str]) -> tuple[Verdict, str, str]:
    """Return the verdict, its reason, and the next step."""
    worst = worst_first(requirements)
    broken, undecided = ([rule for rule in worst if rule.status == status] for status in ("broken", "undecided"))
    reasons = [f"{requirements_title(rules)}." for rules in (broken, undecided) if rules]
    if breaches := [f"{period.period} ({names(period.broken, most=2)})" for period in periods if period.broken]:
        reasons.append(f"A requirement was broken in {names(breaches, most=6)}.")
    if failed := [period for period in periods if _has_failed(period) and not period.broken]:
        reasons.append(f"An audit of {_period_names(failed)} failed.")
    counted = [period for period in periods if not period.gap]
    if inconclusive := [period for period in counted if period.verdict == "inconclusive" and not period.doubt]:
        reasons.append(f"The audit of {_period_names(inconclusive)} was inconclusive.")
    cannot_pass = [period for period in counted if period.doubt]
    for reason in dict.fromkeys(period.doubt for period in cannot_pass):
        reasons.append(f"For {_period_names(period for period in cannot_pass if period.doubt == reason)}, {reason}.")
    if gaps:
        reasons.append("The figures do not cover every period.")
    if broken:
        return "fail", " ".join(reasons), "Improve the model, or agree on a rule that it can meet."
    if not requirements:
        reasons.insert(0, "There is no requirement to check.")
        return "inconclusive", " ".join(reasons), "Say what the model must achieve, and pool again with those rules."
    if cannot_pass:
        amended = "Where labels were changed, pool the audit from before the change in its place."
        step = f"Pool again without {_period_names(cannot_pass)}. {amended}"
        return "inconclusive", " ".join(["The labels cannot show that the requirements are met.", *reasons]), step
    if undecided:
        soon = periods_to_confirm(undecided, periods[-1].period)
        return "inconclusive", " ".join(reasons), f"Pool more periods. {soon}" if soon else NOT_CONFIRMABLE_SOON
    met = f"Every requirement is met over the {count(len(counted), 'period')} together."
    if reasons:
        return "warn", " ".join([met, *reasons]), "Read the notes on these periods below, before you sign."
    return "pass", met, "Sign the statement, and keep it with its audits."
