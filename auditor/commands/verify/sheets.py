"""The sheets that a folder hands out. People fill them in where they lie, and no figure of the folder rests on them."""

from pathlib import Path

import polars as pl

from auditor.report import words
from auditor.report.comparison import TO_LABEL_FILE

SHEET_FILE = "review.xlsx"
HANDED_OUT = {SHEET_FILE: "evidence.parquet", TO_LABEL_FILE: "flipped.parquet"}
"""Each sheet, and the table that its rows were taken from."""
ZIP_END, ZIP_END_BYTES = b"PK\x05\x06", 22


def is_own_sheet(folder: Path, name: str) -> bool:
    """Whether this file is still a whole workbook of the folder's own rows, whatever was filled in, sorted or added."""
    import fastexcel

    if name not in HANDED_OUT:
        return False
    try:
        content = (folder / name).read_bytes()
        own = {words.line(each) for each in pl.read_parquet(folder / HANDED_OUT[name], glob=False)["id"]}
        book = fastexcel.read_excel(content)
        tabs = [book.load_sheet(tab, header_row=None, dtypes="string").to_polars() for tab in book.sheet_names]
    except (OSError, fastexcel.FastExcelError, pl.exceptions.PolarsError):
        return False
    id_columns = [ids for tab in tabs for column in tab if (ids := _under_id_head(column)) is not None]
    return content[-ZIP_END_BYTES:].startswith(ZIP_END) and any(ids <= own for ids in id_columns)


def _under_id_head(column: pl.Series) -> set[str] | None:
    cells = [words.line(cell) for cell in column.drop_nulls()]
    head = next((place for place, cell in enumerate(cells) if cell.casefold() == "id"), None)
    return None if head is None else set(cells[head + 1 :]) - {""}
