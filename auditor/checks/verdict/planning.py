"""Words what a new baseline shows before any audit: the rows that each class needs, the rules and the thresholds."""

from collections.abc import Iterable
from dataclasses import replace

from auditor.checks.coverage import coverage_dropped
from auditor.checks.registry import CHECKS
from auditor.conformal.predictors import min_calibration_rows, threshold_rank
from auditor.core.phrases import (
    class_name,
    count,
    measure_name,
    names,
    percent,
    status_counts,
    threshold_rule_text,
    with_bounds,
)
from auditor.core.policy import Policy
from auditor.core.records.figures import Requirement
from auditor.core.rules import Rule
from auditor.core.settings import Method, RunPlan
from auditor.core.thresholds import threshold_option
from auditor.stats.audit_requirements import judge_rules
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, rate_text
from auditor.stats.significance import detectable_drop, fewest_rows
from auditor.stats.sums import WHOLE_FILE, RateSums

MOST_ROWS = 100_000


def rows_to_detect(coverage: float, alpha: float, level: float, floor: float) -> int:
    """Return how many calibration rows, with as many audited ones, detect a drop to this coverage with 80% power."""
    return fewest_rows(
        lambda n: (detectable_drop(n, n, threshold_rank(n, alpha), level, floor) or 0) >= coverage, MOST_ROWS
    )


def _lowest_coverage_level(policy: Policy) -> float:
    """Return the level of `coverage_dropped`'s class tests when every check that can fail takes its share."""
    total = sum(check.shares.get("fail", 0) for check in CHECKS)
    return policy.false_alarm_rate * coverage_dropped.shares["fail"] / total / 2


def sample_size_advice(rows: dict[str, int], method: Method, plan: RunPlan) -> list[str]:
    """Return lines on how many more rows the classes need, given each one's calibration `rows`."""

    def shortfalls(needed: int, classes: Iterable[str]) -> list[str]:
        short = sorted((name for name in classes if rows[name] < needed), key=lambda name: rows[name])
        return [f"{name} ({needed - rows[name]:,} more)" for name in short]

    lines, least = [], min_calibration_rows(method.alpha)
    if short := shortfalls(least, rows):
        lines.append(f"Untestable, with fewer than {least} calibration rows: {names(short, 6)}.")
    if short := shortfalls(least, plan.critical_classes):
        lines.append(f"No audit can pass until these critical classes have more calibration rows: {names(short, 6)}.")
    tests = sum(calibration == "classwise" for _, calibration in method.pairs) * len(rows)
    if not tests:
        return [*lines, "No predictor is classwise, so a drop in one class can cause a warning but not a failure."]
    target = 1 - method.alpha
    dropped = max(target - plan.catch_drop, 0.01)
    needed = rows_to_detect(dropped, method.alpha, _lowest_coverage_level(plan) / tests, target - plan.tolerance)
    goal = f"To detect a drop in one class's coverage from {percent(target)} to {percent(dropped)} with 80% power"
    if needed == MOST_ROWS:
        return [*lines, f"{goal} is out of reach with this tolerance. Choose a larger --catch-drop."]
    lines.append(f"{goal} in one audit, the class needs about {needed:,} calibration rows and as many audited rows.")
    if not (short := shortfalls(needed, rows)):
        return [*lines, "Every class has enough calibration rows."]
    total = count(sum(max(needed - present, 0) for present in rows.values()), "row")
    return [*lines, f"{count(len(short), 'class has', 'classes have')} fewer, by {total} in all: {names(short, 6)}."]


def rules_at_approval(counts: AuditCounts, policy: Policy) -> list[str]:
    """Return a line for each rule, as judged on the calibration rows."""
    columns = set(counts.sums.cells["column"])
    checkable = tuple(rule.text for rule in policy.rules if (rule.by or WHOLE_FILE) in columns)
    requirements = judge_rules(counts, policy.changed(require=checkable))
    return [
        f"Rule {rule.text}: {_describe_rule(rule, [judged for judged in requirements if judged.rule == rule.text])}"
        for rule in policy.rules
    ]


def _describe_rule(rule: Rule, requirements: list[Requirement]) -> str:
    if not requirements:
        return f'not checked, since the calibration rows have no column "{rule.by}".'
    missed = [requirement for requirement in requirements if requirement.misses(requirement.estimate)]
    if len(requirements) > 1:
        missed.sort(key=lambda requirement: requirement.p_adjusted or 0)
        worst = names([f"{measure_name(requirement)} ({percent(requirement.estimate)})" for requirement in missed])
        text = f"on the calibration rows, {status_counts(requirements)}."
        return f"{text} The model misses it already for {worst}." if missed else text
    if not requirements[0].rows:
        return "no calibration row counts towards it."
    text = f"{requirements[0].status} on the calibration rows, at {with_bounds(requirements[0])}."
    return f"{text} The model misses this rule already." if missed else text


def thresholds_at_approval(counts: AuditCounts, thresholds: dict[str, float], *, chosen: bool) -> list[str]:
    """Return lines on the model's thresholds and what they give, and on any logged predictions."""
    lines = []
    if threshold := counts.threshold:
        name = class_name(counts.classes[threshold.label])
        line = f"Threshold: {name} is predicted at a probability of at least {threshold.value:.10g}"
        line += ", which was chosen to meet the rules." if chosen else "."
        figures = _precision_and_recall(counts, [threshold.label])
        lines.append(f"{line} On the calibration rows that gives {names(figures)}." if figures else line)
    elif thresholds:  # one for each label
        micro = names(_precision_and_recall(counts, None) or ["no predictions"])
        lines.append(
            f"The model {threshold_rule_text(thresholds)}. Over all labels of the calibration rows that gives {micro}."
        )
    if logged := counts.logged:
        line = (
            f"Accuracy and the rules judge production's predictions, of which {logged.differing:,} differ from the "
            "model's."
        )
        if logged.explained_by:
            line += f" {threshold_option(logged.explained_by, counts.classes)} explains that."
        lines.append(line)
    return lines


def _precision_and_recall(counts: AuditCounts, labels: list[int] | None) -> list[str]:
    """Quote the model's own figures, not production's, for one class or over all labels."""
    rates = Rates(RateSums.of(replace(counts.table, uses_logged=False), by=()), len(counts.classes))
    figures = {metric: rates.rate(metric, labels)[0, 0] for metric in ("precision", "recall")}
    return [f"{metric} {rate_text(rate)}" for metric, rate in figures.items() if rate.rows]
