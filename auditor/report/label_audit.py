"""The tables and sentences of a label audit's first page."""

from collections import Counter

from auditor.core.phrases import percent
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import Result
from auditor.report import charts, words
from auditor.report.key_figures import labelled_rows_by_class
from auditor.report.tables import Cell, Row, Table

FLOOR = (
    "This count is not an estimate of the label noise. Where the classes are distinct it is a floor, since wrong "
    "labels that follow a pattern look right. Where they overlap, right labels can be suspect too."
)
TEXT_LENGTH = 150


def caveat(result: Result) -> str:
    """Return what the verdict's count of suspect labels does not say. After a recheck the verdict has the rate."""
    return FLOOR if result.label_quality.error_rate is None else ""


def true_rate_advice(result: Result) -> str:
    """Return how to measure the share of wrong labels, unless a recheck has done that."""
    if result.label_quality.rechecked:
        return ""
    command = result.label_quality.recheck_command or "confide-audit sample AUDIT"  # older results have none
    return (
        f"Before you correct any label, run `{command}`. Have your most reliable judge label that sheet, and audit "
        "again with it under --labels. The report then gives the error rate with its interval. The review sheet cannot "
        "do that, since it holds only the worst rows."
    )


def suspects_by_class(result: Result, limit: int) -> Table:
    """Return the share of each given label that is suspect, highest first."""
    first_labels = {item.label: item.first_labels for item in result.classes if item.first_labels is not None}
    rows, suspect, missing = (
        first_labels or labelled_rows_by_class(result),
        Counter[str | None](),
        Counter[str | None](),
    )
    for cell in result.suspects:
        suspect[cell.label] += cell.rows
        missing[cell.suggested] += cell.rows if cell.label is None else 0
    rates = {label: suspect[label] / size for label, size in rows.items() if size and result.suspects}
    highest, indices = max(rates.values(), default=0), {label: index for index, label in enumerate(rows)}

    def row(label: str) -> Row:
        bar = charts.paired_bars(rates[label], None, highest)
        return {
            "Given label": Cell(words.class_label(result, label), chart=bar, selection=f"label={indices[label]}"),
            "Rows": words.number(rows[label]),
            "Suspect": words.number(suspect[label]),
            "Share": Cell(percent(rates[label]), style="strong"),
            "Looks missing": words.number(missing[label] or None),
        }

    return Table(sorted(rates, key=lambda label: -rates[label]), row, "class", limit)


def suspect_rows(result: Result, rows: list[Evidence]) -> Table:
    def cells(row: Evidence) -> Row:
        text = "(text withheld)" if row.text is None else words.one_line(row.text, TEXT_LENGTH)
        suggestion = row.suggested_label or row.predicted
        return {
            "Text": Cell(text, f"ID\u00a0{words.one_line(row.id, 30)}", "quote"),
            "Given label": words.class_label(result, row.label or "", 22),
            "Trusted label": words.class_label(result, row.trusted_label, 22) if row.trusted_label else "",
            "Suggested label": Cell(words.class_label(result, suggestion, 22), style="strong"),
        }

    return Table(rows, cells, "row")
