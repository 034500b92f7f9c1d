"""Writes review.xlsx: the queue of rows for a person to decide on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from auditor.core.records.evidence import Evidence, Neighbour, Twin, significant
from auditor.core.records.result import Result
from auditor.report import words
from auditor.report.sheets.safe_cells import write_text
from auditor.report.tasks import task_wording

SHEET_FORMAT = 2
KEEP, SUGGESTED, OTHER = "keep label", "use suggested label", "use other label"
OUT_OF_SCOPE, AMBIGUOUS, NEW_CLASS = "out of scope", "ambiguous", "new class"
DECISIONS = {
    KEEP: "The given label is right.",
    SUGGESTED: "The suggested label is right, and replaces the given one.",
    OTHER: 'Neither is right. Pick the right one under "Other label".',
    OUT_OF_SCOPE: "No class fits the text. The row stays, without a label.",
    AMBIGUOUS: "More than one class fits the text. The label stays.",
    NEW_CLASS: "The right class is not on the list. Type its name where you would pick a label.",
}
ID, GIVEN, SUGGESTION = "ID", "Given label", "Suggested label"
DECISION, CORRECTION, KEY = "Decision", "Other label", "Key"
_MAX_ROW_HEIGHT = 409  # points, in Excel
_TO_FILL_IN = (DECISION, CORRECTION, "Comment")


class _Column(NamedTuple):
    header: str
    width: int
    value: Callable[[Evidence], str | int | None]


def write_sheet(result: Result, evidence: list[Evidence], path: Path) -> None:
    """Write the sheet. Each row's key names the format, the audit and the row, so rows can be sorted and pasted."""
    import xlsxwriter

    queue = sorted((row for row in evidence if row.queue is not None), key=lambda row: row.queue or 0)
    with xlsxwriter.Workbook(path, {"in_memory": True}) as book:
        created = result.record.created.replace(tzinfo=None)
        book.set_properties({"title": "Review sheet", "author": "confide-audit", "created": created})
        _write_queue(book, result, queue)
        _write_guide(book, result)
        classes = book.add_worksheet("Classes")
        classes.set_column(0, 0, 48)
        for index, summary in enumerate(result.classes):
            write_text(classes, index, 0, words.one_line(summary.label))


def _queue_columns(result: Result, queue: list[Evidence]) -> list[_Column]:
    prefix = f"v{SHEET_FORMAT}-{words.audit_id(result)}"
    number = _Column("No.", 7, lambda row: row.queue)
    row_id = _Column(ID, 16, lambda row: words.one_line(row.id))
    key = _Column(KEY, 28, lambda row: f"{prefix}-{row.row}")
    texts = [_Column("Text", 52, lambda row: row.text), _Column("Second text", 40, lambda row: row.text_pair)]
    texts = [column for column in texts if any(map(column.value, queue))]
    twins = _Column("Near duplicate", 48, lambda row: _twins_text(row.twins))
    return [
        number,
        _Column("Finding", 24, lambda row: words.in_order(row.group)),
        row_id,
        *texts,
        _Column(GIVEN, 24, lambda row: row.label and words.one_line(row.label)),
        _Column(SUGGESTION, 24, lambda row: row.suggested_label and words.one_line(row.suggested_label)),
        *(_Column(header, 21, lambda row: None) for header in (DECISION, CORRECTION, "Comment")),
        _Column("Reason", 52, lambda row: words.in_order(row.reason)),
        _Column("Nearest neighbour for", 48, lambda row: _neighbours_text(row.neighbours_for[:1])),
        _Column("Nearest neighbour against", 48, lambda row: _neighbours_text(row.nearest_against(1))),
        *([twins] if any(map(twins.value, queue)) else []),
        key,
    ]


def _write_queue(book: Any, result: Result, queue: list[Evidence]) -> None:
    sheet, columns = book.add_worksheet("Review"), _queue_columns(result, queue)
    cell = {"text_wrap": True, "valign": "top", "align": "left", "bottom": 1, "bottom_color": "#D9DEE5"}
    header = book.add_format(cell | {"bold": True, "font_color": "white", "bg_color": "#1F3A5F", "valign": "vcenter"})
    # A quote prefix keeps =1+1 text after someone edits the cell; the format "@" keeps a typed 007 or 1-2 as typed.
    given = book.add_format(cell | {"quote_prefix": True})
    to_fill_in = book.add_format(cell | {"bg_color": "#FFF8E1", "num_format": "@"})
    plain = book.add_format(cell)
    for x, column in enumerate(columns):
        sheet.set_column(x, x, column.width)
        sheet.write_string(0, x, column.header, header)
        for y, value in enumerate(map(column.value, queue), 1):
            if isinstance(value, int):
                sheet.write_number(y, x, value, plain)
            else:
                write_text(sheet, y, x, value, to_fill_in if column.header in _TO_FILL_IN else given)
    sheet.set_row(0, 24)
    for y, row in enumerate(queue, 1):  # not every spreadsheet program fits a row to its wrapped text
        lines = max(_wrapped_line_count(str(column.value(row) or ""), column.width) for column in columns)
        sheet.set_row(y, min(15 * lines + 4, _MAX_ROW_HEIGHT))
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(queue), len(columns) - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:Z1048576"})
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(0)
    classes: dict[str, Any] = {"source": f"=Classes!$A$1:$A${len(result.classes)}"}
    warns = task_wording(result.multi_label).sheet_warns_of_typed_label
    classes |= {"error_type": "warning", "show_error": warns}  # only a warning, since a new class may be typed
    choices = {DECISION: {"source": list(DECISIONS)}, CORRECTION: classes}
    for x, column in enumerate(columns):
        if column.header in choices and queue:
            sheet.data_validation(1, x, len(queue), x, {"validate": "list", **choices[column.header]})


def _write_guide(book: Any, result: Result) -> None:
    sheet = book.add_worksheet("How to review")
    name = book.add_format({"bold": True, "valign": "top"})
    text = book.add_format({"text_wrap": True, "valign": "top", "quote_prefix": True})
    rows = [
        ("First", "Save a copy outside the audit folder and work in that, so that the audit stays as it was written."),
        ("Then", "Read each row and pick a decision. Rows left blank stay as they are. Sort and filter as you like."),
        *task_wording(result.multi_label).sheet_instructions,
        ("Last", "Run: confide-audit review AUDIT_FOLDER THIS_FILE. It writes the corrected labels to a new file."),
        ("", ""),
        *DECISIONS.items(),
        ("", ""),
        ("Data", result.record.data.name),
        ("Audit", words.audit_id(result)),
        ("Sheet format", str(SHEET_FORMAT)),
    ]
    sheet.hide_gridlines(2)
    sheet.set_column(0, 0, 22)
    sheet.set_column(1, 1, 110)
    for y, (left, right) in enumerate(rows):
        write_text(sheet, y, 0, left, name)
        write_text(sheet, y, 1, right, text)


def _wrapped_line_count(text: str, width: int) -> int:
    return sum(1 + len(part) * 11 // (10 * width) for part in text.split("\n"))


def _neighbours_text(neighbours: list[Neighbour]) -> str | None:
    lines = []
    for neighbour in neighbours:
        facts = ", ".join([neighbour.label, f"distance {significant(neighbour.distance)}", *neighbour.remarks])
        lines += [words.one_line(neighbour.text or neighbour.id, 200), f"({facts})"]
    return "\n".join(lines) or None


def _twins_text(twins: list[Twin]) -> str | None:
    lines = []
    for twin in twins:
        facts = filter(None, [twin.label, "a training row" if twin.in_reference else f"ID {twin.id}"])
        lines += [words.one_line(twin.text or twin.id, 200), f"({words.one_line(', '.join(facts))})"]
    return "\n".join(lines) or None
