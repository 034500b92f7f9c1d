"""`compare`: two audits of the same rows become a verdict on the candidate, in a folder that can be signed."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from auditor.auditing.files import ROWS_FILE
from auditor.comparing.judge import GAINED, LOST, TO_LABEL, judge_models
from auditor.comparing.pairing import OpenedAudit, PairedRows, pair_rows
from auditor.errors import InputError
from auditor.inputs.rows import joined, shortened, unshared
from auditor.inputs.survey import SurveyedDataset
from auditor.phrases import points, points_between
from auditor.records.comparison import COMPARISON_FILE, ModelComparison
from auditor.records.manifest import MANIFEST_FILE, Manifest
from auditor.records.result import RESULT_FILE
from auditor.report.comparison import FLIPPED_FILE, TO_LABEL_FILE, write_comparison
from auditor.report.label_sheet import write_label_sheet
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE
from auditor.review.evidence import EVIDENCE_FILE
from auditor.store import file_sha256, folder_hashes, read_record, sha256_of, staged, write_record
from auditor.verification.files import keep_edited, matches
from auditor.verification.outcome import Verification
from auditor.workflow.reopen import load_result, reopen_data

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
    paired = pair_rows(old, new)
    paired = replace(paired, rows=_with_texts(paired.rows, old, new))
    comparison = judge_models(old, new, paired, margin)
    out = out or Path("comparisons") / f"{old.sha256[:8]}-{new.sha256[:8]}-{sha256_of(margin)[:4]}"
    with staged(out, COMPARISON_FILE, ModelComparison, stale=[PDF_FILE, TO_LABEL_FILE], names=NAMES) as draft:
        write_record(draft / COMPARISON_FILE, comparison)
        _write_rows(paired, sorted(old.classes | new.classes), draft)
        write_comparison(comparison, draft, pdf=pdf)
        inputs = {"old": comparison.old.folder, "new": comparison.new.folder}
        write_record(
            draft / MANIFEST_FILE,
            Manifest(inputs=inputs, settings=sha256_of({"margin": margin}), outputs=folder_hashes(draft)),
        )
        keep_edited(out, draft, [PDF_FILE, TO_LABEL_FILE])
    return comparison, out


def open_audit(folder: Path) -> OpenedAudit:
    result = load_result(folder)
    manifest = read_record(folder / MANIFEST_FILE, Manifest, "Give the folder that `confide-audit run` wrote.")
    for name in (RESULT_FILE, ROWS_FILE, EVIDENCE_FILE):
        if not matches(folder / name, manifest.outputs.get(name)):
            raise InputError(
                f"{folder / name} is missing, or has changed since the audit. Restore it, or run the audit again."
            )
    if result.mode == "labels":
        raise InputError(f"{folder} is an audit of labels, without a model. Run it with the model's --baseline.")
    rows = pl.scan_parquet(folder / ROWS_FILE, glob=False).select(
        *("row", "id", "label", "predicted", "credibility", "novelty_score"),
        duplicate=pl.col("flags").list.contains("duplicate"),
        weight=pl.lit(1.0) if result.counts.fair_labels is None else pl.col("weight"),
    )
    shown = pl.read_parquet(folder / EVIDENCE_FILE, columns=["row", "text"], glob=False).drop_nulls()
    return OpenedAudit(folder, file_sha256(folder / MANIFEST_FILE), result, rows.collect(), dict(shown.rows()))


def _with_texts(rows: pl.DataFrame, old: OpenedAudit, new: OpenedAudit) -> pl.DataFrame:
    """An audit keeps few texts. Those of the disagreeing rows come from its data, if that is still there."""
    texts = pl.DataFrame(schema={"row": pl.Int64, "text": pl.String})
    if not any(each.result.record.settings.get("redact") for each in (old, new)):
        texts = pl.DataFrame(list(new.shown.items()), texts.schema, orient="row")
        wanted = pl.concat([rows.filter(LOST).head(MOST_TEXTS), _to_label(rows)])["row"].implode()
        with suppress(InputError):
            shards = SurveyedDataset(reopen_data(new.result)).shards(embeddings=False)
            numbered = (
                shortened(each.frame).with_row_index("row", each.start).cast({"row": pl.Int64}) for each in shards
            )
            picked = (each.filter(pl.col("row").is_in(wanted)) for each in numbered)
            texts = pl.concat(unshared(each.select("row", text=joined(each))) for each in picked)
    return rows.join(texts, on="row", how="left", maintain_order="left")


def _to_label(rows: pl.DataFrame) -> pl.DataFrame:
    """In random order, so that any first part of them is a fair sample."""
    return rows.filter(TO_LABEL).sample(fraction=1, shuffle=True, seed=0).head(MOST_TO_LABEL)


def _write_rows(paired: PairedRows, classes: list[str], draft: Path) -> None:
    change = (
        pl.when(LOST).then(pl.lit("lost")).when(GAINED).then(pl.lit("gained")).when(TO_LABEL).then(pl.lit("unlabelled"))
    )
    paired.rows.filter("disagree").select("row", "id", "label", "old", "new", change=change).write_parquet(
        draft / FLIPPED_FILE
    )
    if (to_label := _to_label(paired.rows)).height:
        write_label_sheet(to_label.select("id", "text", "label"), classes, draft / TO_LABEL_FILE)


def recompare(folder: Path, found: Verification) -> None:
    """For `verify`: compare the recorded audits again, if they are still there."""
    recorded = read_record(folder / COMPARISON_FILE, ModelComparison, "Compare the audits again.")
    sources = (recorded.old.folder, recorded.new.folder)
    if gone := [each.path for each in sources if not matches(Path(str(each.path)) / MANIFEST_FILE, each.sha256)]:
        found.unchecked.append(
            f"Not checked: the figures and the verdict, since {gone[0]} no longer holds the audit that was compared."
        )
        return
    try:
        old, new = (open_audit(Path(str(each.path))) for each in sources)
    except InputError as error:
        found.faults.append(str(error))
        return
    paired = pair_rows(old, new)
    again = judge_models(old, new, replace(paired, rows=paired.rows.with_columns(text=None)), recorded.margin)
    facts = [
        (
            each.verdict,
            each.lost,
            each.gained,
            points(each.accuracy_change),
            points_between(each.low, each.high),
            [fall.label for fall in each.regressions],
        )
        for each in (recorded, again)
    ]
    if facts[0] == facts[1]:
        found.remarks.append(f"The audits match, and give the same figures and verdict again: {again.verdict}.")
    else:
        found.faults.append(f"The audits give other figures than those recorded, and the verdict {again.verdict}.")
