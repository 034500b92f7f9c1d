"""A statement's verdict, and what it says of its periods."""

from itertools import pairwise

from auditor.checks.rules import NO_PROOF_IN_SIGHT, proof_to_come, rules_title
from auditor.commands.pool.audits import PooledAudit
from auditor.commands.pool.calendar import missing_periods
from auditor.core.phrases import count, names
from auditor.core.records.decisions import Requirement
from auditor.core.records.result import Result, Verdict
from auditor.core.records.statement import Period
from auditor.report.rule_words import worst_first


def design_of(result: Result) -> str:
    if result.counts.fair_labels is not None:
        return "weighted sample"
    return "all rows" if result.counts.labelled == result.rows else "part of the rows, assumed to be random"


def gap_sentences(periods: list[Period]) -> list[str]:
    gaps = [f"{each.period} is left out, since {each.gap}." for each in periods if each.gap]
    if missing := missing_periods([each.period for each in periods]):
        gaps.append(f"There is no audit of {names(missing, most=12)}.")
    lacking: dict[str, list[str]] = {}
    for each in periods:
        for rule in () if each.gap else each.cannot_give:
            lacking.setdefault(rule, []).append(each.period)
    return gaps + [f"The rule {rule} cannot be measured on {names(own, most=6)}." for rule, own in lacking.items()]


def remarks(audits: list[PooledAudit]) -> list[str]:
    """Returns what a signer should know of the periods that count."""

    def where(chosen: list[PooledAudit], sentence: str) -> list[str]:
        return [sentence.format(names([each.period for each in chosen], most=6))] if chosen else []

    changes = [now for before, now in pairwise(audits) if _baseline(before.result) != _baseline(now.result)]
    blank = [each for each in audits if _has_missing_labels(each.result)]
    unlogged = [each for each in audits if "prediction" in each.result.record.columns and not each.table.has_logged]
    waived = [each for each in audits if any(finding.waived for finding in each.result.findings)]
    return [
        *where(
            changes,
            "The baseline changed with {}. The figures cover all periods, so they do not describe a single model.",
        ),
        *where(blank, "Rows came back without a label in {}. The intervals allow for the worst case on those rows."),
        *where(unlogged, "Production's logged predictions were not kept for {}, so the model's own are judged there."),
        *where(waived, "Findings were waived in {}. No waiver applies to this statement."),
    ]


def repeat_notes(audits: list[PooledAudit]) -> list[str]:
    return [
        f"{repeat.folder} audits the same rows as {each.folder}, so they count once."
        for each in audits
        for repeat in each.repeats
    ]


def _has_missing_labels(result: Result) -> bool:
    return bool(result.counts.missing or result.counts.deleted or result.counts.open_cells)


def _baseline(result: Result) -> str | None:
    return result.record.baseline.sha256 if result.record.baseline else None


def _has_failed(period: Period) -> bool:
    return "fail" in (period.verdict, *(each.verdict for each in period.repeats))


def conclusion(requirements: list[Requirement], periods: list[Period], gaps: list[str]) -> tuple[Verdict, str, str]:
    """Returns the verdict, its reason, and the next step."""
    worst = worst_first(requirements)
    broken, undecided = ([each for each in worst if each.status == status] for status in ("broken", "undecided"))
    told = [f"{rules_title(each)}." for each in (broken, undecided) if each]
    if bad := [f"{each.period} ({names(each.broken, most=2)})" for each in periods if each.broken]:
        told.append(f"A requirement was broken in {names(bad, most=6)}.")
    if failed := [each.period for each in periods if _has_failed(each) and not each.broken]:
        told.append(f"An audit of {names(failed, most=6)} failed.")
    counted = [each for each in periods if not each.gap]
    if unsettled := [each.period for each in counted if each.verdict == "inconclusive" and not each.doubt]:
        told.append(f"The audit of {names(unsettled, most=6)} was inconclusive.")
    doubts = [each for each in counted if each.doubt]
    for doubt in dict.fromkeys(each.doubt for each in doubts):
        told.append(f"For {names([each.period for each in doubts if each.doubt == doubt], most=6)}, {doubt}.")
    if gaps:
        told.append("The figures do not cover every period.")
    if broken:
        return "fail", " ".join(told), "Improve the model, or agree on a rule that it can meet."
    if not requirements:
        told.insert(0, "There is no requirement to check.")
        return "inconclusive", " ".join(told), "Say what the model must achieve, and pool again with those rules."
    if doubts:
        step = (
            f"Pool again without {names([each.period for each in doubts], most=6)}. Where labels were changed, pool "
            "the audit from before the change in its place."
        )
        return "inconclusive", " ".join(["The labels cannot show that the requirements are met.", *told]), step
    if undecided:
        soon = proof_to_come(undecided, periods[-1].period)
        return "inconclusive", " ".join(told), f"Pool more periods. {soon}" if soon else NO_PROOF_IN_SIGHT
    met = f"Every requirement is met over the {count(len(counted), 'period')} together."
    if told:
        return "warn", " ".join([met, *told]), "Read the notes on these periods below, before you sign."
    return "pass", met, "Sign the statement, and keep it with its audits."
