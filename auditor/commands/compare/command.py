"""`compare`: judge a candidate model from two audits of the same rows, and write the comparison's folder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from polars import selectors

from auditor.auditing.audit_files import keep_edited, write_manifest
from auditor.auditing.evidence.rows import EVIDENCE_FILE
from auditor.auditing.reopen import load_model_audit, reopen_data, require_same_task, stored_rates, stored_table
from auditor.commands.compare.judge import judge_models
from auditor.commands.compare.label_lists import pair_label_lists
from auditor.commands.compare.pairing import GAINED, LOST, OpenedAudit, PairedRows, pair_rows
from auditor.commands.compare.strata import LABELLED, LATE
from auditor.core.files import file_sha256, sha256_of
from auditor.core.messages import InputError
from auditor.core.records.base import MANIFEST_FILE
from auditor.core.records.comparison import COMPARISON_FILE, FlippedRow, ModelComparison
from auditor.core.records.result import Result
from auditor.core.records.rows import OPEN_LABELS, SLICE
from auditor.core.records.sample import COMPARISON_COLUMN, COMPARISON_MARK
from auditor.core.rules import parse_rule
from auditor.core.store import staged_folder, write_record
from auditor.data.survey import DataFile
from auditor.data.texts import joined_texts, with_truncated_texts
from auditor.report.comparison import FLIPPED_FILE, TO_LABEL_FILE, write_comparison
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE
from auditor.report.sheets.label_sheet import write_label_sheet
from auditor.stats.requirements import MeasuredRules, bound_level_of, family_level_of
from auditor.stats.table import ROWS_FILE

MAX_TO_LABEL, MAX_TEXTS, MAX_EXAMPLES = 5_000, 100_000, 8
NAMES = (HTML_FILE, PDF_FILE, FLIPPED_FILE, TO_LABEL_FILE, MANIFEST_FILE)


def compare(
    old_folder: Path, new_folder: Path, out: Path | None, margin: float, *, pdf: bool
) -> tuple[ModelComparison, Path]:
    """Write the comparison's folder, and return its record and its path."""
    if not 0 <= margin <= 0.5:
        template = f"--margin cannot be {margin:g}: give a share from 0 to 0.5, such as 0.01 for one point."
        raise InputError("bad_margin", template)
    old, new = open_audit(old_folder), open_audit(new_folder)
    if pdf:
        require_pdf()
    paired = pair_audits(old, new)
    comparison, to_label = judge_models(old, new, paired, margin)
    sheet_rows = _sheet_rows(to_label, paired)
    rows = _with_texts(paired.rows, sheet_rows, old, new)
    comparison = comparison.model_copy(update={"examples": _examples(comparison, rows, paired)})
    out = out or Path("comparisons") / f"{old.sha256[:8]}-{new.sha256[:8]}-{sha256_of(margin)[:4]}"
    with staged_folder(out, COMPARISON_FILE, ModelComparison, stale=[PDF_FILE, TO_LABEL_FILE], names=NAMES) as draft:
        write_record(draft / COMPARISON_FILE, comparison)
        _write_flips_and_sheet(rows, sheet_rows, paired, draft)
        write_comparison(comparison, draft, pdf=pdf)
        write_manifest(draft, {"old": comparison.old.folder, "new": comparison.new.folder}, {"margin": margin})
        keep_edited(out, draft, [PDF_FILE, TO_LABEL_FILE])
    return comparison, out


def pair_audits(old: OpenedAudit, new: OpenedAudit) -> PairedRows:
    remedy = "Calibrate both models with --multi-label, and audit again."
    require_same_task((old.folder, new.folder), old.result, new.result, remedy)
    return pair_label_lists(old, new) if new.result.multi_label else pair_rows(old, new)


def open_audit(folder: Path) -> OpenedAudit:
    result, table = load_model_audit(folder), pl.scan_parquet(folder / ROWS_FILE, glob=False)
    result, slices = _with_model_requirements(result, folder) if result.requirements else (result, [])
    rows = table.select(
        pl.col("row", "id", "label", "predicted", "credibility", "novelty_score"),
        selectors.by_name(OPEN_LABELS, require_all=False),
        *slices,
        duplicate=pl.col("flags").list.contains("duplicate"),
        weight=pl.when(LABELLED).then(1.0 if result.counts.fair_labels is None else "weight"),
    )
    texts = pl.read_parquet(folder / EVIDENCE_FILE, columns=["row", "text"], glob=False).drop_nulls()
    return OpenedAudit(folder, file_sha256(folder / MANIFEST_FILE), result, rows.collect(), dict(texts.rows()))


def _with_model_requirements(result: Result, folder: Path) -> tuple[Result, list[pl.Expr]]:
    """Return the result with its rules judged on the model's own predictions, and each row's slices in those rules.

    The audit may have judged production's log, at the level of a history, or by an earlier release's method.
    """
    table = replace(stored_table(result, folder), uses_logged=False)
    rules = [parse_rule(text) for text in dict.fromkeys(requirement.rule for requirement in result.requirements)]
    columns = list(dict.fromkeys(rule.by for rule in rules if rule.by))
    rates = stored_rates(result, table, columns)
    measured = MeasuredRules.of(rules, rates, table.classes, automates=bool(result.automation))
    level = family_level_of(result.counts, result.record.settings["false_alarm_rate"])
    slices = []
    for column in columns:
        names = {value: f"{column}={rates.group_name(column, value)}" for value in rates.groups(column).cells["value"]}
        slices.append(pl.col(SLICE + column).cast(pl.String).fill_null("").replace_strict(names))
    return result.model_copy(update={"requirements": measured.judged(bound_level_of(result.counts), level)}), slices


def _with_texts(rows: pl.DataFrame, sheet_rows: pl.Series, old: OpenedAudit, new: OpenedAudit) -> pl.DataFrame:
    """Add the texts of the lost rows and the sheet's rows, from the data if it is still there, else the evidence."""
    texts = pl.DataFrame(schema={"row": pl.Int64, "text": pl.String})
    if old.shows_text and new.shows_text:
        texts = pl.DataFrame(list(new.texts.items()), texts.schema, orient="row")
        wanted = np.unique(pl.concat([rows.filter(LOST)["row"].head(MAX_TEXTS), sheet_rows]).to_numpy())
        with suppress(InputError):
            read = DataFile(reopen_data(new.result)).shown_texts(wanted) if len(wanted) else texts
            texts = read.select("row", text=joined_texts(with_truncated_texts(read)))
    return rows.join(texts, on="row", how="left", maintain_order="left")


def _examples(comparison: ModelComparison, rows: pl.DataFrame, paired: PairedRows) -> list[FlippedRow]:
    """Return some of the lost `rows`, which have their texts. Those of regressed and uncleared classes come first.

    Classes take turns, each with the row that the approved model found most typical.
    """
    named = [each.label for each in comparison.regressions] + [each.label for each in comparison.uncleared]
    lost = paired.with_lists(rows.filter(LOST).unique("group", keep="first", maintain_order=True))
    ranked = lost.sort("old_credibility", descending=True, maintain_order=True)
    missed = pl.col("labels").list.set_difference("new_predictions")
    misses_named = missed.list.eval(pl.element().is_in(named)).list.any()
    turn = pl.int_range(pl.len()).over("label")
    first = ranked.sort(~misses_named, turn, maintain_order=True).head(min(MAX_EXAMPLES, comparison.lost))
    return [
        FlippedRow(id=row["id"], text=row["text"], label=row["label"], before=row["old"], after=row["new"])
        for row in first.iter_rows(named=True)
    ]


def _sheet_rows(to_label: pl.DataFrame, paired: PairedRows) -> pl.Series:
    """Return the numbers of the sheet's rows. An earlier sheet's labelled rows come last, so this one replaces it."""
    if to_label.is_empty():
        return to_label["row"]
    earlier = paired.rows.filter(LATE, ~pl.col("renamed"))
    return pl.concat([to_label["row"].head(MAX_TO_LABEL), earlier["row"].head(MAX_TEXTS)])


def _write_flips_and_sheet(rows: pl.DataFrame, sheet_rows: pl.Series, paired: PairedRows, draft: Path) -> None:
    changes = {"agreed": ~pl.col("disagree"), "lost": LOST, "gained": GAINED, "unlabelled": pl.col("unlabelled")}
    change = pl.coalesce(pl.when(applies).then(pl.lit(name)) for name, applies in changes.items())
    flipped = rows.filter(pl.col("disagree") | pl.col("row").is_in(sheet_rows.implode()))
    flipped.select("row", "id", "label", "old", "new", change=change).write_parquet(draft / FLIPPED_FILE)
    if len(sheet_rows):
        sheet = sheet_rows.to_frame().join(rows, on="row", maintain_order="left")
        sheet = sheet.select("id", "text", label=paired.label_column, **{COMPARISON_COLUMN: pl.lit(COMPARISON_MARK)})
        write_label_sheet(sheet, paired.sheet_classes, draft / TO_LABEL_FILE)
