"""Does the promise hold, overall and for each class?"""

from dataclasses import replace

from auditor.findings.check import BASELINE, LABELS, Check, Need, RawFinding, Telling, testable_under
from auditor.findings.context import CheckContext
from auditor.findings.rise import rise
from auditor.findings.statistics import (
    coverage_tail,
)
from auditor.phrases import names, percent, share_of
from auditor.records.tally import Comparison

RELABEL = "Read the missed rows. If their labels are wrong, correct them; if right, retrain and make a new baseline."


def _class_finding(context: CheckContext, place: int, label: int) -> RawFinding:
    tally, name = context.counts.every.audited, context.counts.classes[label]
    covered, rows = int(tally.covered[place, label]), int(tally.rows[label])
    seen = share_of(covered, rows)
    return RawFinding(
        f"Coverage of rows labelled {name} was {seen}, against {percent(context.promise)} promised.",
        classes=(name,),
        p_value=context.class_tests.adjusted[place, label],
        widespread=context.widespread(place, covered, rows),
        coverage=f"{seen} for {name}",
    )


def coverage_dropped(context: CheckContext) -> list[RawFinding]:
    counts = context.counts
    worst = [context.class_tests.worst(label, counts.classwise) for label in range(len(counts.classes))]
    by_class = [_class_finding(context, place, label) for label, place in enumerate(worst) if place is not None]
    return _overall(context) + by_class


def _overall(context: CheckContext) -> list[RawFinding]:
    pooled, tally = context.counts.pooled, context.counts.every.audited

    def found(place: int, p: float | None, cause: str = "") -> RawFinding:
        covered = tally.covered[place].sum()
        seen, missing = share_of(covered, tally.labelled), context.promise * tally.labelled - covered
        message = f"Coverage of all labelled rows was {seen}, against {percent(context.promise)} promised.{cause}"
        return RawFinding(message, (), p, float(tally.unknown if cause else missing), coverage=f"{seen} overall")

    def tail(view: Comparison, place: int) -> float:
        covered, m, ranks = int(view.audited.covered[place].sum()), int(view.audited.rows.sum()), view.ranks[place]
        if covered >= context.floor * view.audited.labelled:
            return 1.0
        by_class = rise(view, lambda each: each.rows - each.covered[place]).p_value
        new = view.calibration.rows == 0
        new_rows, new_covered = view.audited.rows[new].sum(), view.audited.covered[place, new].sum()
        if new_rows and context.promise * (m - new_rows) + new_covered < context.floor * m:
            by_class = 0  # classes that the calibration rows lack make coverage short alone, and no stratum shows it
        return max(coverage_tail(covered, m, ranks.overall_n, ranks.overall_r), by_class)

    p, place = min(
        (len(pooled) * max(tail(view, place) for view in context.counts.comparisons), place) for place in pooled
    )
    if p <= context.coverage_level:
        return [found(place, p)]
    if context.promise * tally.rows.sum() < context.floor * tally.labelled:
        cause = " Labels that the model lacks can never be covered, and they alone break the promise."
        short = [place for place in pooled if tally.covered[place].sum() < context.floor * tally.labelled]
        return [found(place, None, cause) for place in short[:1]]
    return []


def class_underserved(context: CheckContext) -> list[RawFinding]:
    counts, tests, before = context.counts, context.class_tests, context.counts.every.calibration
    found = []
    for label in range(len(counts.classes)):
        worsened = [place for place in counts.pooled if not counts.change_tested or tests.worsened[place, label]]
        old = tests.worst(label, worsened) is None
        if (place := tests.worst(label, counts.pooled if old else worsened)) is None:
            continue
        seen = _class_finding(context, place, label)
        message = seen.message
        if counts.change_tested and before.rows[label]:
            message += f" In the baseline it was {share_of(before.covered[place, label], before.rows[label])}"
            message += ", so this may not be new." if old and tests.worst(label, counts.classwise) is None else "."
        elif counts.change_tested:
            message += " The baseline has no calibration rows of this class."
        found.append(replace(seen, message=message, severity="info" if old else None))
    return found


def slice_underserved(context: CheckContext) -> list[RawFinding]:
    found = []
    for test in context.slice_tests:
        group, dated = test.group, test.column in context.counts.date_columns
        if group.status != "violated":
            continue
        where = f"in the period from {group.value}" if dated else f"where {test.column} is {names([group.value])}"
        message = f"Coverage {where} was {share_of(*test.now)}, against {percent(context.promise)} promised."
        old = bool(test.before.rows and not test.worsened)
        if test.before.rows:
            message += f" In the baseline it was {share_of(*test.before)}{', so this may not be new' if old else ''}."
        finding = RawFinding(
            message,
            p_value=group.p_adjusted,
            severity="info" if old else None,
            slice=f"{test.column}={group.value}",
            widespread=context.widespread(0, *test.now),
            coverage=f"{share_of(*test.now)} {where}",
        )
        found.append(finding)
    return found


COVERAGE_DROPPED = Check(
    name="coverage_dropped",
    question="Has coverage fallen, overall or for a class?",
    severity="fail",
    needs=(BASELINE, LABELS),
    run=coverage_dropped,
    telling=Telling("Coverage has fallen", RELABEL, "missed", symptom=True),
    shares={"fail": 1},
    tests_class=testable_under("classwise", "clustered"),
)
CLASS_UNDERSERVED = Check(
    name="class_underserved",
    question="Is a class covered less than promised?",
    severity="warn",
    needs=(LABELS,),
    run=class_underserved,
    telling=Telling(
        "Coverage is below target",
        "Read the missed rows. If their labels are right, add training rows there, or use the classwise sets.",
        "missed",
    ),
    shares={"warn": 1},
    tests_class=testable_under("pooled"),
)
SLICES = Need(lambda context: context.counts.every.audited.slices, "No slice column was given.", optional=True)
SLICE_UNDERSERVED = Check(
    name="slice_underserved",
    question="Is a slice covered less than promised?",
    severity="warn",
    needs=(LABELS, SLICES),
    run=slice_underserved,
    telling=Telling(
        "Coverage is below target in part of the data",
        "Find out what sets these rows apart, and add rows like them to the training and calibration data.",
    ),
    shares={"warn": 1},
)
