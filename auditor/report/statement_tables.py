"""The tables of a statement: key figures, classes, periods, renewals, and the requirements period by period."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby

from auditor.core.metrics import METRICS
from auditor.core.phrases import class_names, exact_percent, names, percent
from auditor.core.records.estimates import Estimate
from auditor.core.records.figures import Requirement
from auditor.core.records.statement import ClassFigures, Period, Statement
from auditor.report import words
from auditor.report.key_figures import FEWEST_ROWS, two_digits
from auditor.report.naming import NAME_LENGTH, model_cell
from auditor.report.requirement_table import rule_text
from auditor.report.tables import Cell, Row, Table, interval, share_cell

PERIODS_ACROSS = 6


def counted_periods(statement: Statement) -> list[Period]:
    return [period for period in statement.periods if not period.gap]


def is_mixed(statement: Statement) -> bool:
    """Return whether some periods count by trusted labels, and others by first labels."""
    return len({bool(period.rechecked) for period in counted_periods(statement)}) > 1


def period_spans(chosen: Collection[str], periods: Sequence[str]) -> str:
    """Name some of the periods, with each run of three or more as a span.

    >>> period_spans(["May", "June", "July", "September"], ["April", "May", "June", "July", "August", "September"])
    'May to July and September'
    """
    parts = []
    for is_chosen, group in groupby(periods, lambda period: period in chosen):
        run = list(dict.fromkeys(group)) if is_chosen else []
        parts += [f"{run[0]} to {run[-1]}"] if run[2:] else run
    return names(parts, most=6)


def class_scopes(statement: Statement) -> dict[str, str]:
    """Return a remark for each class whose figures rest on only some of the periods."""
    order = [period.period for period in counted_periods(statement)]
    return {
        figures.label: f"only {words.one_line(period_spans(figures.periods, order), 80)}"
        for figures in statement.class_figures
        if figures.periods
    }


def predictor_names(statement: Statement) -> str:
    """Return the predictors whose sets are pooled: each period's first."""
    return names(list(dict.fromkeys(period.predictor for period in counted_periods(statement))))


def coverage_targets(statement: Statement) -> list[float]:
    return sorted({1 - period.alpha for period in counted_periods(statement) if period.alpha is not None})


def key_figures(statement: Statement) -> Table:
    predictors, targets = predictor_names(statement), names(list(map(exact_percent, coverage_targets(statement))))
    titles = {
        "accuracy": Cell(statement.accuracy_name),
        "macro_f1": Cell("Macro F1", gloss="every class counts equally"),
        "coverage": Cell(f"Coverage, {predictors}", f"target {targets}", gloss="the label is in the prediction set"),
        "mean_set_size": Cell(f"Mean set size, {predictors}", gloss="plausible labels per row"),
        "automation_share": Cell("Automated rows"),
        "unfamiliar": Cell("Out-of-distribution rate"),
    }

    def row(name: str) -> Row:
        figure = statement.figures[name]
        format_value: Callable[[float], str] = two_digits if name == "mean_set_size" else percent
        trusted = statement.trusted_figures.get(name)
        alone = Cell(format_value(trusted.estimate), interval(trusted.low, trusted.high)) if trusted else None
        return {
            "Figure": titles[name],
            "Estimate": Cell(format_value(figure.estimate), style="strong"),
            "Bounds": interval(figure.low, figure.high),
            "n": words.number(figure.rows),
            "Rechecked periods alone": alone,
        }

    return Table(list(statement.figures), row, "figure")


def lowest_first(statement: Statement, metric: str) -> dict[str, Estimate]:
    """Return this figure of each class that has it. Classes with too few labels to say much come last."""
    measured = [(figures.label, figure) for figures in statement.class_figures if (figure := getattr(figures, metric))]
    return dict(sorted(measured, key=lambda pair: (pair[1].rows < FEWEST_ROWS, pair[1].estimate, -pair[1].rows)))


def class_label(statement: Statement, label: str) -> str:
    return words.shortened_name(label, statement.classes, NAME_LENGTH)


def classes(statement: Statement, limit: int | None) -> Table:
    def cell(figure: Estimate | None, style: str = "") -> Cell:
        return share_cell(figure.estimate, figure, style) if figure else Cell()

    def row(figures: ClassFigures) -> Row:
        remarks = [scopes.get(figures.label), "never predicted" if figures.never_predicted else None]
        return {
            "Class": Cell(class_label(statement, figures.label), "; ".join(filter(None, remarks))),
            "Labels": words.number(figures.recall.rows if figures.recall else 0),
            "Coverage": cell(figures.coverage, "strong"),
            "Recall": cell(figures.recall),
            "Labelled predictions": words.number(figures.precision.rows if figures.precision else 0),
            "Precision": cell(figures.precision),
            "F1": percent(figures.f1.estimate if figures.f1 else None),
        }

    scopes = class_scopes(statement)
    ranks = {label: rank for rank, label in enumerate(lowest_first(statement, "coverage"))}
    ranked = sorted(statement.class_figures, key=lambda figures: ranks.get(figures.label, len(ranks)))
    return Table(ranked, row, "class", limit)


def period_name(statement: Statement, period: Period, max_length: int = NAME_LENGTH) -> str:
    return words.shortened_name(period.period, (other.period for other in statement.periods), max_length)


def periods(statement: Statement, limit: int | None, *, in_full: bool = False) -> Table:
    """Return the periods in order, with those that have no audit. If not all fit, those with a remark come first."""
    timeline: list[Period | str] = []
    for period in statement.periods:
        timeline += [*period.missing_before, period]
    predictors = predictor_names(statement)
    coverage_title = f"Coverage, {predictors}"
    if limit is not None and len(timeline) > limit:
        timeline.sort(key=_remarkable_first)

    def row(period: Period | str) -> Row:
        if isinstance(period, str):
            return {"Period": Cell(period, style="strong"), "Its own audit": "No audit"}
        remarks = [*_remarks(period), *(_provenance(period) if in_full else [])]
        if period.lacks_classes and not period.gap:
            remarks.insert(0, f"without {words.one_line(class_names(period.lacks_classes, 2), 80)}")
        accuracy, coverage = period.accuracy, period.coverage
        predictor = "" if period.predictor == predictors else period.predictor
        return {
            "Period": Cell(period_name(statement, period), "; ".join(remarks), "strong"),
            "Its own audit": Cell(words.VERDICTS[period.verdict], style=period.verdict),
            "Rows": words.number(period.rows),
            "Labelled": words.number(period.labelled),
            "Rechecked": _recheck_cell(period) if statement.label_quality.rechecked else None,
            statement.accuracy_name: share_cell(accuracy.estimate, accuracy) if accuracy else None,
            coverage_title: share_cell(coverage.estimate, coverage)._replace(note=predictor) if coverage else None,
        }

    return Table(timeline, row, "period", limit)


def _recheck_cell(period: Period) -> Cell:
    if not period.rechecked:
        return Cell("no")
    return Cell(
        words.number(period.rechecked),
        gloss=f"{percent(period.label_error.estimate)} wrong" if period.label_error else "",
    )


def _remarkable_first(period: Period | str) -> int:
    """Rank failed audits first, then others with a remark, then missing periods, and plain passes last."""
    if isinstance(period, str):
        return 2
    if period.verdict == "fail":
        return 0
    return 3 if period.verdict == "pass" and not _remarks(period) else 1


def _remarks(period: Period) -> list[str]:
    if period.gap:
        return [f"left out, since {period.gap}"]
    remarks = [f"broken: {words.one_line(names(period.broken, 2), 120)}"] if period.broken else []
    if period.doubt:
        remarks.append("cannot show that a rule is met")
    if period.cannot_give:
        remarks.append(f"cannot measure {words.one_line(names(period.cannot_give, 1), 80)}")
    return remarks + ([] if period.replaced is None else ["new baseline"])


def _provenance(period: Period) -> Iterator[str]:
    yield model_cell(words.one_line(period.model, 60), period.model_sha256, period.baseline).in_full
    yield f"manifest {period.audit.sha256[:12]}"
    if period.labelled:
        yield f"labels: {period.design}"
    for repeat in period.repeats:
        overturned = ", overturned by the recheck" if repeat.recheck == "overturned" else ""
        yield f"also audited in {words.file_name(repeat.audit.name)}: {repeat.verdict}{overturned}"


def renewals(statement: Statement, limit: int | None, max_length: int) -> Table:
    """Return each change of baseline with its recorded reasons, the latest first."""

    def row(period: Period) -> Row:
        replaced = (period.replaced or [])[::-1]
        reasons = "; ".join(predecessor.reason.rstrip(".") for predecessor in replaced)
        changes = " ".join(change for predecessor in replaced for change in predecessor.changes)
        why = reasons or "no reason is recorded, since this baseline does not name the earlier one as its predecessor"
        text = f"Renewed from {period_name(statement, period)}: {words.one_line(why, max_length)}."
        return {
            "Why the baseline was renewed": Cell(text, words.one_line(changes, max_length)),
            "New baseline": (period.baseline or "none")[:12],
        }

    return Table([period for period in statement.periods[::-1] if period.replaced is not None], row, "renewal", limit)


def requirements_by_period(statement: Statement, requirements: list[Requirement]) -> list[Table]:
    """Return the values behind the requirements' charts, with a few periods in each table. The latest are last."""
    labels = [period.period for period in statement.periods]
    titles = [words.shortened_name(label, labels, 12) for label in labels]
    if len(set(titles)) < len(titles):
        titles = [f"{title} (audit {number})" for number, title in enumerate(titles, 1)]

    def table(indices: range) -> Table:
        def row(requirement: Requirement) -> Row:
            name = Cell(rule_text(requirement, requirements), style="strong")
            return {"Requirement": name, **{titles[index]: cell(requirement, index) for index in indices}}

        return Table(requirements, row, "requirement")

    def cell(requirement: Requirement, index: int) -> Cell:
        period, metric = statement.periods[index], METRICS[requirement.metric]
        if (estimate := requirement.trend[index]) is None:
            return Cell(_why_unmeasured(requirement, period))
        rows = statement.trend_rows[requirement.name][index]
        size = f"n = {rows:,}{' trusted' if period.rechecked and metric.needs_labels else ''}"
        return Cell(percent(estimate), style="strong" if requirement.misses(estimate) else "", gloss=size)

    ends = range(len(titles), 0, -PERIODS_ACROSS)
    return [table(range(max(end - PERIODS_ACROSS, 0), end)) for end in reversed(ends)] if requirements else []


def _why_unmeasured(requirement: Requirement, period: Period) -> str:
    if period.gap:
        return "left out"
    if requirement.label in period.lacks_classes:
        return "no such class"
    if METRICS[requirement.metric].needs == "perturbation":
        return "not measured"
    return "no recheck" if METRICS[requirement.metric].needs == "recheck" and not period.rechecked else "no labels"
