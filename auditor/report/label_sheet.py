"""The sheet that `sample` writes. It shows no prediction, and its order tells nothing."""

import zipfile
from datetime import datetime
from pathlib import Path

import polars as pl

from auditor.records.sample import COMPARISON_COLUMN, NO_CLASS_FITS
from auditor.report import words
from auditor.report.sheet import put_text
from auditor.store import replacing

ENDINGS = (".xlsx", ".csv", ".parquet")
WIDTHS = {"id": 16, "text": 90, "text_pair": 60, "label": 32}
HIDDEN = ("weight", "sample", COMPARISON_COLUMN)
CREATED = datetime(2000, 1, 1)


def write_label_sheet(rows: pl.DataFrame, classes: list[str], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            rows.write_parquet(draft)
        elif path.suffix.lower() == ".csv":
            guarded = rows.with_columns(without_formulas(pl.col("^(id|text|text_pair)$")))
            guarded.write_csv(draft, include_bom=True, float_precision=5)  # Excel reads UTF-8 only after a BOM
        else:
            _write_workbook(rows, classes, draft)


def without_formulas(cells: pl.Expr) -> pl.Expr:
    """An apostrophe keeps a spreadsheet from running a cell of a CSV file as a formula."""
    return cells.str.replace(r"^([=+@\t\r-])", "'$1")


def was_saved_again(path: Path) -> bool:
    """Whether another program has saved this workbook, which may then hold labels in its colours, notes or tabs."""
    with zipfile.ZipFile(path) as book:
        properties = book.read("docProps/core.xml") if "docProps/core.xml" in book.namelist() else b""
    return f"{CREATED.isoformat()}Z</dcterms:modified>".encode() not in properties


def _write_workbook(rows: pl.DataFrame, classes: list[str], path: Path) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"in_memory": True}) as book:
        book.set_properties({"title": "Rows to label", "author": "confide-audit", "created": CREATED})
        sheet, cell = book.add_worksheet("Labels"), {"text_wrap": True, "valign": "top"}
        given = book.add_format(cell | {"quote_prefix": True})
        answer = book.add_format(
            cell | {"bg_color": "#FFF8E1", "num_format": "@", "bottom": 1, "bottom_color": "#D9DEE5"}
        )
        for x, column in enumerate(rows):
            sheet.set_column(x, x, WIDTHS.get(column.name, 12), None, {"hidden": column.name in HIDDEN})
            sheet.write_string(0, x, column.name, book.add_format({"bold": True}))
            for y, value in enumerate(column, 1):
                if column.name == "weight":
                    sheet.write_number(y, x, value)
                else:
                    put_text(sheet, y, x, value, answer if column.name == "label" else given)
        sheet.freeze_panes(1, 0)
        sheet.ignore_errors({"number_stored_as_text": "A1:Z1048576"})
        x, source = rows.columns.index("label"), f"=Classes!$A$2:$A${len(classes) + 2}"
        sheet.data_validation(1, x, rows.height, x, {"validate": "list", "source": source, "error_type": "warning"})
        listed = book.add_worksheet("Classes")
        listed.set_column(0, 0, 48)
        for y, name in enumerate(["The classes", *classes, NO_CLASS_FITS]):
            put_text(listed, y, 0, words.line(name))
