"""`review`: a filled review sheet or recheck becomes a copy of the data with corrected labels."""

import shlex
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from auditor.auditing.audit_files import require_intact
from auditor.auditing.evidence.reasons import with_label_texts
from auditor.auditing.redaction import reading_again
from auditor.auditing.reopen import label_file_options, load_result, reopen_data
from auditor.commands.review import merging, summary
from auditor.commands.review.corrections import (
    MultiLabelCopy,
    SingleLabelCopy,
    require_safe_output,
    with_open_labels,
    write_tables,
)
from auditor.commands.review.merging import Corrections, RecheckedRow, ReviewedRow
from auditor.commands.review.recheck import TrustedLabel, read_recheck
from auditor.commands.verify.recompute import MovedInputs
from auditor.core.files import file_sha256
from auditor.core.messages import InputError
from auditor.core.phrases import count
from auditor.core.progress import say
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.rows import OPEN_LABELS
from auditor.data.labels.amendments import amendment_metadata
from auditor.data.labels.label_file import LabelFile, read_label_file
from auditor.report import words
from auditor.report.sheets.decisions import Decision, read_decisions
from auditor.report.sheets.review_sheet import DECISION, KEY
from auditor.stats.table import ROWS_FILE

FACTS = ["id", "flags", "label", "predicted", "suggested_label"]


def review(folder: Path, sheet: object, out: Path | None, moved: MovedInputs, new_classes: Sequence[str] = ()) -> str:
    """Add the sheet's corrections to `out`, with those of any recheck that the audit had. Return what to tell."""
    result = load_result(folder)
    require_intact(folder, [RESULT_FILE, ROWS_FILE])
    audited, copy = _read_audited_rows(folder), MultiLabelCopy if result.multi_label else SingleLabelCopy
    with reading_again(result):
        decisions, recheck_sheet = _read_sheet(sheet, result)
        new = _reviewed_rows(decisions, audited)
        data = reopen_data(result, moved.data)
        out = out or Path(f"{data.stem}-corrected.parquet")
        require_safe_output(out, folder, result, data)
        recheck = None
        if recheck_sheet or result.record.rechecks:
            allowed = list(dict.fromkeys([*_first_label_names(audited), *new_classes]))
            recheck = read_recheck(result, data, recheck_sheet, moved.labels, allowed)
        earlier, earlier_trusted = merging.read_earlier(out, words.audit_id(result))
        reviewed, revised = merging.merge_reviews(_reviewed_rows(earlier, audited), new, out)
        trusted, revised_trusted = merging.merge_rechecks(earlier_trusted, recheck, out)
    corrections = Corrections(reviewed, _rechecked_rows(trusted, audited), len(audited) - audited["label"].null_count)
    revised += revised_trusted
    kept = out.with_name(f"{out.name}.{file_sha256(out)[:8]}.kept") if revised else None
    amendment = merging.amendment_of(corrections, result)
    metadata = amendment_metadata(amendment, result.amendment) | corrections.metadata()
    with reading_again(result):
        audited = with_open_labels(audited, {each.row: each.unanswered for each in trusted})
        write_tables(out, copy(data, result, audited, corrections.labels).tables(metadata), kept)
    if carried := len(reviewed) - len(new) + len(trusted) - len(recheck.labels if recheck else ()):
        say(f"{out} already held decisions on {count(carried, 'other row')}. They stay, and are counted below.")
    if kept:
        say(f"This sheet now decides {count(revised, 'row')} differently. The earlier file is kept as {kept}")
    for notice in summary.recheck_notices(corrections, recheck, recheck_sheet):
        say(notice)
    return summary.review_text(corrections, recheck, result, data, out, _recheck_command(result, folder, moved))


def _read_sheet(sheet: object, result: Result) -> tuple[list[Decision], LabelFile | None]:
    """Return a review sheet's decisions, or else the sheet as a recheck."""
    if isinstance(sheet, str | PathLike):
        try:
            decisions = read_decisions(Path(sheet), result)
        except InputError as error:
            if error.kind not in ("not_a_workbook", "no_decision_column"):
                raise
        else:
            if not decisions:
                remedy = f'Fill in the column "{DECISION}", and save the file.'
                raise InputError("no_decisions", f"{sheet} has no decisions. {remedy}")
            return decisions, None
    no_review = f'is no review sheet, which is a workbook with the columns "{DECISION}" and "{KEY}"'
    try:
        file = read_label_file(sheet, label_file_options(result))
    except InputError as error:
        template = f"The sheet {no_review}, and it cannot be read as a recheck. $cause"
        if error.kind == "label_file_lacks_column":
            template = (
                f'The sheet {no_review}, and no recheck, which has "id" and "label". Keep those columns and their '
                "headings, and save a review sheet as .xlsx."
            )
        raise InputError(error.kind, template, cause=error.message) from None
    if file.is_trusted:
        return [], file
    fault = f'{no_review}, and no recheck, which has the column "sample" that `confide-audit sample` wrote for an audit'
    if file.mark:
        fault = "is a sample of rows to label for the first time, and no recheck"
    template = f"$sheet {fault}. To use its labels, give it to `confide-audit run` with --labels."
    raise InputError("not_a_recheck", template, sheet=file.source.name)


def _first_label_names(audited: pa.Table) -> list[str]:
    """Return each name among the first labels, as the audit shows it."""
    names = pl.DataFrame(audited.select(["label"])).select(pl.concat_list(pl.col("label").unique()).explode())
    return names.to_series().drop_nulls().unique().sort().to_list()


def _audited_rows(numbers: list[int], audited: pa.Table) -> list[dict[str, Any]]:
    """Return the fields of an `AuditedRow` for each of these rows."""
    rows = pl.DataFrame(audited.select(FACTS).take(pa.array(numbers, pa.int64())))
    return with_label_texts(rows).rename({"label": "given", "suggested_label": "suggested"}).to_dicts()


def _reviewed_rows(decisions: list[Decision], audited: pa.Table) -> list[ReviewedRow]:
    facts = _audited_rows([decision.row for decision in decisions], audited)
    rows = [ReviewedRow(**row, decision=decision) for row, decision in zip(facts, decisions, strict=True)]
    for row in rows:
        row.decision.check(row.id, row.given)
    return rows


def _rechecked_rows(labels: list[TrustedLabel], audited: pa.Table) -> list[RecheckedRow]:
    facts = _audited_rows([each.row for each in labels], audited)
    return [RecheckedRow(**row, trusted=trusted) for row, trusted in zip(facts, labels, strict=True)]


def _recheck_command(result: Result, folder: Path, moved: MovedInputs) -> str | None:
    """Return the command that draws a recheck, unless `sample` would refuse the audit."""
    is_unfit = any(finding.check == "labels_not_representative" and finding.counts for finding in result.findings)
    if is_unfit or not result.counts.labelled:
        return None
    options = [("--data", moved.data), *(("--labels", path) for path in moved.labels)]
    options.append(("--out", f"{folder.resolve().name}-recheck.xlsx"))
    given = [word for name, value in options if isinstance(value, str) for word in (name, value)]
    return shlex.join(["confide-audit", "sample", str(folder), *given])


def _read_audited_rows(folder: Path) -> pa.Table:
    names = pq.read_schema(folder / ROWS_FILE).names
    optional = ["weight", "design_weight", OPEN_LABELS] if "weight" in names else [OPEN_LABELS]
    return pq.read_table(folder / ROWS_FILE, columns=[*FACTS, *(name for name in optional if name in names)])
