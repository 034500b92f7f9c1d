"""The figures of an audit's first page: the key figures, the three panels and the weakest classes."""

from collections.abc import Iterator
from functools import partial

from auditor.core.phrases import class_names, count, exact_percent, missed_by_automation, names, percent
from auditor.core.records.estimates import Estimate
from auditor.core.records.evidence import Evidence, significant
from auditor.core.records.figures import ClassSummary
from auditor.core.records.result import FlagCount, Result
from auditor.report import charts, words
from auditor.report.tables import Cell, Row, Table, estimate_row, share_cell
from auditor.report.tasks import task_wording

FEWEST_ROWS = 5
"""A class with fewer labelled rows says too little to be called the weakest."""
FLAGS_SHOWN = ("ambiguous", "suspect_label", "unfamiliar")
two_digits, three_digits = partial(words.number, digits=2), partial(words.number, digits=3)


def key_figures(result: Result) -> Table:
    return Table([*_classifier_rows(result), *_conformal_rows(result)], dict, "figure")


def _classifier_rows(result: Result) -> Iterator[Row]:
    estimates, task = result.estimates, task_wording(result.multi_label)
    if result.accuracy is not None:  # results before format 5 have no interval
        bare = Estimate(estimate=result.accuracy, rows=result.counts.labelled, at_approval=result.baseline_accuracy)
        yield estimate_row(Cell(task.accuracy_name(result)), estimates.get("accuracy", bare))
    if majority := estimates.get("majority_accuracy"):
        always = f"always predicting {words.class_in_text(result, result.majority_class or '', 32)}"
        yield estimate_row(Cell("Majority-class baseline", gloss=always), majority)
    if macro_f1 := estimates.get("macro_f1"):
        yield estimate_row(Cell("Macro F1", gloss="every class counts equally"), macro_f1)
    if result.micro and result.micro.f1 is not None:
        before = result.baseline_micro.f1 if result.baseline_micro else None
        micro_f1 = Estimate(estimate=result.micro.f1, rows=result.counts.labelled, at_approval=before)
        parts = f"precision {percent(result.micro.precision)}, recall {percent(result.micro.recall)}"
        yield estimate_row(Cell("Micro F1", parts), estimates.get("micro_f1", micro_f1))
    if auc := estimates.get("auc"):
        yield estimate_row(
            Cell("AUC", gloss="mean of one-vs-rest" if len(result.classes) > 2 else ""), auc, three_digits
        )
    if automation := result.automation:
        name = Cell("Automated rows", f"error limit {exact_percent(automation.max_error)}")
        yield estimate_row(name, Estimate(estimate=automation.share, rows=result.rows))


def _conformal_rows(result: Result) -> Iterator[Row]:
    first, target = result.predictors[0], f"target {exact_percent(1 - result.alpha)}"
    alike = [other for other in result.predictors if other.calibration == first.calibration]
    shown = [predictor for predictor in alike if predictor is first or predictor.name in ("knn", "entmax")]
    for predictor in shown:
        if predictor.coverage is not None:
            measured = predictor.model_dump(include={"low", "high", "rows"})
            coverage = Estimate(estimate=predictor.coverage, at_approval=predictor.baseline_coverage, **measured)
            yield estimate_row(Cell(f"Coverage, {words.predictor_name(predictor)}", target), coverage)
    for predictor in shown:
        low, high = predictor.mean_set_size_range or (None, None)
        before = predictor.baseline_mean_set_size
        size = Estimate(estimate=predictor.mean_set_size, low=low, high=high, rows=result.rows, at_approval=before)
        gloss = "plausible labels per row" if predictor is first else ""
        yield estimate_row(Cell(f"Mean set size, {words.predictor_name(predictor)}", gloss=gloss), size, two_digits)
    if unfamiliar := result.estimates.get("unfamiliar"):
        yield estimate_row(Cell("Out-of-distribution rate"), unfamiliar)


def terms_text(result: Result) -> str:
    """Return what a reader needs to know to read the key figures."""
    sentences = [
        "A prediction set holds the labels that plausibly fit a row, and coverage is how often it holds the right one.",
        "A pooled predictor is calibrated on all rows together, and a classwise one on each class.",
    ]
    if result.change_tested:
        sentences.append("“At approval” and “by chance” come from the baseline’s calibration rows.")
    if result.stated_counts.fair_labels is not None:
        rows = "rechecked" if result.trusted_counts else "labelled"
        sentences.append(f"The {rows} rows are weighted to represent the file.")
    return " ".join(sentences)


def automation_text(result: Result) -> str:
    """Return what the tables do not say of automation. Its error rate is among the requirements."""
    if (automation := result.automation) is None:
        return ""
    if not automation.share:
        limit = exact_percent(automation.max_error)
        return f"The model automates no rows: no set of rows can be shown to have an error rate of at most {limit}."
    if automation.error is None:
        return "Checking the error rate of the automated rows needs labels."
    return missed_by_automation(automation.most_missed) if automation.most_missed or not automation.error else ""


def coverage_text(result: Result, most_named: int) -> str:
    """Return which classes violate the target: under the first predictor, which the panel draws, and under others."""
    first, target = result.predictors[0], exact_percent(1 - result.alpha)
    if first.coverage is None:
        return "Without a representative sample of labels, coverage could not be measured."
    violated = [tested for tested in first.classes if tested.status == "violated"]
    violated.sort(key=lambda tested: tested.coverage or 0)
    listed = [f"{words.class_in_text(result, tested.label)} ({percent(tested.coverage)})" for tested in violated]
    by_other_tests = [
        words.class_in_text(result, summary.label)
        for summary, tested in zip(result.classes, first.classes, strict=True)
        if summary.group not in ("no_shortfall", "untestable") and tested.status != "violated"
    ]
    untestable = sum(summary.group == "untestable" for summary in result.classes)
    if untestable == len(result.classes):
        return "No class has enough labelled and calibration rows to be tested."
    if violated:
        sentences = [f"Significantly below the target of {target}: {names(listed, most_named)}."]
    else:
        sentences = [f"No class is significantly below the target of {target}{' here' if by_other_tests else ''}."]
    if by_other_tests:
        sentences.append(f"Below it by another test: {names(by_other_tests, most_named)}.")
    if any(tested.status != "violated" and (tested.high or 1) < 1 - result.alpha for tested in first.classes):
        sentences.append("Unlike the intervals, the test allows for a tolerance and for the number of classes.")
    if untestable:
        sentences.append(f"{count(untestable, 'class')} could not be tested.")
    return " ".join(sentences)


def credibility_text(result: Result) -> str:
    """Return the outcome of this run's test for lower credibility."""
    if not result.change_tested:
        return "There is no baseline, so a change was not tested."
    test = result.credibility_test
    figure = f" (rank test, {words.p_equals(test.p_value)})" if test else ""
    if any(run.check == "credibility_shift" and run.outcome == "found" for run in result.checks):
        return f"It is lower than at approval{figure}."
    if test and test.p_value <= test.level:
        return f"It is lower than at approval{figure}, but too little to matter."
    if test and test.p_value < 0.05:
        return f"It may be lower than at approval{figure}, but a finding takes p < {test.level:.2g}."
    return f"No significant drop since approval{figure}."


def flag_table(result: Result) -> Table:
    """Return the counts of the flags that call for review, beside what chance would give."""
    flags = [flag for name in FLAGS_SHOWN for flag in result.flags if flag.name == name]
    largest = max(max(flag.rows, flag.expected or 0) for flag in flags)
    meanings = task_wording(result.multi_label).flag_meanings

    def row(flag: FlagCount) -> Row:
        needs_labels, labelled = flag.name == "suspect_label", result.counts.labelled
        among = f"of {labelled:,}" if needs_labels and labelled < result.rows else ""
        bars = charts.paired_bars(flag.rows, flag.expected, largest)
        return {
            "Flag": Cell(
                words.FLAG_NAMES[flag.name], chart=bars, selection=f"flag:{flag.name}", gloss=meanings[flag.name]
            ),
            "Rows": "no labels" if needs_labels and not labelled else Cell(words.number(flag.rows), among, "strong"),
            "By chance": words.number(flag.expected),
        }

    return Table(flags, row, "flag")


def ambiguous_rows(result: Result, rows: list[Evidence]) -> Table:
    """Return the rows that have a text and lie between rival classes, with those classes' p-values."""

    def cells(row: Evidence) -> Row:
        top = (f"{words.class_label(result, fit.label, 32)} ({significant(fit.p_value)})" for fit in row.p_values[:2])
        return {
            "Most ambiguous rows": Cell(words.one_line(row.text or "", 100), style="quote"),
            "Top p-values": ", ".join(top),
        }

    return Table([row for row in rows if row.text and row.text_pair is None and row.rivals], cells, "row", names=2)


def labelled_rows_by_class(result: Result) -> dict[str, int]:
    return {coverage.label: coverage.rows for coverage in result.predictors[0].classes}


def by_rising_recall(result: Result) -> list[ClassSummary]:
    """Return the classes that have labelled rows. Those with too few to say much come last."""
    rows = labelled_rows_by_class(result)
    measured = [summary for summary in result.classes if summary.recall is not None]
    return sorted(measured, key=lambda item: (rows[item.label] < FEWEST_ROWS, item.recall, -rows[item.label]))


def weakest_heading(result: Result) -> str:
    rows = labelled_rows_by_class(result).values()
    skips_small = any(0 < size < FEWEST_ROWS for size in rows) and any(size >= FEWEST_ROWS for size in rows)
    return "Classes with the lowest recall" + (f" (those under {FEWEST_ROWS} rows come last)" if skips_small else "")


def weakest_classes(result: Result, limit: int) -> Table:
    rows = labelled_rows_by_class(result)

    def row(summary: ClassSummary) -> Row:
        recall, precision = summary.estimates.get("recall"), summary.estimates.get("precision")
        return {
            "Class": Cell(words.class_label(result, summary.label, 60)),
            "Threshold": threshold_text(result, summary.label),
            "Labelled rows": words.number(rows[summary.label]),
            "Recall at approval": percent(summary.at_approval.recall if summary.at_approval else None),
            "Recall": share_cell(summary.recall, recall, "strong"),
            "Precision": share_cell(summary.precision, precision),
            "F1": percent(summary.f1),
        }

    return Table(by_rising_recall(result), row, "labelled class", limit)


def threshold_text(result: Result, label: str) -> str:
    """Return a class's threshold if there are several, which the sentence on the decision rule cannot all give."""
    return f"{result.thresholds[label]:g}" if len(set(result.thresholds.values())) > 1 else ""


def never_predicted(result: Result) -> list[str]:
    """Return the classes that no row is predicted as, those with the most labelled rows first."""
    rows = labelled_rows_by_class(result)
    never = [summary.label for summary in result.classes if summary.predicted_share == 0]
    return sorted(never, key=lambda label: -rows[label])


def never_predicted_text(result: Result, most_named: int) -> str:
    if not (never := [words.class_label(result, label) for label in never_predicted(result)]):
        return ""
    return (
        f"Never predicted in this file ({len(never):,} of {len(result.classes):,}): {class_names(never, most_named)}."
    )
