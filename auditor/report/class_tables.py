"""The appendix's tables of classes: their figures, the tests of their coverage, and their share of the predictions."""

from itertools import groupby
from typing import NamedTuple

from auditor.core.phrases import count, percent
from auditor.core.records.figures import ClassSummary, Coverage
from auditor.core.records.result import Result
from auditor.report import words
from auditor.report.key_figures import threshold_text
from auditor.report.tables import Cell, Row, Table, share_cell

GROUP_HEADINGS = {
    "newly_below": ("Newly below target", "Worse than at approval."),
    "below": ("Below target", ""),
    "below_since_baseline": (
        "Below target, and low at approval too",
        "No significant further drop, though one is possible.",
    ),
    "no_shortfall": ("No significant shortfall in coverage", "A small shortfall may still be real."),
    "untestable": ("Could not be tested", "Too few labelled or calibration rows."),
}


class ClassRow:
    """One class, with its coverage under the first predictor and under the one that tested it."""

    def __init__(self, result: Result, index: int) -> None:
        self.summary = summary = result.classes[index]
        self.selection = f"label={index}"  # the key of its rows in the result's `row_counts`
        self.threshold = threshold_text(result, summary.label)
        self.measured = result.predictors[0].classes[index]
        self.predictor = result.predictors[summary.predictor]  # whose test decided the class's group
        if summary.group == "no_shortfall" and summary.unnoticed_coverage:  # none objects, so show the keenest test
            detectable = [predictor.classes[index].detectable_coverage for predictor in result.predictors]
            self.predictor = result.predictors[detectable.index(summary.unnoticed_coverage)]
        self.tested = self.predictor.classes[index]

    @property
    def is_below(self) -> bool:
        return self.summary.group not in ("no_shortfall", "untestable")

    @property
    def mark(self) -> str:
        """Return how to mark the first predictor's coverage. Another predictor's test says nothing of it."""
        return self.summary.group if self.measured.status == "violated" or not self.is_below else "no_shortfall"

    @property
    def rows_needed(self) -> str:
        """Return what an untestable class needs before it can be tested."""
        needs = []
        if self.tested.calibration_rows_needed:
            needs.append(count(self.tested.calibration_rows_needed, "more calibration row"))
        if self.tested.audited_rows_needed:
            needs.append(count(self.tested.audited_rows_needed, "more labelled row"))
        return f"needs {' and '.join(needs)}" if needs and self.summary.group == "untestable" else ""


class ClassGroup(NamedTuple):
    key: str
    title: str
    remark: str
    total: int
    shown: list[ClassRow]


def class_rows(result: Result) -> list[ClassRow]:
    """Return the classes by group, and within it by rising coverage."""
    rows = [ClassRow(result, index) for index in range(len(result.classes))]
    return sorted(rows, key=lambda row: (list(GROUP_HEADINGS).index(row.summary.group), coverage_rank(row.measured)))


def class_groups(result: Result, rows: list[ClassRow], limit: int) -> list[ClassGroup]:
    """Return the groups. Each shows its first two classes. Critical classes and those in a finding come next."""
    groups = {key: list(members) for key, members in groupby(rows, lambda row: row.summary.group)}
    named = {label for story in result.stories if story.severity != "info" for label in story.classes}

    def priority(row: ClassRow) -> tuple[bool, bool]:
        is_important = row.summary.critical or row.summary.label in named
        return row not in groups[row.summary.group][:2], not is_important

    n_shown = min(max(sum(row.is_below for row in rows) + 4, limit), 2 * limit)
    kept = set(sorted(rows, key=priority)[:n_shown])
    return [
        ClassGroup(key, *GROUP_HEADINGS[key], len(members), [row for row in members if row in kept])
        for key, members in groups.items()
    ]


def coverage_tests(result: Result, rows: list[ClassRow], limit: int) -> Table:
    """Return each class's deciding test. All figures in one row belong to the predictor that it names.

    After a recheck the coverage is that of the trusted labels, which the test did not read, so it is left out.
    """

    def cells(row: ClassRow) -> Row:
        tested, is_violated = row.tested, row.tested.status == "violated"
        coverage: Row = {
            "Coverage": share_cell(tested.coverage, tested, "strong" if is_violated else ""),
            "n": words.number(tested.rows),
        }
        return {
            "Class": Cell(words.class_label(result, tested.label, 60), row.rows_needed),
            "Predictor": words.predictor_name(row.predictor),
            **({} if result.trusted_counts else coverage),
            "Calibration rows": words.number(tested.calibration_rows) if result.change_tested else None,
            "p-value": words.p_value(tested.p_adjusted),
            "Smallest detectable coverage": percent(None if is_violated else tested.detectable_coverage, 0),
        }

    ranked = sorted(rows, key=lambda row: (not row.is_below, row.summary.unnoticed_coverage or 0))
    return Table(ranked, cells, "class", limit)


def predicted_shares(result: Result, limit: int) -> Table:
    """Return each class's share of the rows as predicted, by how far it moved or, without a baseline, by its size."""
    indices = {summary.label: index for index, summary in enumerate(result.classes)}

    def cells(summary: ClassSummary) -> Row:
        return {
            "Class": Cell(
                words.class_label(result, summary.label, 70), selection=f"predicted={indices[summary.label]}"
            ),
            "At approval": percent(summary.baseline_predicted_share),
            "Now": Cell(percent(summary.predicted_share), style="strong"),
        }

    known = [summary for summary in result.classes if summary.predicted_share is not None]
    known.sort(key=lambda summary: -abs((summary.predicted_share or 0) - (summary.baseline_predicted_share or 0)))
    return Table(known, cells, "class", limit)


def coverage_rank(measured: Coverage) -> float:
    """Return a sort key that puts the lowest coverage first, and an unmeasured one last."""
    return 2 if measured.coverage is None else measured.coverage
