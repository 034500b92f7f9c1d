"""Groups the classes by their coverage for the appendix, and selects those that fit."""

from itertools import groupby
from typing import NamedTuple

from auditor.core.phrases import count
from auditor.core.records.coverage import ClassCoverage, ClassSummary, Coverage
from auditor.core.records.result import Result
from auditor.report.words import predictor_name

GROUP_HEADINGS = {
    "newly_below": ("Newly below target", "Worse than at approval."),
    "below": ("Below target", ""),
    "below_since_baseline": (
        "Below target, and low at approval too",
        "No significant further drop, though one is possible.",
    ),
    "no_shortfall": ("No significant shortfall", "Chance could explain any gap; a small one may still be real."),
    "untestable": ("Could not be tested", "Too few rows."),
}


class ClassRow(NamedTuple):
    summary: ClassSummary
    selection: str  # the key of its rows in the result's `row_counts`
    measured: ClassCoverage  # by the first predictor, as on page 1
    decided: ClassCoverage  # by the predictor whose test decided the group
    deciding_predictor: str

    @property
    def decided_by_other_sets(self) -> bool:
        return self.decided.status == "violated" and self.decided.covered != self.measured.covered

    @property
    def rows_needed(self) -> list[str]:
        """Return what an untestable class needs before it can be tested."""
        needs = []
        if self.decided.calibration_rows_needed:
            needs.append(count(self.decided.calibration_rows_needed, "more calibration row"))
        if self.decided.audited_rows_needed:
            needs.append(f"{count(self.decided.audited_rows_needed, 'more labelled row')} of this period")
        return needs if self.summary.group == "untestable" else []


class ClassGroup(NamedTuple):
    key: str
    title: str
    remark: str
    total: int
    shown: list[ClassRow]


def class_rows(result: Result) -> list[ClassRow]:
    """Return the classes by group, and within a group the least covered first."""
    rows, order = [], list(GROUP_HEADINGS)
    for index, summary in enumerate(result.classes):
        measured, deciding = result.predictors[0].classes[index], result.predictors[summary.predictor]
        rows.append(ClassRow(summary, f"label={index}", measured, deciding.classes[index], predictor_name(deciding)))
    return sorted(rows, key=lambda row: (order.index(row.summary.group), coverage_rank(row.measured)))


def class_groups(result: Result, rows: list[ClassRow], limit: int) -> list[ClassGroup]:
    """Return the groups. Each shows its first class. Critical classes and those in a finding come next."""
    groups = {key: list(members) for key, members in groupby(rows, lambda row: row.summary.group)}
    named = {label for story in result.stories if story.severity != "info" for label in story.classes}

    def rank(row: ClassRow) -> tuple[bool, bool]:
        is_important = row.summary.critical or row.summary.label in named
        return row is not groups[row.summary.group][0], not is_important

    n_below = sum(row.summary.group not in ("no_shortfall", "untestable") for row in rows)
    kept = {row.selection for row in sorted(rows, key=rank)[: min(max(n_below + 2, limit), 2 * limit)]}
    return [
        ClassGroup(key, *GROUP_HEADINGS[key], len(members), [row for row in members if row.selection in kept])
        for key, members in groups.items()
    ]


def coverage_rank(measured: Coverage) -> float:
    """Return a sort key that puts the lowest coverage first, and an unmeasured one last."""
    return 2 if measured.coverage is None else measured.coverage
