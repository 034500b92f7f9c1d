"""How many labelled rows each class needs, said before any audit."""

from dataclasses import replace

from auditor.checks.coverage import COVERAGE_DROPPED
from auditor.checks.registry import CHECKS
from auditor.conformal.conformal import least_rows, rank
from auditor.core.phrases import answers_from, class_name, count, measure_name, names, percent, statuses, with_range
from auditor.core.records.decisions import Requirement
from auditor.core.rules import Rule
from auditor.core.settings import Method, Policy, Settings
from auditor.core.thresholds import threshold_option
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, quoted
from auditor.stats.run_rules import judge_rules
from auditor.stats.significance import detectable_drop, fewest
from auditor.stats.sums import WHOLE_FILE, RateSums

MOST_ROWS = 100_000


def rows_to_catch(fallen: float, alpha: float, level: float, floor: float) -> int:
    """Calibration rows of a class, and as many audited rows, that catch a fall to this coverage four times in five."""
    return fewest(lambda n: (detectable_drop(n, n, rank(n, alpha), level, floor) or 0) >= fallen, MOST_ROWS)


def coverage_level(policy: Policy) -> float:
    """For the class tests of `coverage_dropped`, at its lowest: when every check that can fail takes its share."""
    total = sum(check.shares.get("fail", 0) for check in CHECKS)
    return policy.false_alarm_rate * COVERAGE_DROPPED.shares["fail"] / total / 2


def plan(rows: dict[str, int], method: Method, settings: Settings) -> list[str]:
    """`rows` has each class's calibration rows."""

    def lacking(needed: int, among: list[str]) -> str:
        few = sorted((name for name in among if rows[name] < needed), key=lambda name: rows[name])
        return names([f"{name} ({needed - rows[name]:,} more)" for name in few], most=6)

    lines, least = [], least_rows(method.alpha)
    if few := lacking(least, list(rows)):
        lines.append(f"Untestable, with fewer than {least} calibration rows: {few}.")
    if few := lacking(least, list(settings.critical_classes)):
        lines.append(f"No audit can pass until these critical classes have more calibration rows: {few}.")
    tests = sum(kind == "classwise" for _, kind in method.pairs) * len(rows)
    if not tests:
        return [*lines, "No predictor is classwise, so a drop in one class can cause a warning but not a failure."]
    promise = 1 - method.alpha
    fallen = max(promise - settings.catch_drop, 0.01)
    needed = rows_to_catch(fallen, method.alpha, coverage_level(settings) / tests, promise - settings.tolerance)
    goal = f"To detect a drop in one class's coverage from {percent(promise)} to {percent(fallen)} with 80% power"
    if needed == MOST_ROWS:
        return [*lines, f"{goal} is out of reach with this tolerance. Choose a larger --catch-drop."]
    lines.append(f"{goal} in one audit, the class needs about {needed:,} calibration rows and as many audited rows.")
    short = [needed - have for have in rows.values() if have < needed]
    if not short:
        return [*lines, "Every class has enough calibration rows."]
    total = f"{count(len(short), 'class has', 'classes have')} fewer, by {count(sum(short), 'row')} in all"
    return [*lines, f"{total}: {lacking(needed, list(rows))}."]


def rules_at_approval(counts: AuditCounts, policy: Policy) -> list[str]:
    """A line for each rule, as the calibration rows themselves judge it."""
    sliced = set(counts.sums.cells["column"])
    judged = policy.model_copy(
        update={"require": tuple(rule.text for rule in policy.rules if (rule.by or WHOLE_FILE) in sliced)}
    )
    requirements = judge_rules(counts, judged)
    return [
        f"Rule {rule.text}: {_standing(rule, [each for each in requirements if each.rule == rule.text])}"
        for rule in policy.rules
    ]


def _standing(rule: Rule, own: list[Requirement]) -> str:
    if not own:
        return f'not checked, since the calibration rows have no column "{rule.by}".'
    missed = sorted((each for each in own if each.misses(each.estimate)), key=lambda each: each.p_adjusted or 0)
    if own[1:]:
        worst = names([f"{measure_name(each)} ({percent(each.estimate)})" for each in missed])
        return f"on the calibration rows, {statuses(own)}." + (
            f" The model misses it already for {worst}." if missed else ""
        )
    if not own[0].rows:
        return "no calibration row counts towards it."
    told = f"{own[0].status} on the calibration rows, at {with_range(own[0])}."
    return told + (" The model misses this rule already." if missed else "")


def decisions_at_approval(counts: AuditCounts, thresholds: dict[str, float], *, chosen: bool) -> list[str]:
    """Says where the model cuts and what that gives, and whose answers the figures are of."""
    lines = []
    if cut := counts.cut:
        name, rates = (
            class_name(counts.classes[cut.label]),
            Rates(RateSums.of(replace(counts.table, uses_logged=False), by=()), len(counts.classes)),
        )
        figures = {metric: rates.by_class(metric)[cut.label] for metric in ("precision", "recall")}
        told = names([f"{metric} {quoted(rate)}" for metric, rate in figures.items() if rate.rows])
        lines.append(
            f"Threshold: {name} is predicted at a probability of at least {cut.value:.10g}"
            + ", which was chosen to meet the rules" * chosen
            + (f". On the calibration rows that gives {told}." if told else ".")
        )
    if counts.multi_label:
        rates = Rates(RateSums.of(replace(counts.table, uses_logged=False), by=()), len(counts.classes))
        micro = {metric: rates.overall(metric) for metric in ("precision", "recall")}
        told = names([f"{metric} {quoted(rate)}" for metric, rate in micro.items() if rate.rows]) or "no predictions"
        lines.append(
            f"The model {answers_from(thresholds)}. Over all labels of the calibration rows that gives {told}."
        )
    if logged := counts.logged:
        line = (
            f"Accuracy and the rules judge production's predictions, of which {logged.differing:,} differ from the "
            "model's."
        )
        explained = logged.explained_by and f" {threshold_option(logged.explained_by, counts.classes)} explains that."
        lines.append(line + (explained or ""))
    return lines
