"""`compare`: two audits of the same rows become a verdict on the candidate, in a folder that can be signed."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from auditor.auditing.audit_files import keep_edited
from auditor.auditing.evidence.rows import EVIDENCE_FILE
from auditor.auditing.reopen import load_intact, reopen_data, stored_rates, stored_table
from auditor.commands.compare.judge import judge_models, with_examples
from auditor.commands.compare.label_lists import pair_label_lists
from auditor.commands.compare.pairing import GAINED, LOST, OpenedAudit, PairedRows, pair_rows
from auditor.commands.compare.strata import LABELLED, LATE
from auditor.commands.verify.outcome import Verification
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.phrases import points, points_between
from auditor.core.records.comparison import COMPARISON_FILE, ModelComparison
from auditor.core.records.manifest import MANIFEST_FILE, Manifest
from auditor.core.records.result import Result
from auditor.core.records.rows import OPEN_LABELS, SLICE
from auditor.core.records.sample import COMPARISON_COLUMN, COMPARISON_MARK
from auditor.core.rules import parse_rule
from auditor.core.store import file_sha256, find_intact, folder_hashes, read_record, sha256_of, staged, write_record
from auditor.data.survey import DataFile
from auditor.data.texts import joined, shortened
from auditor.report.comparison import FLIPPED_FILE, TO_LABEL_FILE, write_comparison
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE
from auditor.report.sheets.label_sheet import write_label_sheet
from auditor.stats.requirements import MeasuredRules, level_of, risk_of
from auditor.stats.table import ROWS_FILE

MOST_TO_LABEL, MOST_TEXTS = 5_000, 100_000
NAMES = (HTML_FILE, PDF_FILE, FLIPPED_FILE, TO_LABEL_FILE, MANIFEST_FILE)


def compare(
    old_folder: Path, new_folder: Path, out: Path | None, margin: float, *, pdf: bool
) -> tuple[ModelComparison, Path]:
    if not 0 <= margin <= 0.5:
        raise InputError(f"--margin cannot be {margin:g}: give a share from 0 to 0.5, such as 0.01 for one point.")
    old, new = open_audit(old_folder), open_audit(new_folder)
    if pdf:
        require_pdf()
    paired = _paired(old, new)
    comparison, to_label = judge_models(old, new, paired, margin)
    listed = _sheet(to_label, paired)
    rows = _with_texts(paired.rows, listed, old, new)
    comparison = with_examples(comparison, rows)
    out = out or Path("comparisons") / f"{old.sha256[:8]}-{new.sha256[:8]}-{sha256_of(margin)[:4]}"
    with staged(out, COMPARISON_FILE, ModelComparison, stale=[PDF_FILE, TO_LABEL_FILE], names=NAMES) as draft:
        write_record(draft / COMPARISON_FILE, comparison)
        _write_rows(rows, listed, _names_to_label(old, new, paired), draft)
        write_comparison(comparison, draft, pdf=pdf)
        inputs = {"old": comparison.old.folder, "new": comparison.new.folder}
        write_record(
            draft / MANIFEST_FILE,
            Manifest(inputs=inputs, settings=sha256_of({"margin": margin}), outputs=folder_hashes(draft)),
        )
        keep_edited(out, draft, [PDF_FILE, TO_LABEL_FILE])
    return comparison, out


def _paired(old: OpenedAudit, new: OpenedAudit) -> PairedRows:
    if old.result.multi_label != new.result.multi_label:
        raise InputError(
            f"Only one of {old.folder} and {new.folder} is multi-label. Calibrate both models with --multi-label, and "
            "audit again."
        )
    return pair_label_lists(old, new) if new.result.multi_label else pair_rows(old, new)


def open_audit(folder: Path) -> OpenedAudit:
    result, table = load_intact(folder), pl.scan_parquet(folder / ROWS_FILE, glob=False)
    columns = [pl.col("row", "id", "label", "predicted", "credibility", "novelty_score")]
    if result.multi_label:
        has_open = OPEN_LABELS in table.collect_schema()
        columns.append(pl.col(OPEN_LABELS) if has_open else pl.lit([], pl.List(pl.String)).alias(OPEN_LABELS))
    if result.requirements:
        result, slices = _with_own_requirements(result, folder)
        columns += slices
    rows = table.select(
        *columns,
        duplicate=pl.col("flags").list.contains("duplicate"),
        weight=pl.when(LABELLED).then(1.0 if result.counts.fair_labels is None else "weight"),
    )
    shown = pl.read_parquet(folder / EVIDENCE_FILE, columns=["row", "text"], glob=False).drop_nulls()
    return OpenedAudit(folder, file_sha256(folder / MANIFEST_FILE), result, rows.collect(), dict(shown.rows()))


def _with_own_requirements(result: Result, folder: Path) -> tuple[Result, list[pl.Expr]]:
    """Return the result with its rules judged on the model's own predictions, and each row's slices in those rules.

    The audit may have judged production's log, at the level of a history, or by an earlier release's method.
    """
    table = replace(stored_table(result, folder), uses_logged=False)
    rules = [parse_rule(text) for text in dict.fromkeys(each.rule for each in result.requirements)]
    columns = list(dict.fromkeys(rule.by for rule in rules if rule.by))
    rates = stored_rates(result, table, columns)
    measured = MeasuredRules.of(rules, rates, table.classes, automates=bool(result.automation))
    level = level_of(result.counts, result.record.settings["false_alarm_rate"])
    slices = []
    for column in columns:
        names = {value: f"{column}={rates.group_name(column, value)}" for value in rates.groups(column).cells["value"]}
        slices.append(pl.col(SLICE + column).cast(pl.String).fill_null("").replace_strict(names))
    return result.model_copy(update={"requirements": measured.judged(risk_of(result.counts), level)}), slices


def _with_texts(rows: pl.DataFrame, listed: pl.Series, old: OpenedAudit, new: OpenedAudit) -> pl.DataFrame:
    """An audit keeps few texts. Those of the disagreeing rows come from its data, if that is still there."""
    texts = pl.DataFrame(schema={"row": pl.Int64, "text": pl.String})
    if all(Disclosure.of(each.result.record.settings).shows_text for each in (old, new)):
        texts = pl.DataFrame(list(new.shown.items()), texts.schema, orient="row")
        wanted = np.unique(pl.concat([rows.filter(LOST)["row"].head(MOST_TEXTS), listed]).to_numpy())
        with suppress(InputError):
            read = DataFile(reopen_data(new.result)).shown_texts(wanted) if len(wanted) else texts
            texts = read.select("row", text=joined(shortened(read)))
    return rows.join(texts, on="row", how="left", maintain_order="left")


def _sheet(to_label: pl.DataFrame, paired: PairedRows) -> pl.Series:
    """The numbers of the sheet's rows. It ends with an earlier sheet's labels, so that it can take that one's place."""
    if to_label.is_empty():
        return to_label["row"]
    earlier = paired.rows.filter(LATE, ~pl.col("renamed"))
    return pl.concat([to_label["row"].head(MOST_TO_LABEL), earlier["row"].head(MOST_TEXTS)])


def _names_to_label(old: OpenedAudit, new: OpenedAudit, paired: PairedRows) -> list[str]:
    """A labeller ticks a renamed label once, under a name that both audits read as they read the data's own."""
    if not paired.multi_label:
        return sorted(old.classes | new.classes)
    maps = [each.result.record.settings.get("label_map") or {} for each in (old, new)]
    written = {*maps[0], *maps[1]}
    named = [each.classes - set(mapped.values()) for each, mapped in zip((old, new), maps, strict=True)]
    return sorted(named[0] | named[1] | {name for name in written if all(name in mapped for mapped in maps)})


def _write_rows(rows: pl.DataFrame, listed: pl.Series, classes: list[str], draft: Path) -> None:
    change = (
        pl.when(~pl.col("disagree"))
        .then(pl.lit("agreed"))
        .when(LOST)
        .then(pl.lit("lost"))
        .when(GAINED)
        .then(pl.lit("gained"))
        .when("unlabelled")
        .then(pl.lit("unlabelled"))
    )
    flipped = rows.filter(pl.col("disagree") | pl.col("row").is_in(listed.implode()))
    flipped.select("row", "id", "label", "old", "new", change=change).write_parquet(draft / FLIPPED_FILE)
    if len(listed):
        sheet = listed.to_frame().join(rows, on="row", maintain_order="left")
        label = pl.col("labels" if "labels" in rows else "label").alias("label")
        sheet = sheet.select("id", "text", label, pl.lit(COMPARISON_MARK).alias(COMPARISON_COLUMN))
        write_label_sheet(sheet, classes, draft / TO_LABEL_FILE)


def recompare(folder: Path, found: Verification) -> None:
    """For `verify`: compare the recorded audits again. They may have been replaced, or moved along with it."""
    recorded = read_record(folder / COMPARISON_FILE, ModelComparison, "Compare the audits again.")
    folders = []
    for audit in (recorded.old.folder, recorded.new.folder):
        path = Path(str(audit.path))
        places = (path, folder.resolve().parent / path.name)
        if not (intact := find_intact(places, audit.sha256, MANIFEST_FILE)):
            gone = f"{audit.path} no longer holds the audit that was compared"
            found.unchecked.append(f"Not checked: the figures and the verdict, since {gone}.")
            return
        folders.append(intact)
    try:
        old, new = (open_audit(each) for each in folders)
    except InputError as error:
        found.faults.append(str(error))
        return
    again, _ = judge_models(old, new, _paired(old, new), recorded.margin)
    facts = [
        (
            each.verdict,
            each.lost,
            each.gained,
            points(each.accuracy_change),
            points_between(each.low, each.high),
            [fall.label for fall in each.regressions],
            [(doubt.label, doubt.reason) for doubt in each.uncleared],
            [(change.requirement.name, change.outcome) for change in each.requirements],
        )
        for each in (recorded, again)
    ]
    if facts[0] == facts[1]:
        found.remarks.append(f"The audits match, and give the same figures and verdict again: {again.verdict}.")
    elif recorded.format_version < again.format_version and facts[0][1:3] == facts[1][1:3]:
        found.remarks.append(
            f"The audits match, and give the same flipped rows again. An earlier release's method gave the verdict "
            f"{recorded.verdict}, and today's gives {again.verdict}."
        )
    else:
        found.faults.append(
            f"The audits give figures that differ from those recorded. Their verdict is {again.verdict}."
        )
