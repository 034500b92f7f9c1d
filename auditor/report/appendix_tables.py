"""The appendix's tables of predictors, thresholds, slices and earlier runs."""

import re
from collections.abc import Sequence

from auditor.core.phrases import exact_percent, percent, points, topic_words
from auditor.core.records.estimates import Reliability, ReliabilityBin
from auditor.core.records.figures import Automation, CutPoint, PredictorResult, Slice, SliceGroup
from auditor.core.records.result import History, Result, RunSummary
from auditor.report import words
from auditor.report.class_tables import coverage_rank
from auditor.report.key_figures import two_digits
from auditor.report.requirement_table import rule_text, worst_first
from auditor.report.tables import Cell, Row, Table, interval, share_cell
from auditor.report.tasks import task_wording

SLICE_OUTCOMES = {
    "violated": "Below target",
    "adequate": "On target",
    "undecided": "No finding",
    "untestable": "Could not be tested",
}
SLICE_FIGURES = {
    "false_positive_rate": "False positive rate",
    "false_negative_rate": "False negative rate",
    "automation_error": "Automation error",
}
RUNS_ACROSS = 6


def predictors(result: Result) -> Table:
    def cells(predictor: PredictorResult) -> Row:
        low, high = predictor.mean_set_size_range or (None, None)
        return {
            "Predictor": Cell(words.predictor_name(predictor), style="strong"),
            "Coverage": share_cell(predictor.coverage, predictor, "strong"),
            "At approval": percent(predictor.baseline_coverage),
            "Mean set size": Cell(two_digits(predictor.mean_set_size), interval(low, high, two_digits), "strong"),
            "Size at approval": two_digits(predictor.baseline_mean_set_size),
            "One label": percent(predictor.singleton_share),
            "Empty": percent(predictor.empty_share),
            "Right label alone": percent(predictor.correct_efficiency),
        }

    return Table(result.predictors, cells, "predictor")


def coverage_by_set_size(result: Result) -> Table:
    """Return each predictor's coverage by the size of its sets, which is stored only for single-label data."""
    sizes = {size.sizes for predictor in result.predictors for size in predictor.size_stratified if size.rows}
    ordered = sorted(sizes, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])

    def cells(predictor: PredictorResult) -> Row:
        bins = {size.sizes: size for size in predictor.size_stratified if size.rows}
        by_size = {name: Cell(percent(size.coverage, 0), f"of {size.rows:,}") for name, size in bins.items()}
        return {
            "Predictor": words.predictor_name(predictor),
            **{f"Size {name}": by_size.get(name) for name in ordered},
            "Largest gap": points(predictor.size_stratified_violation),
            "Best-fitting label is right": percent(predictor.accuracy),
        }

    return Table(result.predictors if sizes else [], cells, "predictor")


def coverage_by_target(result: Result) -> Table:
    def cells(index: int) -> Row:
        coverages = {words.predictor_name(item): percent(item.coverage_curve[index]) for item in result.predictors}
        return {"Target": exact_percent(1 - result.curve_alphas[index]), **coverages}

    return Table(range(len(result.curve_alphas)), cells, "target")


def reliability_bins(reliability: Reliability) -> Table:
    def cells(item: ReliabilityBin) -> Row:
        return {
            "Probability": percent(item.probability),
            "Right": share_cell(item.estimate, item),
            "n": f"{item.rows:,}",
        }

    return Table(reliability.bins, cells, "bin")


def automation_curve(automation: Automation) -> Table:
    return Table(automation.curve, lambda point: {"Automated": percent(point[0]), "Error": percent(point[1])}, "point")


def thresholds(result: Result, limit: int) -> Table:
    """Return precision and recall at each threshold. If not all fit, those nearest to the one in use come first."""
    (in_use,), curve = result.thresholds.values(), result.cut_curve
    centre = min(range(len(curve)), key=lambda index: abs(curve[index].cut - in_use))
    order = sorted(range(len(curve)), key=lambda index: abs(index - centre))

    def cells(point: CutPoint) -> Row:
        note, style = ("in use", "strong") if point.cut == in_use else ("", "")
        return {
            "Threshold": Cell(f"{point.cut:.4g}", note, style),
            "Precision": share_cell(point.precision.estimate, point.precision, style),
            "Recall": share_cell(point.recall.estimate, point.recall, style),
        }

    return Table([curve[index] for index in sorted(order[:limit]) + order[limit:]], cells, "threshold", limit)


def slice_groups(result: Result, column: Slice, limit: int) -> Table:
    """Return a slice column's groups, shortfalls first. Periods stay in their order if all fit."""
    accuracy_name, values = task_wording(result.multi_label).accuracy_name(result), [g.value for g in column.groups]

    def cells(group: SliceGroup) -> Row:
        value, estimates = group.value or "(empty)", group.estimates
        titles = {"accuracy": accuracy_name} | SLICE_FIGURES
        figures = {
            title: share_cell(estimates[key].estimate, estimates[key])
            for key, title in titles.items()
            if key in estimates
        }
        name = Cell(words.shortened_name(value, values, 40), style="strong", selection=f"slice:{column.column}={value}")
        return {
            "Group": name._replace(note=_slice_outcome(result, group)),
            "n": words.number(estimates["accuracy"].rows if "accuracy" in estimates else group.rows),
            **figures,
            "Coverage": share_cell(group.coverage, group, "strong"),
            "Coverage at approval": percent(group.calibration_coverage),
            "p-value, first labels" if result.trusted_counts else "p-value": words.p_value(group.p_adjusted),
        }

    def worst_first_key(group: SliceGroup) -> tuple[bool, bool, float]:
        return group.status != "violated", group.status == "untestable", coverage_rank(group)

    in_order = column.over_time and len(column.groups) <= limit
    return Table(column.groups if in_order else sorted(column.groups, key=worst_first_key), cells, "group", limit)


def _slice_outcome(result: Result, group: SliceGroup) -> str:
    is_low = group.high is not None and group.high < 1 - result.alpha
    return "Low, but no finding" if is_low and group.status != "violated" else SLICE_OUTCOMES[group.status]


def runs(result: Result, history: History, limit: int) -> Table:
    """Return the runs against this baseline, the latest first."""
    accuracy_name = task_wording(result.multi_label).accuracy_name(result)

    def cells(run: RunSummary) -> Row:
        earlier = ", ".join(dict.fromkeys(old.verdict for old in run.replaced if old.verdict != run.verdict))
        return {
            "Period": words.one_line(run.period, 40),
            "Verdict": Cell(words.VERDICTS[run.verdict], f"earlier: {earlier}" if earlier else "", run.verdict),
            "Labelled rows": words.number(run.labelled),
            "Rechecked": words.number(run.rechecked),
            accuracy_name: percent(run.accuracy),
            "Coverage": share_cell(run.coverage, run, "fail" if run.coverage_failed else "strong"),
            "Mean set size": two_digits(run.mean_set_size),
            "Out-of-distribution": percent(run.unfamiliar_share),
        }

    return Table(history.looks[::-1], cells, "run", limit)


def topic_shares(history: History) -> list[tuple[str, list[float | None]]]:
    return [(topic_words(topic.words), topic.shares) for topic in history.topics]


def figures_by_run(result: Result, history: History, limit: int) -> Table:
    """Return the values behind the history's charts, with a column for each of the latest runs."""
    periods = [run.period for run in history.looks]
    titles = [words.shortened_name(period, periods, 12) for period in periods]
    if len(set(titles)) < len(titles):
        titles = [f"{title} (run {number})" for number, title in enumerate(titles, 1)]
    requirements = [requirement for requirement in worst_first(result.requirements) if requirement.trend]
    series: list[tuple[str, Sequence[float | None]]] = [
        *((rule_text(item), [*item.trend, item.estimate]) for item in requirements),
        *((f"Coverage of {label}", values) for label, values in history.class_coverage.items()),
        *((f"Rows predicted as {label}", values) for label, values in history.predicted_shares.items()),
        *((f"Rows about {name}", values) for name, values in topic_shares(history)),
    ]

    def cells(item: tuple[str, Sequence[float | None]]) -> Row:
        name, values = item
        latest = list(zip(titles[::-1], values[::-1], strict=False))[:RUNS_ACROSS]
        return {"Figure": words.one_line(name, 90), **{title: percent(value) for title, value in reversed(latest)}}

    return Table(series, cells, "figure", limit)
