"""Tells which failures of a period still stand, where it was audited again after a recheck."""

from auditor.commands.pool.audits import PooledAudit
from auditor.core.records.result import Finding, RecheckOutcome, Result


def recheck_outcome(repeat: PooledAudit, audit: PooledAudit) -> RecheckOutcome | None:
    """Return what the audit's recheck made of a repeat that failed on the first labels, or None if it is no such one.

    A failure that the audit's rules or policy merely leave out is not overturned.
    """
    if repeat.is_rechecked or not audit.is_rechecked or repeat.result.verdict != "fail":
        return None
    outcomes = {_outcome_of(finding, repeat.result, audit.result) for finding in _failures(repeat.result)}
    if outcomes == {"overturned"}:
        return "overturned"
    if "confirmed" in outcomes:
        return "confirmed"
    return "open" if "open" in outcomes else None


def _outcome_of(failure: Finding, earlier: Result, rechecked: Result) -> RecheckOutcome | None:
    if failure.requirement is None:
        key = failure.check, failure.classes, failure.slice
        return next((now.recheck for now in rechecked.findings if (now.check, now.classes, now.slice) == key), None)
    name = earlier.requirements[failure.requirement].name
    index = next((index for index, rule in enumerate(rechecked.requirements) if rule.name == name), None)
    if index is None:
        return None
    if rechecked.requirements[index].fails:
        return "confirmed"
    blames_labels = any(now.requirement == index and now.recheck == "overturned" for now in rechecked.findings)
    return "overturned" if blames_labels or rechecked.requirements[index].status == "met" else "open"


def _failures(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.severity == "fail" and finding.counts]


def failure_titles(audit: PooledAudit, *, redacted: bool) -> list[str]:
    """Return `Period.failures`. A finding's title may quote a topic's words or a slice's value."""
    results = [each.result for each in (audit, *audit.repeats) if recheck_outcome(each, audit) != "overturned"]
    stories = [story for result in results for story in result.stories]
    titles = [story.title for story in stories if story.severity == "fail" and not story.waived]
    if redacted:
        titles = [finding.check.replace("_", " ").capitalize() for result in results for finding in _failures(result)]
    return list(dict.fromkeys(titles))
