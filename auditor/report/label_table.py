"""With several labels a row, a report leads with each label's figures, worst first."""

from typing import NamedTuple

from auditor.core.phrases import percent
from auditor.core.records.coverage import AnswerFigures, ClassSummary
from auditor.core.records.result import Result
from auditor.report import words

FIGURES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
TERMINAL_LINES = 10


class LabelLine(NamedTuple):
    summary: ClassSummary
    rows: int  # labelled rows that have the label
    threshold: float
    severity: str | None  # of the worst finding that names it and counts


def label_lines_of(result: Result) -> list[LabelLine]:
    """Labels that a finding names come first, and then those with the lowest F1."""
    named = {name: each.severity for each in reversed(result.findings) if each.counts for name in each.classes}
    lines = [
        LabelLine(each, measured.rows, result.thresholds[each.label], named.get(each.label))
        for each, measured in zip(result.classes, result.predictors[0].classes, strict=True)
    ]
    order = {"fail": 0, "warn": 1, None: 2}
    return sorted(lines, key=lambda each: (order[each.severity], each.summary.f1 is None, each.summary.f1, -each.rows))


def as_cells(result: Result, most: int) -> list[list[str]]:
    """Returns the table's heads, its first lines and the line of all labels, for the terminal and summary.md."""

    def figures(now: AnswerFigures | ClassSummary | None, before: AnswerFigures | None) -> list[str]:
        return [
            percent(getattr(now, name)) + (f" (was {percent(getattr(before, name))})" if before else "")
            for name in FIGURES
        ]

    lines = label_lines_of(result)
    table = [["Label", "Rows", "From", *FIGURES.values(), "Finding"]]
    for each in lines[:most]:
        name = words.shortened_name(each.summary.label, result.thresholds, 20)
        measured = figures(each.summary, each.summary.at_approval)
        table.append(
            [name, f"{each.rows:,}", f"{each.threshold:g}", *measured, words.SEVERITIES.get(each.severity or "", "")]
        )
    return [*table, [f"All {len(lines):,} labels", "", "", *figures(result.micro, result.baseline_micro), ""]]
