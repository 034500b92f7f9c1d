"""How many labelled rows each class needs, said before any audit."""

from auditor.conformal import least_rows, rank
from auditor.findings.checks import CHECKS
from auditor.findings.coverage_checks import COVERAGE_DROPPED
from auditor.findings.statistics import detectable_drop, fewest
from auditor.phrases import count, names, percent
from auditor.settings import Method, Policy, Settings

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
        return [*lines, "No predictor is classwise, so a fall in one class can warn but not fail."]
    promise = 1 - method.alpha
    fallen = max(promise - settings.catch_drop, 0.01)
    needed = rows_to_catch(fallen, method.alpha, coverage_level(settings) / tests, promise - settings.tolerance)
    goal = f"To catch one class's coverage falling from {percent(promise)} to {percent(fallen)} four times in five"
    if needed == MOST_ROWS:
        return [*lines, f"{goal} is out of reach with this tolerance. Choose a larger --catch-drop."]
    lines.append(f"{goal} in one audit, the class needs about {needed:,} calibration rows and as many audited rows.")
    short = [needed - have for have in rows.values() if have < needed]
    if not short:
        return [*lines, "Every class has enough calibration rows."]
    total = f"{count(len(short), 'class has', 'classes have')} fewer, by {count(sum(short), 'row')} in all"
    return [*lines, f"{total}: {lacking(needed, list(rows))}."]
