"""The sheet that `sample` writes. It shows no prediction, and its order tells nothing."""

import re
import zipfile
from datetime import datetime
from pathlib import Path

import polars as pl

from auditor.core.records.rows import NO_LABEL
from auditor.core.records.sample import COMPARISON_COLUMN, NO_CLASS_FITS
from auditor.core.store import replacing
from auditor.data.files.names import plain
from auditor.report import words
from auditor.report.sheets.safe_csv import FORMULA_START, write_csv
from auditor.report.sheets.sheet import put_text
from auditor.stats.table import as_label_text

ENDINGS = (".xlsx", ".csv", ".parquet")
WIDTHS = {"id": 16, "text": 90, "text_pair": 60, "label": 32}
HIDDEN = ("weight", "sample", COMPARISON_COLUMN)
MOST_TICKS = 60
TICK_CELL = {"align": "center", "valign": "top", "bg_color": "#FFF8E1", "border": 1, "border_color": "#D9DEE5"}
CREATED = datetime(2000, 1, 1)


def tick_columns(rows: pl.DataFrame, classes: list[str], path: Path) -> list[str]:
    """With several labels a row, each has a column to tick, unless they are many or a name could not head one."""
    heads = [plain(name) for name in (*classes, NO_LABEL, *WIDTHS, *HIDDEN)]
    unfit = any(re.search(f"{FORMULA_START}|,", name) or name != words.line(name) for name in classes)
    if rows.schema["label"] != pl.List or path.suffix.lower() == ".parquet" or len(classes) > MOST_TICKS:
        return []
    return [] if unfit or len(set(heads)) < len(heads) else [NO_LABEL, *classes]


def how_to_fill(rows: pl.DataFrame, classes: list[str], path: Path) -> str:
    if rows.schema["label"] != pl.List:
        return f'Fill in the column "label", and write "{NO_CLASS_FITS}" if no class fits.'
    if tick_columns(rows, classes, path):
        return f'Put an x under each label that applies, or under "{NO_LABEL}". Or type their names under "label".'
    return f'In the column "label", list each label that applies, or write "{NO_LABEL}".'


def write_label_sheet(rows: pl.DataFrame, classes: list[str], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    several, ticks = rows.schema["label"] == pl.List, tick_columns(rows, classes, path)
    if several and path.suffix.lower() != ".parquet":
        rows = rows.with_columns(as_label_text(pl.col("label")))
        for place, name in enumerate(ticks, rows.columns.index("label") + 1):
            rows.insert_column(place, pl.Series(name, dtype=pl.String).clear(rows.height))
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            rows.write_parquet(draft)
        elif path.suffix.lower() == ".csv":
            write_csv(rows, draft, include_bom=True, float_precision=5)  # Excel reads UTF-8 only after a BOM
        else:
            _write_workbook(rows, [*classes, NO_LABEL if several else NO_CLASS_FITS], ticks, draft, several=several)


def was_saved_again(path: Path) -> bool:
    """Whether another program has saved this workbook, which may then hold labels in its colours, notes or tabs."""
    with zipfile.ZipFile(path) as book:
        properties = book.read("docProps/core.xml") if "docProps/core.xml" in book.namelist() else b""
    return f"{CREATED.isoformat()}Z</dcterms:modified>".encode() not in properties


def _write_workbook(rows: pl.DataFrame, choices: list[str], ticks: list[str], path: Path, *, several: bool) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"in_memory": True}) as book:
        book.set_properties({"title": "Rows to label", "author": "confide-audit", "created": CREATED})
        sheet, cell = book.add_worksheet("Labels"), {"text_wrap": True, "valign": "top"}
        given = book.add_format(cell | {"quote_prefix": True})
        answer = book.add_format(
            cell | {"bg_color": "#FFF8E1", "num_format": "@", "bottom": 1, "bottom_color": "#D9DEE5"}
        )
        widths = WIDTHS | ({"id": 10, "text": 60, "text_pair": 40, "label": 16} if ticks else {})
        for x, column in enumerate(rows):
            if column.name in ticks:
                sheet.set_column(x, x, 3.3, book.add_format(TICK_CELL))
                sheet.write_string(
                    0, x, column.name, book.add_format({"bold": True, "rotation": 90, "align": "center"})
                )
                continue
            sheet.set_column(x, x, widths.get(column.name, 12), None, {"hidden": column.name in HIDDEN})
            sheet.write_string(0, x, column.name, book.add_format({"bold": True}))
            for y, value in enumerate(column, 1):
                if column.name == "weight":
                    sheet.write_number(y, x, value)
                else:
                    put_text(sheet, y, x, value, answer if column.name == "label" else given)
        sheet.freeze_panes(1, rows.columns.index("label") if ticks else 0)
        sheet.set_row(0, min(7 * max(map(len, ticks)) + 10, 200) if ticks else None)
        sheet.ignore_errors({"number_stored_as_text": "A1:Z1048576"})
        x, source = rows.columns.index("label"), f"=Classes!$A$2:$A${len(choices) + 1}"
        offer = {"validate": "list", "source": source, "error_type": "warning", "show_error": not several}
        sheet.data_validation(1, x, rows.height, x, offer)
        listed = book.add_worksheet("Classes")
        listed.set_column(0, 0, 48)
        for y, name in enumerate(["The classes", *choices]):
            put_text(listed, y, 0, words.line(name))
