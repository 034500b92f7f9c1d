"""`review`: a filled review sheet becomes a copy of the data with corrected labels."""

from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.auditing.opening import reading_again
from auditor.auditing.reopen import load_result, reopen_data
from auditor.data.labels.amendments import statement
from auditor.errors import InputError
from auditor.records.result import Result
from auditor.records.rows import OPEN_LABELS
from auditor.report import terminal
from auditor.report.sheets import sheet as form
from auditor.report.sheets.decisions import read_decisions
from auditor.review.corrections import check_target, corrected, corrected_lists, write_tables
from auditor.review.label_reasons import with_label_texts
from auditor.review.outcome import ReviewedRow, amendment_of, conclusion


def review(folder: Path, sheet: Path, out: Path | None, moved: str | None = None) -> str:
    """Write the corrected labels to `out`, and say how many flags were confirmed. `moved` is the data's new path."""
    result = load_result(folder)
    with reading_again(result):
        return _review(result, folder, sheet, out, moved)


def _review(result: Result, folder: Path, sheet: Path, out: Path | None, moved: str | None) -> str:
    decisions = read_decisions(sheet, result)
    if not decisions:
        raise InputError(f'{sheet} has no decisions. Fill in the column "{form.DECISION}", and save the file.')
    rows = _audited_rows(folder, result)
    reviewed = []
    decided = pl.DataFrame(rows.take([each.row for each in decisions]))
    for decision, row in zip(
        decisions, (with_label_texts(decided) if result.multi_label else decided).to_dicts(), strict=True
    ):
        decision.check(row["id"], row["label"])
        reviewed.append(
            ReviewedRow(decision.row, row["flags"], row["label"], row["predicted"], row["suggested_label"], decision)
        )
    changes = {row.number: row.label for row in reviewed if row.changed}
    amendment, data = amendment_of(reviewed, result), reopen_data(result, moved)
    out = out or Path(f"{data.stem}-corrected.parquet")
    check_target(out, folder, result, data)
    marks = statement(amendment, result.amendment, str(amendment.audit))
    write_tables(out, (corrected_lists if result.multi_label else corrected)(data, result, rows, changes, marks))
    outcomes = [(row.flags, row.confirms_flag) for row in reviewed]
    return terminal.reviewed(outcomes, list(changes.values()), conclusion(amendment, result), str(out), result)


def _audited_rows(folder: Path, result: Result) -> pa.Table:
    path = folder / "rows.parquet"
    with suppress(OSError, pa.ArrowException):
        optional = [name for name in ("weight", OPEN_LABELS) if name in pq.read_schema(path).names]
        rows = pq.read_table(path, columns=["id", "label", "predicted", "suggested_label", "flags", *optional])
        if rows.num_rows == result.rows:
            return rows
    raise InputError(f"{path} is missing or damaged. Run the audit again; the filled sheet will still fit it.")
