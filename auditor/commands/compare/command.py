"""`compare`: judge a candidate model from two audits of the same rows, and write the comparison's folder."""

from dataclasses import replace
from pathlib import Path

import polars as pl
from polars import selectors

from auditor.auditing.audit_files import keep_edited, write_manifest
from auditor.auditing.evidence.rows import EVIDENCE_FILE
from auditor.auditing.reopen import load_model_audit, require_same_task, stored_rates, stored_table
from auditor.commands.compare.flipped_rows import MAX_TEXTS, examples, listed_rows, write_flipped
from auditor.commands.compare.judge import judge_models
from auditor.commands.compare.label_lists import pair_label_lists
from auditor.commands.compare.pairing import FIRST_LABEL, OpenedAudit, PairedRows, pair_rows
from auditor.commands.compare.rechecks import (
    as_rechecked,
    require_same_recheck,
    require_same_trusted_labels,
)
from auditor.commands.compare.strata import LABELLED, LATE, OWN_WEIGHT
from auditor.core.files import file_sha256, sha256_of
from auditor.core.messages import InputError
from auditor.core.metrics import METRICS
from auditor.core.records.base import MANIFEST_FILE
from auditor.core.records.comparison import COMPARISON_FILE, ModelComparison
from auditor.core.records.result import Result
from auditor.core.records.rows import OPEN_LABELS, SLICE
from auditor.core.records.sample import COMPARISON_COLUMN, COMPARISON_MARK, TRUSTED_COMPARISON_MARK
from auditor.core.rules import parse_rule
from auditor.core.store import staged_folder, write_record
from auditor.report.comparison import FLIPPED_FILE, TO_LABEL_FILE, write_comparison
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE
from auditor.report.sheets.label_sheet import write_label_sheet
from auditor.stats.confusion import macro_f1_estimate, measure_confusion, multi_label_cells
from auditor.stats.rates import Rates
from auditor.stats.requirements import MeasuredRules, bound_level_of, family_level_of
from auditor.stats.table import ROWS_FILE

MAX_TO_LABEL = 5_000
NAMES = (HTML_FILE, PDF_FILE, FLIPPED_FILE, TO_LABEL_FILE, MANIFEST_FILE)


def compare(
    old_folder: Path, new_folder: Path, out: Path | None, margin: float, *, pdf: bool
) -> tuple[ModelComparison, Path]:
    """Write the comparison's folder, and return its record and its path."""
    if not 0 <= margin <= 0.5:
        template = f"--margin cannot be {margin:g}: give a share from 0 to 0.5, such as 0.01 for one point."
        raise InputError("bad_margin", template)
    old, new = open_audits(old_folder, new_folder)
    if pdf:
        require_pdf()
    paired = pair_audits(old, new)
    comparison, to_label = judge_models(old, new, paired, margin)
    sheet_rows = _sheet_rows(to_label, paired)
    rows, missing_texts = listed_rows(paired, sheet_rows, old, new)
    comparison = comparison.model_copy(update={"missing_texts": missing_texts, **examples(comparison, rows, paired)})
    out = out or Path("comparisons") / f"{old.sha256[:8]}-{new.sha256[:8]}-{sha256_of(margin)[:4]}"
    with staged_folder(out, COMPARISON_FILE, ModelComparison, stale=[PDF_FILE, TO_LABEL_FILE], names=NAMES) as draft:
        write_record(draft / COMPARISON_FILE, comparison)
        write_flipped(rows, draft / FLIPPED_FILE)
        if len(sheet_rows):
            mark = TRUSTED_COMPARISON_MARK if new.is_rechecked else COMPARISON_MARK
            _write_sheet(rows, sheet_rows, paired, mark, draft / TO_LABEL_FILE)
        write_comparison(comparison, draft, pdf=pdf)
        write_manifest(draft, {"old": comparison.old.folder, "new": comparison.new.folder}, {"margin": margin})
        keep_edited(out, draft, [PDF_FILE, TO_LABEL_FILE])
    return comparison, out


def pair_audits(old: OpenedAudit, new: OpenedAudit) -> PairedRows:
    remedy = "Calibrate both models with --multi-label, and audit again."
    require_same_task((old.folder, new.folder), old.result, new.result, remedy)
    require_same_recheck(old, new)
    paired = pair_label_lists(old, new) if new.result.multi_label else pair_rows(old, new)
    require_same_trusted_labels(old, new, paired)
    return paired


def open_audits(old_folder: Path, new_folder: Path) -> tuple[OpenedAudit, OpenedAudit]:
    """Return both audits, each without the row text that the other withholds."""
    old, new = open_audit(old_folder), open_audit(new_folder)
    return old.beside(new), new.beside(old)


def open_audit(folder: Path) -> OpenedAudit:
    """Return the audit with its trusted labels if it was rechecked, and otherwise with its first labels."""
    result, slices = _on_own_predictions(load_model_audit(folder), folder)
    rows = pl.scan_parquet(folder / ROWS_FILE, glob=False)
    weight: pl.Expr = pl.when(LABELLED).then(1.0 if result.counts.fair_labels is None else "weight")
    if result.label_quality.rechecked:
        rows, weight = as_rechecked(rows, weight), pl.col("weight")
    rows = rows.select(
        pl.col("row", "id", "label", "predicted", "credibility", "novelty_score"),
        selectors.by_name(OPEN_LABELS, FIRST_LABEL, OWN_WEIGHT, require_all=False),
        *slices,
        duplicate=pl.col("flags").list.contains("duplicate"),
        weight=weight,
    )
    texts = pl.read_parquet(folder / EVIDENCE_FILE, columns=["row", "text"], glob=False).drop_nulls()
    return OpenedAudit(folder, file_sha256(folder / MANIFEST_FILE), result, rows.collect(), dict(texts.rows()))


def _on_own_predictions(result: Result, folder: Path) -> tuple[Result, list[pl.Expr]]:
    """Return the result with its rules and macro F1 from the model's own predictions, and the rules' slice columns.

    The audit may have judged production's log, at the level of a history, or by an earlier release's method. Rules on
    the labels say nothing of a model, so they are left out.
    """
    of_model = [rule for rule in result.requirements if METRICS[rule.metric].needs != "recheck"]
    result = result.model_copy(update={"requirements": of_model})
    table = replace(stored_table(result, folder), uses_logged=False)
    needs_macro_f1 = result.accuracy is not None and (table.has_logged or "macro_f1" not in result.estimates)
    if not (result.requirements or needs_macro_f1):
        return result, []
    rules = [parse_rule(text) for text in dict.fromkeys(requirement.rule for requirement in result.requirements)]
    columns = list(dict.fromkeys(rule.by for rule in rules if rule.by))
    rates = stored_rates(result, table, columns)
    if rules:
        measured = MeasuredRules.of(rules, rates, table.classes, automates=bool(result.automation))
        level = family_level_of(result.stated_counts, result.record.settings["false_alarm_rate"])
        result = result.model_copy(
            update={"requirements": measured.judged(bound_level_of(result.stated_counts), level)}
        )
    if needs_macro_f1:
        macro_f1 = macro_f1_estimate(measure_confusion(table, rates, {}, multi_label_cells), rates)
        result = result.model_copy(update={"estimates": {"macro_f1": macro_f1} if macro_f1 else {}})
    return result, [_slice_names(rates, column) for column in columns]


def _slice_names(rates: Rates, column: str) -> pl.Expr:
    """Return each row's slice as a requirement names it: column=value."""
    names = {value: f"{column}={rates.group_name(column, value)}" for value in rates.groups(column).cells["value"]}
    return pl.col(SLICE + column).cast(pl.String).fill_null("").replace_strict(names)


def _sheet_rows(to_label: pl.DataFrame, paired: PairedRows) -> pl.Series:
    """Return the numbers of the sheet's rows. An earlier sheet's labelled rows come last, so this one replaces it."""
    if to_label.is_empty():
        return to_label["row"]
    earlier = paired.rows.filter(LATE, ~pl.col("renamed"))
    return pl.concat([to_label["row"].head(MAX_TO_LABEL), earlier["row"].head(MAX_TEXTS)])


def _write_sheet(rows: pl.DataFrame, sheet_rows: pl.Series, paired: PairedRows, mark: str, path: Path) -> None:
    sheet = sheet_rows.to_frame().join(rows, on="row", maintain_order="left")
    sheet = sheet.select("id", "text", label=paired.label_column, **{COMPARISON_COLUMN: pl.lit(mark)})
    write_label_sheet(sheet, paired.sheet_classes, path)
