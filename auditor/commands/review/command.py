"""`review`: a filled review sheet becomes a copy of the data with corrected labels."""

from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.auditing.audit_files import require_intact
from auditor.auditing.evidence.label_reasons import with_label_texts
from auditor.auditing.opening import reading_again
from auditor.auditing.reopen import load_result, reopen_data
from auditor.commands.review.corrections import check_target, corrected, corrected_lists, write_tables
from auditor.commands.review.merging import as_metadata, earlier_decisions, merged, revised_rows
from auditor.commands.review.outcome import ReviewedRow, amendment_of, conclusion
from auditor.core.errors import InputError
from auditor.core.phrases import count
from auditor.core.progress import say
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.rows import OPEN_LABELS
from auditor.core.store import file_sha256
from auditor.data.labels.amendments import statement
from auditor.report import terminal, words
from auditor.report.sheets import sheet as form
from auditor.report.sheets.decisions import Decision, read_decisions
from auditor.stats.table import ROWS_FILE


def review(folder: Path, sheet: Path, out: Path | None, moved: object = None) -> str:
    """Add the sheet's corrections to `out`, and say how many flags were confirmed. `moved` is the data, if given."""
    result = load_result(folder)
    require_intact(folder, [RESULT_FILE, ROWS_FILE])
    audited = _audited_rows(folder)
    with reading_again(result):
        decisions = read_decisions(sheet, result)
        if not decisions:
            raise InputError(f'{sheet} has no decisions. Fill in the column "{form.DECISION}", and save the file.')
        new, data = _reviewed_rows(decisions, audited, result), reopen_data(result, moved)
        out = out or Path(f"{data.stem}-corrected.parquet")
        check_target(out, folder, result, data)
    earlier = _reviewed_rows(earlier_decisions(out, words.audit_id(result)), audited, result)
    revised = revised_rows(earlier, new, out)
    kept = out.with_name(f"{out.name}.{file_sha256(out)[:8]}.kept") if revised else None
    reviewed = merged(earlier, new)
    changes = {row.number: row.label for row in reviewed if row.changed}
    amendment = amendment_of(reviewed, result)
    marks = statement(amendment, result.amendment, str(amendment.audit)) | as_metadata(reviewed)
    with reading_again(result):
        tables = (corrected_lists if result.multi_label else corrected)(data, result, audited, changes, marks)
        write_tables(out, tables, kept)
    if carried := len(reviewed) - len(new):
        say(f"{out} already held decisions on {count(carried, 'other row')}. They stay, and are counted below.")
    if kept:
        say(f"This sheet now decides {count(len(revised), 'row')} differently. The earlier file is kept as {kept}")
    outcomes = [(row.flags, row.confirms_flag) for row in reviewed]
    return terminal.reviewed(outcomes, list(changes.values()), conclusion(amendment, result), str(out), result)


def _reviewed_rows(decisions: list[Decision], audited: pa.Table, result: Result) -> list[ReviewedRow]:
    """Return each decision with what the audit says of its row."""
    if not decisions:
        return []
    decided = pl.DataFrame(audited.take([each.row for each in decisions]))
    rows = (with_label_texts(decided) if result.multi_label else decided).to_dicts()
    reviewed = []
    for decision, row in zip(decisions, rows, strict=True):
        decision.check(row["id"], row["label"])
        reviewed.append(
            ReviewedRow(decision.row, row["flags"], row["label"], row["predicted"], row["suggested_label"], decision)
        )
    return reviewed


def _audited_rows(folder: Path) -> pa.Table:
    optional = [name for name in ("weight", OPEN_LABELS) if name in pq.read_schema(folder / ROWS_FILE).names]
    columns = ["id", "label", "predicted", "suggested_label", "flags", *optional]
    return pq.read_table(folder / ROWS_FILE, columns=columns)
