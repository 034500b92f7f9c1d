"""Writes a sheet of rows to label. It shows no prediction, and its order reveals nothing."""

import re
import zipfile
from datetime import datetime
from pathlib import Path

import polars as pl

from auditor.core.files import atomic_write
from auditor.core.records.rows import NO_LABEL
from auditor.core.records.sample import COMPARISON_COLUMN, NO_CLASS_FITS
from auditor.data.files.names import column_key
from auditor.report import words
from auditor.report.sheets.safe_cells import FORMULA_START, write_csv, write_text
from auditor.stats.table import as_label_text

ENDINGS = (".xlsx", ".csv", ".parquet")
WIDTHS = {"id": 16, "text": 90, "text_pair": 60, "label": 32}
HIDDEN = ("weight", "sample", COMPARISON_COLUMN)
MAX_TICK_COLUMNS = 60
TICK_CELL = {"align": "center", "valign": "top", "bg_color": "#FFF8E1", "border": 1, "border_color": "#D9DEE5"}
LABEL_CELL = {"bg_color": "#FFF8E1", "num_format": "@", "bottom": 1, "bottom_color": "#D9DEE5"}
CREATED = datetime(2000, 1, 1)


class _LabelForm:
    """The rows as a spreadsheet shows them, and the ways to enter a label."""

    def __init__(self, rows: pl.DataFrame, classes: list[str], path: Path) -> None:
        self.rows, self.tick_columns = rows, list[str]()
        if rows.schema["label"] != pl.List:
            self.instruction = f'Fill in the column "label", and write "{NO_CLASS_FITS}" if no class fits.'
            self.choices, self.warns_of_typed_label = [*classes, NO_CLASS_FITS], True
            return
        self.instruction = f'In the column "label", list each label that applies, or write "{NO_LABEL}".'
        self.choices, self.warns_of_typed_label = [*classes, NO_LABEL], False
        self.rows = rows.with_columns(as_label_text(pl.col("label")))
        if path.suffix.lower() != ".parquet" and _can_head_columns(classes):
            self.instruction = (
                f'Put an x under each label that applies, or under "{NO_LABEL}". Or type their names under "label".'
            )
            self.tick_columns = [NO_LABEL, *classes]
            for index, name in enumerate(self.tick_columns, rows.columns.index("label") + 1):
                self.rows.insert_column(index, pl.Series(name, dtype=pl.String).clear(rows.height))


def _can_head_columns(classes: list[str]) -> bool:
    """Return whether the labels are few enough, and their names plain and distinct enough, for a column each."""
    headers = [column_key(name) for name in (*classes, NO_LABEL, *WIDTHS, *HIDDEN)]
    has_unfit_name = any(re.search(f"{FORMULA_START}|,", name) or name != words.one_line(name) for name in classes)
    return len(classes) <= MAX_TICK_COLUMNS and len(set(headers)) == len(headers) and not has_unfit_name


def fill_instruction(rows: pl.DataFrame, classes: list[str], path: Path) -> str:
    """Return the instructions for filling in the sheet."""
    return _LabelForm(rows.clear(), classes, path).instruction


def write_label_sheet(rows: pl.DataFrame, classes: list[str], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft:
        if path.suffix.lower() == ".parquet":
            rows.write_parquet(draft)
        elif path.suffix.lower() == ".csv":  # Excel reads UTF-8 only after a BOM
            write_csv(_LabelForm(rows, classes, path).rows, draft, include_bom=True, float_precision=5)
        else:
            _write_workbook(_LabelForm(rows, classes, path), draft)


def was_saved_again(path: Path) -> bool:
    """Return whether another program saved this workbook, which may then hold labels in its colours, notes or tabs."""
    with zipfile.ZipFile(path) as book:
        properties = book.read("docProps/core.xml") if "docProps/core.xml" in book.namelist() else b""
    return f"{CREATED.isoformat()}Z</dcterms:modified>".encode() not in properties


def _write_workbook(form: _LabelForm, path: Path) -> None:
    import xlsxwriter

    rows, ticks = form.rows, form.tick_columns
    with xlsxwriter.Workbook(path, {"in_memory": True}) as book:
        book.set_properties({"title": "Rows to label", "author": "confide-audit", "created": CREATED})
        sheet, cell = book.add_worksheet("Labels"), {"text_wrap": True, "valign": "top"}
        given = book.add_format(cell | {"quote_prefix": True})
        to_fill_in = book.add_format(cell | LABEL_CELL)
        widths = WIDTHS | ({"id": 10, "text": 60, "text_pair": 40, "label": 16} if ticks else {})
        for x, column in enumerate(rows):
            if column.name in ticks:
                sheet.set_column(x, x, 3.3, book.add_format(TICK_CELL))
                upright = book.add_format({"bold": True, "rotation": 90, "align": "center"})
                sheet.write_string(0, x, column.name, upright)
                continue
            sheet.set_column(x, x, widths.get(column.name, 12), None, {"hidden": column.name in HIDDEN})
            sheet.write_string(0, x, column.name, book.add_format({"bold": True}))
            for y, value in enumerate(column, 1):
                if column.name == "weight":
                    sheet.write_number(y, x, value)
                else:
                    write_text(sheet, y, x, value, to_fill_in if column.name == "label" else given)
        sheet.freeze_panes(1, rows.columns.index("label") if ticks else 0)
        sheet.set_row(0, min(7 * max(map(len, ticks)) + 10, 200) if ticks else None)
        sheet.ignore_errors({"number_stored_as_text": "A1:Z1048576"})
        x, source = rows.columns.index("label"), f"=Classes!$A$2:$A${len(form.choices) + 1}"
        offer = {"validate": "list", "source": source, "error_type": "warning", "show_error": form.warns_of_typed_label}
        sheet.data_validation(1, x, rows.height, x, offer)
        listed = book.add_worksheet("Classes")
        listed.set_column(0, 0, 48)
        for y, name in enumerate(["The classes", *form.choices]):
            write_text(listed, y, 0, words.one_line(name))
