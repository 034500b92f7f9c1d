"""Times each command and Python call in the order that a user would run them, for `benchmarks.speed.scale`."""

import shutil

import numpy as np
import polars as pl

import auditor
from auditor.report.sheets.review_sheet import DECISION, KEEP
from benchmarks.support.timing import many_texts, time_call, time_command, write_in_parts

CLASSES, WRONG_LABELS = 20, 0.05
RULES = ["accuracy>=70%", "recall[*]>=60%", "precision[3]>=60%"]


def logged_month(data, work, name, rows):
    """Return a file of two models' logits, with noisy labels, a slice, and texts that join two CLINC150 queries."""
    queries = pl.read_parquet(data / "clinc150" / "reference.parquet")["text"]
    rng = np.random.default_rng(list(name.encode()))

    def part(start, count):
        truth = rng.integers(CLASSES, size=count)
        logits = rng.standard_normal((count, CLASSES), np.float32) + 3.5 * np.eye(CLASSES, dtype=np.float32)[truth]
        first, second = (queries[rng.integers(len(queries), size=count)] for _ in range(2))
        columns = {
            "id": f"{name}-" + pl.int_range(start, start + count, eager=True).cast(pl.String),
            "text": first + ", " + second,
            "label": np.where(rng.random(count) < WRONG_LABELS, rng.integers(CLASSES, size=count), truth),
            "original": truth,
            "channel": rng.choice(["mail", "chat", "phone"], count),
            "logits": logits,
            "candidate": logits + 0.3 * rng.standard_normal((count, CLASSES), np.float32),
        }
        return pl.DataFrame(columns)

    return write_in_parts(work / f"{name}-{rows}.parquet", rows, part)


def fill_recheck(sheet, month):
    """Write the true labels into a recheck, which is a parquet file."""
    truth = pl.read_parquet(month).select("id", label=pl.col("original").cast(pl.String))
    pl.read_parquet(sheet).drop("label").join(truth, on="id", how="left", maintain_order="left").write_parquet(sheet)


def filled_review(audit, out):
    """Return a copy of the audit's review sheet in which every label is kept."""
    for cells in pl.read_excel(audit / "review.xlsx", sheet_id=0, has_header=False, infer_schema_length=0).values():
        for column in cells:
            if DECISION in column.to_list():
                rows = cells[column.index_of(DECISION) :].with_columns(pl.col(column.name).fill_null(KEEP))
                rows.write_excel(out, include_header=False)
                return out
    raise ValueError(f"{audit} has no review queue")


def fresh_folder(path):
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    return path


def logged_inputs(data, work, rows):
    """Return an empty folder, two months, and the baselines of the approved model and of the candidate."""
    here = fresh_folder(work / "lifecycle")
    reference, calibration = (logged_month(data, work, name, 5_000) for name in ("training", "held-out"))
    options = {"reference": reference, "slice_column": "channel", "require": RULES}
    baselines = [
        auditor.calibrate(calibration, logits_column=column, out=here / column, **options)
        for column in ("logits", "candidate")
    ]
    return here, [logged_month(data, work, name, rows) for name in ("march", "april")], baselines


def commands_on_logged_scores(data, work, rows):
    here, (march, april), (baseline, candidate) = logged_inputs(data, work, rows)
    audit, sheet = here / "march", here / "recheck.parquet"
    approved, sliced = ["--baseline", baseline], ["--slice-column", "channel"]

    def timed(title, *arguments):
        time_command(f"{title}, {rows:,} rows", *arguments)

    timed("init", "init", march, "--logits-column", "logits", "--out", here / "settings.toml")
    timed("sample", "sample", march, *approved, "--label-column", "", "--out", here / "to-label.xlsx")
    timed("predict", "predict", march, *approved, "--out", here / "predictions.parquet")
    history = ["--history", here / "history"]
    timed("run, with near duplicates", "run", march, *approved, *sliced, *history, "--out", audit)
    timed("run, a history's second", "run", april, *approved, *sliced, *history, "--out", here / "april")
    timed("run --no-pdf", "run", march, "--baseline", candidate, *sliced, "--no-pdf", "--out", here / "new")
    timed("report", "report", audit)
    timed("explain", "explain", audit, f"march-{rows - 1}")
    timed("verify AUDIT", "verify", audit)
    timed("compare", "compare", audit, here / "new", "--out", here / "comparison")
    timed("verify COMPARISON", "verify", here / "comparison")
    timed("pool, two audits", "pool", audit, here / "april", "--out", here / "statement")
    timed("verify STATEMENT", "verify", here / "statement")
    timed("review", "review", audit, filled_review(audit, here / "filled.xlsx"), "--out", here / "reviewed.parquet")
    timed("sample AUDIT", "sample", audit, "--out", sheet)
    fill_recheck(sheet, march)
    timed("run, rechecked", "run", march, *approved, *sliced, "--labels", sheet, "--out", here / "rechecked")
    timed("review, a recheck", "review", audit, sheet, "--out", here / "rechecked.parquet")


def commands_without_data(work, model):
    time_command("export", "export", model, "--out", fresh_folder(work / "exported") / "onnx")
    for title in ("demo, the first time", "demo, its export cached"):
        time_command(title, "demo", "--out", work / "demo")


def commands_with_model(banking, work, model, rows):
    """The label audit takes the classifier as its encoder, which leaves mostly the work after the encoder."""
    here, month = fresh_folder(work / "with-model"), many_texts(banking, work, rows)
    reference = ["--reference", banking / "reference.parquet"]
    auditor.calibrate(banking / "calibration.parquet", reference=reference[1], model=model, out=here / "baseline")

    def timed(title, *arguments):
        time_command(f"{title}, {rows:,} rows", *arguments)

    timed("run --perturb", "run", month, "--baseline", here / "baseline", "--perturb", "--out", here / "perturbed")
    timed("run, cross-validated", "run", month, "--model", model, *reference, "--out", here / "folds")
    timed("run, a label audit", "run", month, "--encoder", model, "--out", here / "labels")
    timed("explain, a label audit", "explain", here / "labels", "0")
    timed("tune", "tune", "--model", model, *reference, "--calibration", month, "--out", here / "tuned")


def python_calls(data, work, rows):
    here, (march, april), (baseline, candidate) = logged_inputs(data, work, rows)
    table, sheet = pl.read_parquet(march), here / "recheck.parquet"

    def timed(title, function, *arguments, **options):
        return time_call(f"{title}, {rows:,} rows", function, *arguments, **options)

    timed("calibrate(table)", auditor.calibrate, table, logits_column="logits", max_reference=5_000, out=here / "own")
    model = timed("load", auditor.load, baseline)
    timed("Model.predict(table)", model.predict, table)
    timed("sample(table)", auditor.sample, table, label_column="", baseline=baseline, out=here / "to-label.xlsx")
    audit = timed("audit(table)", auditor.audit, table, baseline=baseline, out=here / "march")
    for name in ("rows", "classes", "requirements", "findings"):
        timed(f"Audit.to_frame({name!r})", audit.to_frame, name)
    timed("Audit in a notebook", audit._repr_html_)
    new = auditor.audit(table, baseline=candidate, no_pdf=True, out=here / "new")
    later = auditor.audit(april, baseline=baseline, no_pdf=True, out=here / "april")
    timed("compare", auditor.compare, audit, new, out=here / "comparison")
    timed("pool", auditor.pool, [audit, later], out=here / "statement")
    timed("verify", auditor.verify, audit)
    timed("sample(audit)", auditor.sample, audit, out=sheet)
    fill_recheck(sheet, march)
    timed("review", auditor.review, audit, sheet, out=here / "rechecked.parquet")


def python_calls_with_model(banking, work, model):
    here, texts = fresh_folder(work / "with-model"), pl.read_parquet(many_texts(banking, work, 20_000))["text"]
    exported = time_call("export", auditor.export, model, out=here / "onnx")
    baseline = auditor.calibrate(banking / "calibration.parquet", model=exported, out=here / "baseline")
    loaded = time_call("load, with a model", auditor.load, baseline)
    for rows in (100, len(texts)):
        time_call(f"Model.predict(list), {rows:,} texts", loaded.predict, texts.head(rows).to_list())
