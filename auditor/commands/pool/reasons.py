"""Decides a statement's verdict, and gives each reason against a pass with its own action."""

from collections.abc import Iterator
from typing import NamedTuple

from auditor.checks.rules import NOT_CONFIRMABLE_SOON, is_stability, periods_to_confirm, requirements_title
from auditor.commands.pool.requirements import PooledRequirements, recent_periods
from auditor.commands.pool.wording import period_names
from auditor.core.metrics import METRICS
from auditor.core.phrases import count, limit_text, names, percent, with_bounds
from auditor.core.records.figures import Requirement
from auditor.core.records.reasons import Reason
from auditor.core.records.result import Verdict
from auditor.core.records.statement import Period
from auditor.report.naming import first_as_subject, short_names, with_short_labels
from auditor.report.requirement_table import worst_first

GAPS_NAMED = 2
DRAW_RECHECK = "`confide-audit sample AUDIT`"


class Conclusion(NamedTuple):
    verdict: Verdict
    reasons: list[Reason]
    summary: str
    next_step: str


def conclusion(pooled: PooledRequirements, periods: list[Period], gaps: list[str]) -> Conclusion:
    counted = [period for period in periods if not period.gap]
    blocking = [*_requirement_reasons(pooled, periods), *_doubt_reasons(counted)]
    if not counted and not blocking:  # every requirement is on stability, and is met
        action = "Audit a period with a sample of labels, and pool again."
        blocking.append(Reason.warning("No period has labels that count", "A stable model may still be wrong.", action))
    reasons = [*blocking, *_period_reasons(periods), *_gap_reasons(periods, gaps)]
    sentences = [reason.sentences for reason in reasons]
    next_step = " ".join(dict.fromkeys(reason.action for reason in reasons))
    if blocking:
        verdict: Verdict = "fail" if blocking[0].severity == "fail" else "inconclusive"
        return Conclusion(verdict, reasons, " ".join(sentences), next_step)
    perturbed = [rule.pooled.periods for rule in pooled.requirements if rule.pooled and is_stability(rule)]
    met = f"Every requirement is met over the {count(max([len(counted), *perturbed]), 'period')} together."
    if reasons:
        return Conclusion("warn", reasons, " ".join([met, *sentences]), next_step)
    return Conclusion("pass", [], met, "Sign the statement, and keep it with its audits.")


def _requirement_reasons(pooled: PooledRequirements, periods: list[Period]) -> Iterator[Reason]:
    """Yield the reasons that lie in the pooled requirements. A failure comes first."""
    requirements, recent = worst_first(pooled.requirements), {rule.name: rule.estimate for rule in pooled.recent}
    if not requirements:
        action = "Say what the model must achieve, and pool again with those rules."
        yield Reason.warning("There is no requirement to check", "", action)
    if broken := [rule for rule in requirements if rule.status == "broken"]:
        yield Reason.failure(_title(broken), _figure(broken), _action_if_broken(broken, periods))
    undecided = [rule for rule in requirements if rule.status == "undecided"]
    if on_labels := [rule for rule in undecided if _is_on_labels(rule)]:
        action = f"Recheck more labels with {DRAW_RECHECK}, audit again with that sheet, and pool again."
        detail = "No rechecked label bears on it." if on_labels[0].estimate is None else _figure(on_labels)
        yield Reason.warning(_title(on_labels), detail, action)
    undecided = [rule for rule in undecided if not _is_on_labels(rule)]
    yield from _stability_reasons([rule for rule in undecided if is_stability(rule)], periods)
    undecided = [rule for rule in undecided if not is_stability(rule)]
    if biased := [rule for rule in undecided if rule.name in pooled.widened]:
        yield _mixed_labels_reason(biased, periods)
        undecided = [rule for rule in undecided if rule.name not in pooled.widened]
    removed = next((period.lacks_classes for period in reversed(periods) if not period.gap), [])
    if ended := [rule for rule in undecided if rule.label in removed and rule.estimate is not None]:
        detail = f"{_figure(ended)} The latest audit lacks the class, so further periods will not decide it."
        action = "Label more rows of the periods that have the class, or pool the later periods on their own."
        yield Reason.warning(_title(ended), detail, action)
        undecided = [rule for rule in undecided if rule not in ended]
    if missing := [rule for rule in undecided if rule.misses(rule.estimate)]:
        action = "Read the rows that the model gets wrong here. So far the estimate is on the wrong side of the limit."
        yield Reason.warning(_title(missing), _figure(missing), action)
    keeping = [rule for rule in undecided if rule.estimate is not None and not rule.misses(rule.estimate)]
    if declining := [rule for rule in keeping if rule.misses(recent[rule.name])]:
        latest = recent_periods(periods)
        renewal = "" if latest[0].replaced is None else ", after the baseline changed,"
        decline = f"In {period_names(latest)}{renewal} it is {percent(recent[declining[0].name])} and misses the limit."
        action = "Find out why the latest periods are worse. More periods like them will not confirm the requirement."
        yield Reason.warning(_title(declining), f"{_figure(declining)} {decline}", action)
    if steady := [rule for rule in keeping if not rule.misses(recent[rule.name])]:
        counted, action = [period for period in periods if not period.gap], "Pool more periods."
        if any(period.rechecked and period.rechecked < period.labelled for period in counted):
            action = "Pool more periods, or recheck more rows."
        elif any(period.labelled < period.rows for period in counted):
            action = "Pool more periods, or label more rows."
        forecast = periods_to_confirm(steady, periods[-1].period) or NOT_CONFIRMABLE_SOON
        yield Reason.warning(_title(steady), _figure(steady), f"{action} {forecast}")
    if unmeasured := [rule for rule in undecided if rule.estimate is None]:
        action = "Pool a period with labelled rows that the rule applies to, or drop it if there are no such rows now."
        yield Reason.warning(_title(unmeasured), "", action)


def _stability_reasons(undecided: list[Requirement], periods: list[Period]) -> Iterator[Reason]:
    if measured := [rule for rule in undecided if rule.rows]:
        forecast = periods_to_confirm(measured, periods[-1].period) or NOT_CONFIRMABLE_SOON
        action = f"Pool more periods, or audit again with a larger --perturb-rows if the files have more. {forecast}"
        yield Reason.warning(_title(measured), _figure(measured), action)
    if unmeasured := [rule for rule in undecided if not rule.rows]:
        action = "Pool audits that were run with --perturb, or drop the rule if its perturbation changes no text."
        yield Reason.warning(_title(unmeasured), "No perturbed row bears on it.", action)


def _is_on_labels(rule: Requirement) -> bool:
    return METRICS[rule.metric].needs == "recheck"


def _action_if_broken(broken: list[Requirement], periods: list[Period]) -> str:
    actions = []
    if not all(map(_is_on_labels, broken)):
        actions.append("Improve the model, or agree on a rule that it can meet.")
        needs_labels = any(METRICS[rule.metric].needs_labels for rule in broken)
        if needs_labels and not any(period.rechecked for period in periods):
            actions.append(f"If the labels may be at fault, first recheck them with {DRAW_RECHECK}.")
    if any(map(_is_on_labels, broken)):
        actions.append("Find out where the wrong labels come from, and fix the labelling.")
    return " ".join(actions)


def _mixed_labels_reason(requirements: list[Requirement], periods: list[Period]) -> Reason:
    unchecked = period_names(period for period in periods if not (period.gap or period.rechecked))
    detail = f"{_figure(requirements)} Its bounds allow for wrong labels in the periods without a recheck."
    action = f"Recheck {unchecked} with {DRAW_RECHECK}, or pool the rechecked periods on their own."
    return Reason.warning(_title(requirements), detail, action)


def _title(requirements: list[Requirement]) -> str:
    return str(requirements_title(with_short_labels(requirements)))


def _figure(requirements: list[Requirement]) -> str:
    """Return a sentence on the first of these requirements."""
    first, subject = requirements[0], first_as_subject(requirements)
    return f"{subject} is {with_bounds(first)} with n = {first.rows:,}, and must be {limit_text(first)}."


def _doubt_reasons(counted: list[Period]) -> Iterator[Reason]:
    for doubt in dict.fromkeys(period.doubt for period in counted if period.doubt):
        periods = period_names(period for period in counted if period.doubt == doubt)
        amended = "Where labels were changed, pool the audit from before the change in its place."
        title = f"The labels of {periods} cannot show that a requirement is met"
        yield Reason.warning(title, f"There, {doubt}.", f"Pool again without {periods}. {amended}")


def _period_reasons(periods: list[Period]) -> Iterator[Reason]:
    """Yield what went wrong in single periods, which the pooled figures can hide."""
    if breaches := [period for period in periods if period.broken]:
        measures = names(short_names((name for period in breaches for name in period.broken), 70), most=2)
        action = "Find out what happened at that time, and whether it has been put right."
        detail, unchecked = f"That concerns {measures}.", [period for period in breaches if not period.rechecked]
        if unchecked and any(period.rechecked for period in periods):
            detail += f" The labels of {period_names(unchecked)} were not rechecked, and may be at fault."
        yield Reason.warning(f"A requirement was broken in {period_names(breaches)}", detail, action)
    if failed := [period for period in periods if _has_failed(period) and not period.broken]:
        action = "Read the findings of each failed audit, and check that their actions were taken."
        titles = short_names((title for period in failed for title in period.failures), 100)
        quoted = [f'"{title}"' for title in titles]
        detail = f"{'Findings' if titles[1:] else 'Finding'}: {names(quoted, most=2)}."
        if unsettled := [period for period in failed if any(repeat.recheck == "open" for repeat in period.repeats)]:
            detail += f" The recheck of {period_names(unsettled)} neither confirms nor overturns the failure."
        yield Reason.warning(f"An audit of {period_names(failed)} failed", detail, action)
    trusted = [period for period in periods if not (period.gap or period.doubt)]
    if unclear := [period for period in trusted if period.verdict == "inconclusive"]:
        action = "Read why in that audit's report, before you rely on its labels."
        yield Reason.warning(f"The audit of {period_names(unclear)} was inconclusive", "", action)


def _gap_reasons(periods: list[Period], gaps: list[str]) -> Iterator[Reason]:
    remedies = {
        "audit the missing periods": any(period.missing_before for period in periods),
        "label a fresh sample of the periods left out": any(period.gap for period in periods),
        "audit again with the slices, automation or perturbation that the rules need": any(
            period.cannot_give and not period.gap for period in periods
        ),
    }
    if gaps:
        detail = " ".join(gaps[:GAPS_NAMED])
        if gaps[GAPS_NAMED:]:
            detail += f" These are the first {GAPS_NAMED} of {len(gaps):,} gaps: the appendix has all."
        steps = names([remedy for remedy, applies in remedies.items() if applies])
        action = f"Sign only for the time that is covered. To cover the rest, {steps}."
        yield Reason.warning("The figures do not cover every period", detail, action)


def _has_failed(period: Period) -> bool:
    return "fail" in (period.verdict, *(repeat.verdict for repeat in period.repeats if repeat.recheck != "overturned"))
