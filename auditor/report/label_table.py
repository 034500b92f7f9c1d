"""Builds the table of each label's precision, recall and F1, with which a multi-label report opens."""

from typing import NamedTuple

from auditor.core.phrases import percent
from auditor.core.records.coverage import AnswerFigures, ClassSummary
from auditor.core.records.result import Result
from auditor.report.words import SEVERITIES, shortened_name

METRIC_NAMES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
Figures = dict[str, list[str]]
"""For each metric's name, its value in this audit and then, if there is a baseline, its value at approval."""


class LabelRow(NamedTuple):
    label: str
    rows: int  # the labelled rows that have this label
    threshold: str
    figures: Figures
    severity: str | None  # of the worst finding that names the label and bears on the verdict


class LabelTable(NamedTuple):
    rows: list[LabelRow]
    total_name: str
    total: Figures

    def as_text(self, limit: int, name_length: int) -> list[list[str]]:
        """Return the cells of the header, the first `limit` rows and the total."""
        header = ["Label", "Rows", "Threshold"]
        for name, values in self.total.items():
            header += [name, "at approval"][: len(values)]
        cells = [[*header, "Finding"]]
        for row in self.rows[:limit]:
            name = shortened_name(row.label, (other.label for other in self.rows), name_length)
            finding = SEVERITIES[row.severity] if row.severity else ""
            cells.append([name, f"{row.rows:,}", row.threshold, *_flat(row.figures), finding])
        return [*cells, [self.total_name, "", "", *_flat(self.total), ""]]


def label_table(result: Result) -> LabelTable:
    """Return the table. Labels that a finding names come first, and then those with the lowest F1."""
    counted = [finding for finding in result.findings if finding.counts]
    severities = {label: finding.severity for finding in reversed(counted) for label in finding.classes}
    support = {coverage.label: coverage.rows for coverage in result.predictors[0].classes}

    def rank(summary: ClassSummary) -> tuple[int, bool, float | None, int]:
        severity = ["fail", "warn", None].index(severities.get(summary.label))
        return severity, summary.f1 is None, summary.f1, -support[summary.label]

    rows = []
    for summary in sorted(result.classes, key=rank):
        label, figures = summary.label, _figures(summary, summary.at_approval)
        rows.append(LabelRow(label, support[label], f"{result.thresholds[label]:g}", figures, severities.get(label)))
    return LabelTable(rows, f"All {len(rows):,} labels together", _figures(result.micro, result.baseline_micro))


def _figures(*sources: AnswerFigures | ClassSummary | None) -> Figures:
    known = [source for source in sources if source]
    return {name: [percent(getattr(source, field)) for source in known] for field, name in METRIC_NAMES.items()}


def _flat(figures: Figures) -> list[str]:
    return [value for values in figures.values() for value in values]
