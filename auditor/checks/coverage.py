"""Does the promise hold, overall and for each class?"""

from dataclasses import replace

from auditor.checks.check import (
    BASELINE,
    HISTORY,
    LABELS,
    ONE_LABEL,
    RELABEL,
    Check,
    FindingText,
    Need,
    RawFinding,
    tested_under,
)
from auditor.checks.contents import UNKNOWN_LABELS
from auditor.checks.context import CheckContext
from auditor.core.phrases import class_name, names, percent, share_of
from auditor.stats.bounds import Rate
from auditor.stats.rates import quoted
from auditor.stats.rise import rise
from auditor.stats.significance import (
    coverage_tail,
)

UNCALIBRATED = FindingText(
    "The baseline has no calibration rows",
    "Add labelled rows of these classes to the calibration and reference rows, and make a new baseline.",
    cause="data",
    why="The baseline. Without calibration rows it cannot guarantee coverage for a class, however good the model is.",
)


def _coverage(context: CheckContext, place: int, label: int | None) -> Rate:
    return context.rates.rate("coverage", None if label is None else [label], place=place)[0, 0]


def _quoted_place(context: CheckContext, place: int, label: int | None) -> int:
    """The first predictor, which page 1 and the class table show, unless only this one is short."""
    return 0 if _coverage(context, 0, label).estimate < context.floor else place


def _finding(context: CheckContext, place: int, label: int | None, p_value: float | None) -> RawFinding:
    """Of a class, or of all rows."""
    counts, tally = context.counts, context.counts.every.audited
    rows = tally.labels if label is None else int(tally.rows[label])
    covered = tally.covered.sum(axis=1) if label is None else tally.covered[:, label]
    shown = _quoted_place(context, place, label)
    sets = f" under the {counts.predictors[place].name}/{counts.predictors[place].calibration} sets"
    seen = quoted(_coverage(context, shown, label)) + (sets if shown else "")
    where = "overall" if label is None else f"for {class_name(counts.classes[label])}"
    return RawFinding(
        f"Coverage {where} was {seen}, against a target of {percent(context.promise)}.",
        classes=() if label is None else (counts.classes[label],),
        p_value=p_value,
        excess=context.promise * (tally.rows.sum() if label is None else rows) - covered[place],
        widespread=label is not None and context.widespread(place, covered[place], rows),
        coverage=f"{seen} {where}",
    )


def _class_finding(context: CheckContext, place: int, label: int) -> RawFinding:
    return _finding(context, place, label, context.class_tests.adjusted[place, label])


def coverage_dropped(context: CheckContext) -> list[RawFinding]:
    counts = context.counts
    worst = [context.class_tests.worst(label, counts.classwise) for label in range(len(counts.classes))]
    by_class = [_class_finding(context, place, label) for label, place in enumerate(worst) if place is not None]
    level = context.failing_level("coverage_dropped") / 2
    return [
        replace(each, severity="warn") if (each.p_value or 0) > level else each for each in _overall(context) + by_class
    ]


def _overall(context: CheckContext) -> list[RawFinding]:
    counts, tally, level = context.counts, context.counts.every.audited, context.coverage_level
    for stratified in (True, False):
        tails = [(_overall_tail(context, place, stratified), place) for place in counts.overall]
        p, place = min(tails)
        if p <= level:
            return [replace(_finding(context, place, None, p), text=None if stratified else UNCALIBRATED)]
    short = [place for place in counts.overall if tally.covered[place].sum() < context.floor * tally.labels]
    if short and context.promise * tally.rows.sum() < context.floor * tally.labels:
        seen = _finding(context, short[0], None, None)
        message = (
            f"{seen.message} Labels that the model lacks can never be covered, and they alone take coverage below the "
            "target."
        )
        return [replace(seen, message=message, text=UNKNOWN_LABELS.text)]
    return []


def _overall_tail(context: CheckContext, place: int, stratified: bool) -> float:
    """Coverage must be short, and lower than its threshold's luck explains, with repeats and without.

    It must also miss more class by class, so that a new mix of classes is no fall. Classes that the calibration rows
    lack have nothing to compare with: unless `stratified`, they must make coverage short by themselves.
    """
    tails = []
    for view in context.counts.comparisons:
        now, ranks, new = view.audited, view.ranks[place], view.calibration.rows == 0
        covered, m = int(now.covered[place].sum()), int(now.rows.sum())
        but_for_new = context.promise * now.rows[~new].sum() + now.covered[place, new].sum()
        if covered >= context.floor * now.labels or not (stratified or but_for_new < context.floor * m):
            return 1.0
        tails.append(coverage_tail(covered, m, ranks.overall_n, ranks.overall_r))
        if stratified:
            tails.append(rise(view, lambda tally: tally.rows - tally.covered[place]).p_value)
    return len(context.counts.overall) * context.counts.allowing_for_rows(max(tails))


def class_underserved(context: CheckContext) -> list[RawFinding]:
    counts, tests, before = context.counts, context.class_tests, context.counts.every.calibration
    found = []
    for label in range(len(counts.classes)):
        worsened = [place for place in counts.pooled if not counts.change_tested or tests.worsened[place, label]]
        old = tests.worst(label, worsened) is None
        if (place := tests.worst(label, tests.pooled_to_report(label) if old else worsened)) is None:
            continue
        seen = _class_finding(context, place, label)
        message, text = seen.message, None
        if counts.change_tested and before.rows[label]:
            shown = _quoted_place(context, place, label)
            message += f" At approval it was {share_of(before.covered[shown, label], before.rows[label])}"
            message += ", so this may not be new." if old and not tests.newly_below(label) else "."
        elif counts.change_tested:
            message, text = f"{message} The baseline has no calibration rows of this class.", UNCALIBRATED
        found.append(replace(seen, message=message, severity="info" if old else None, text=text))
    return found


def slice_underserved(context: CheckContext) -> list[RawFinding]:
    found = []
    for test in context.slice_tests:
        group, dated = test.group, test.column in context.counts.date_columns
        if group.status != "violated":
            continue
        where = f"in the period from {group.value}" if dated else f"where {test.column} is {names([group.value])}"
        message = f"Coverage {where} was {quoted(test.rate)}, against a target of {percent(context.promise)}."
        old = bool(test.before.rows and not test.worsened)
        if test.before.rows:
            message += f" At approval it was {share_of(*test.before)}{', so this may not be new' if old else ''}."
        finding = RawFinding(
            message,
            p_value=group.p_adjusted,
            severity="info" if old else None,
            slice=f"{test.column}={group.value}",
            widespread=context.widespread(0, *test.now),
            coverage=f"{quoted(test.rate)} {where}",
        )
        found.append(finding)
    return found


COVERAGE_DROPPED = Check(
    name="coverage_dropped",
    question="Has coverage dropped, overall or for a class?",
    severity="fail",
    needs=(BASELINE, LABELS),
    run=coverage_dropped,
    text=FindingText("Coverage has dropped", RELABEL, "missed", "fall"),
    shares={"fail": 9},
    more_shares=(HISTORY, 3),
    tests_class=tested_under("classwise"),
)
CLASS_UNDERSERVED = Check(
    name="class_underserved",
    question="Is any class's coverage below target?",
    severity="warn",
    needs=(LABELS, ONE_LABEL),
    run=class_underserved,
    text=FindingText(
        "Coverage is below target",
        "Read the missed rows. If their labels are right, add training rows there, or use the classwise sets.",
        "missed",
        "fall",
    ),
    shares={"warn": 1},
    tests_class=tested_under("pooled", "clustered"),
)
SLICES = Need(lambda context: context.counts.every.audited.slices, "No slice column was given.", optional=True)
SLICE_UNDERSERVED = Check(
    name="slice_underserved",
    question="Is any slice's coverage below target?",
    severity="warn",
    needs=(LABELS, SLICES),
    run=slice_underserved,
    text=FindingText(
        "Coverage is below target in part of the data",
        "Find out what sets these rows apart, and add rows like them to the training and calibration data.",
        role="fall",
    ),
    shares={"warn": 1},
)
