"""`review`: a filled review sheet becomes a copy of the data with corrected labels."""

from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.auditing.audit_files import require_intact
from auditor.auditing.redaction import reading_again
from auditor.auditing.reopen import load_result, reopen_data
from auditor.commands.review import merging
from auditor.commands.review.corrections import MultiLabelCopy, SingleLabelCopy, require_safe_output, write_tables
from auditor.core.files import file_sha256
from auditor.core.messages import InputError
from auditor.core.phrases import count
from auditor.core.progress import say
from auditor.core.records.result import RESULT_FILE
from auditor.core.records.rows import OPEN_LABELS
from auditor.data.labels.amendments import amendment_metadata
from auditor.report import terminal, words
from auditor.report.sheets.decisions import Decision, read_decisions
from auditor.report.sheets.review_sheet import DECISION
from auditor.stats.table import ROWS_FILE


def review(folder: Path, sheet: Path, out: Path | None, moved: object = None) -> str:
    """Add the sheet's corrections to `out`, and return what to tell the user. `moved` is the data, if given."""
    result = load_result(folder)
    require_intact(folder, [RESULT_FILE, ROWS_FILE])
    audited, copy = _read_audited_rows(folder), MultiLabelCopy if result.multi_label else SingleLabelCopy

    def reviewed_rows(decisions: list[Decision]) -> list[merging.ReviewedRow]:
        """Return each decision with what the audit says of its row."""
        numbers, reviewed = pa.array([decision.row for decision in decisions], pa.int64()), []
        for decision, row in zip(decisions, copy.as_text(pl.DataFrame(audited.take(numbers))).to_dicts(), strict=True):
            decision.check(row["id"], row["label"])
            facts = row["flags"], row["label"], row["predicted"], row["suggested_label"]
            reviewed.append(merging.ReviewedRow(decision, *facts))
        return reviewed

    with reading_again(result):
        if not (new := reviewed_rows(read_decisions(sheet, result))):
            remedy = f'Fill in the column "{DECISION}", and save the file.'
            raise InputError("no_decisions", f"{sheet} has no decisions. {remedy}")
        data = reopen_data(result, moved)
        out = out or Path(f"{data.stem}-corrected.parquet")
        require_safe_output(out, folder, result, data)
        earlier = reviewed_rows(merging.earlier_decisions(out, words.audit_id(result)))
        outcome = merging.resolve_review(earlier, new, out)
    kept = out.with_name(f"{out.name}.{file_sha256(out)[:8]}.kept") if outcome.revised else None
    amendment = merging.amendment_of(outcome, result)
    metadata = amendment_metadata(amendment, result.amendment) | merging.as_metadata(outcome.rows)
    with reading_again(result):
        write_tables(out, copy(data, result, audited, outcome.corrections).tables(metadata), kept)
    if carried := len(outcome.rows) - len(new):
        say(f"{out} already held decisions on {count(carried, 'other row')}. They stay, and are counted below.")
    if kept:
        say(f"This sheet now decides {count(outcome.revised, 'row')} differently. The earlier file is kept as {kept}")
    flags = [(row.flags, outcome.confirms_flag(row)) for row in outcome.rows]
    conclusion = merging.conclusion(amendment, result)
    return terminal.review_text(flags, list(outcome.corrections.values()), conclusion, str(out), result)


def _read_audited_rows(folder: Path) -> pa.Table:
    optional = [name for name in ("weight", OPEN_LABELS) if name in pq.read_schema(folder / ROWS_FILE).names]
    columns = ["id", "label", "predicted", "suggested_label", "flags", *optional]
    return pq.read_table(folder / ROWS_FILE, columns=columns)
