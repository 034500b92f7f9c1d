"""Writes users' text to CSV files and workbooks so that no spreadsheet runs it as a formula or reads it as markup."""

from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from auditor.report.words import visible

FORMULA_START = r"""(^|[;\t\r\n])([ "']*[=+@-])"""
"""Where a cell may begin. A spreadsheet that splits at semicolons or tabs ignores the quotes of a comma-separated file,
so it also starts a cell at each of those, and at each line break, inside a text."""


def without_formulas(cells: pl.Expr) -> pl.Expr:
    """Return the texts with an apostrophe wherever a formula could begin.

    >>> pl.select(without_formulas(pl.lit("=A1;+2; -3;x-4"))).item()
    "'=A1;'+2;' -3;x-4"
    """
    return cells.str.replace_all(FORMULA_START, "${1}'${2}")


def write_csv(table: pl.DataFrame, file: Path | BinaryIO, **options: Any) -> None:
    """Write the table with every text and column name quoted and kept from being a formula.

    The `options` are those of `polars.DataFrame.write_csv`.
    """
    names = pl.DataFrame({"name": table.columns}).select(without_formulas(pl.col("name"))).to_series()
    safe = table.with_columns(without_formulas(pl.col(pl.String))).rename(dict(zip(table.columns, names, strict=True)))
    safe.write_csv(file, quote_style="non_numeric", **options)


def write_text(sheet: Any, row: int, column: int, text: str | None, style: Any = None) -> None:
    """Write a text, or a blank, to one cell of an XlsxWriter worksheet."""
    if not text:
        sheet.write_blank(row, column, None, style)
        return
    text = visible(text)
    # XlsxWriter copies a string of the form <r>...</r> into the file as raw XML.
    sheet.write_string(row, column, text + " " if text.endswith("</r>") else text, style)
