"""Decides a statement's verdict, and gives each reason against a pass with its own action."""

from collections.abc import Iterator
from typing import NamedTuple

from auditor.checks.rules import NOT_CONFIRMABLE_SOON, periods_to_confirm, requirements_title
from auditor.commands.pool.wording import period_names
from auditor.core.phrases import count, limit_text, measure_name, names, with_bounds
from auditor.core.records.figures import Requirement
from auditor.core.records.reasons import Reason
from auditor.core.records.result import Verdict
from auditor.core.records.statement import Period
from auditor.report.requirement_table import worst_first
from auditor.report.verdict_lines import short_names, with_short_labels

GAPS_NAMED = 2


class Conclusion(NamedTuple):
    verdict: Verdict
    reasons: list[Reason]
    summary: str
    next_step: str


def conclusion(requirements: list[Requirement], periods: list[Period], gaps: list[str]) -> Conclusion:
    counted, worst = [period for period in periods if not period.gap], with_short_labels(worst_first(requirements))
    blocking = [*_requirement_reasons(worst, periods[-1].period), *_doubt_reasons(counted)]
    reasons = [*blocking, *_period_reasons(periods), *_gap_reasons(periods, gaps)]
    sentences = [reason.sentences for reason in reasons]
    next_step = " ".join(dict.fromkeys(reason.action for reason in reasons))
    if blocking:
        verdict: Verdict = "fail" if blocking[0].severity == "fail" else "inconclusive"
        return Conclusion(verdict, reasons, " ".join(sentences), next_step)
    met = f"Every requirement is met over the {count(len(counted), 'period')} together."
    if reasons:
        return Conclusion("warn", reasons, " ".join([met, *sentences]), next_step)
    return Conclusion("pass", [], met, "Sign the statement, and keep it with its audits.")


def _requirement_reasons(requirements: list[Requirement], period: str) -> Iterator[Reason]:
    """Yield the reasons that lie in the pooled requirements, which are given worst first. A failure comes first."""
    if not requirements:
        action = "Say what the model must achieve, and pool again with those rules."
        yield _warning("There is no requirement to check", "", action)
    if broken := [rule for rule in requirements if rule.status == "broken"]:
        action = "Improve the model, or agree on a rule that it can meet."
        yield Reason(severity="fail", title=str(requirements_title(broken)), detail=_figure(broken), action=action)
    undecided = [rule for rule in requirements if rule.status == "undecided"]
    if missing := [rule for rule in undecided if rule.misses(rule.estimate)]:
        action = "Read the rows that the model gets wrong here. So far the estimate is on the wrong side of the limit."
        yield _warning(str(requirements_title(missing)), _figure(missing), action)
    if keeping := [rule for rule in undecided if rule.estimate is not None and not rule.misses(rule.estimate)]:
        action = f"Pool more periods, or label more rows. {periods_to_confirm(keeping, period) or NOT_CONFIRMABLE_SOON}"
        yield _warning(str(requirements_title(keeping)), _figure(keeping), action)
    if unmeasured := [rule for rule in undecided if rule.estimate is None]:
        action = "Have rows labelled that the rule applies to, or drop the rule if there are no such rows any more."
        yield _warning(str(requirements_title(unmeasured)), "", action)


def _figure(requirements: list[Requirement]) -> str:
    """Return a sentence on the first of these requirements."""
    first = requirements[0]
    subject = f"The {measure_name(first)}" if requirements[1:] else "It"
    return f"{subject} is {with_bounds(first)} with n = {first.rows:,}, and must be {limit_text(first)}."


def _doubt_reasons(counted: list[Period]) -> Iterator[Reason]:
    for doubt in dict.fromkeys(period.doubt for period in counted if period.doubt):
        periods = period_names(period for period in counted if period.doubt == doubt)
        amended = "Where labels were changed, pool the audit from before the change in its place."
        title = f"The labels of {periods} cannot show that a requirement is met"
        yield _warning(title, f"There, {doubt}.", f"Pool again without {periods}. {amended}")


def _period_reasons(periods: list[Period]) -> Iterator[Reason]:
    """Yield what went wrong in single periods, which the pooled figures can hide."""
    if breaches := [period for period in periods if period.broken]:
        measures = names(short_names((name for period in breaches for name in period.broken), 70), most=2)
        action = "Find out what happened at that time, and whether it has been put right."
        yield _warning(f"A requirement was broken in {period_names(breaches)}", f"That concerns {measures}.", action)
    if failed := [period for period in periods if _has_failed(period) and not period.broken]:
        action = "Read the findings of each failed audit, and check that their actions were taken."
        checks = list(dict.fromkeys(check for period in failed for check in period.failed_checks))
        detail = f"Failed {'checks' if checks[1:] else 'check'}: {names(checks)}."
        yield _warning(f"An audit of {period_names(failed)} failed", detail, action)
    if unclear := [each for each in periods if each.verdict == "inconclusive" and not (each.gap or each.doubt)]:
        action = "Read why in that audit's report, before you rely on its labels."
        yield _warning(f"The audit of {period_names(unclear)} was inconclusive", "", action)


def _gap_reasons(periods: list[Period], gaps: list[str]) -> Iterator[Reason]:
    remedies = {
        "audit the missing periods": any(period.missing_before for period in periods),
        "label a fresh sample of the periods left out": any(period.gap for period in periods),
        "audit again with the slices or the automation that the rules need": any(
            period.cannot_give and not period.gap for period in periods
        ),
    }
    if gaps:
        more = (
            [f"These are the first {GAPS_NAMED} of {len(gaps):,} gaps: the appendix has all."]
            if gaps[GAPS_NAMED:]
            else []
        )
        steps = names([remedy for remedy, applies in remedies.items() if applies])
        action = f"Sign only for the time that is covered. To cover the rest, {steps}."
        yield _warning("The figures do not cover every period", " ".join(gaps[:GAPS_NAMED] + more), action)


def _has_failed(period: Period) -> bool:
    return "fail" in (period.verdict, *(repeat.verdict for repeat in period.repeats))


def _warning(title: str, detail: str, action: str) -> Reason:
    return Reason(severity="warn", title=title, detail=detail, action=action)
