"""Time and peak memory of whole commands, as files, classes and reference sets grow.

python -m benchmarks.speed.scale DATA WORK BANKING77_MODEL [--cases banking77 texts logits ...]

The cases `lifecycle`, `model` and `python` cover every other command and Python call, on a small and a large input.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import polars as pl

import auditor
from benchmarks.support import lifecycle
from benchmarks.support.timing import many_texts, time_command, write_in_parts

CASES = ["banking77", "texts", "logits", "classes", "p-values", "reference", "rules", "files", "predict"]
CASES += ["lifecycle", "model", "python"]


def logged(work, name, rows, classes, width=0):
    """Gaussian logits, and embeddings, around each class's own."""
    rng, centres = np.random.default_rng(list(name.encode())), np.random.default_rng(0).normal(size=(classes, width))

    def part(start, count):
        labels = rng.integers(classes, size=count)
        logits = rng.standard_normal((count, classes), np.float32)
        logits[np.arange(count), labels] += 2 + np.log(classes) / 2
        vectors = (0.2 * centres[labels] + rng.standard_normal((count, width), np.float32)).astype(np.float32)
        return pl.DataFrame({"label": labels, "logits": logits, **({"vector": vectors} if width else {})})

    return write_in_parts(work / f"{name}-{rows}x{classes}.parquet", rows, part)


def from_logged(work, title, reference, calibration, audited, classes, width=0):
    files = [
        logged(work, name, rows, classes, width) for name, rows in (("reference", reference), ("held", calibration))
    ]
    options = ["--logits-column", "logits", *(["--embedding-column", "vector"] if width else [])]
    time_command(
        f"{title}: calibrate",
        "calibrate",
        "--reference",
        files[0],
        "--calibration",
        files[1],
        *options,
        "--out",
        work / title,
    )
    for rows in audited:
        data = logged(work, "audited", rows, classes, width)
        time_command(f"{title}: run, {rows:,} rows", "run", data, "--baseline", work / title, "--out", work / "audit")


def with_rules(work):
    """`sample` on a million unlabelled rows of 77 classes, and a run with a hundred rules beside one with none."""
    from_logged(work, "77 classes", 5_000, 5_000, [], classes=77)
    baseline, unlabelled = ["--baseline", work / "77 classes"], logged(work, "audited", 1_000_000, 77)
    rules = ["--require", "accuracy>=80%", "--require", "precision[*]>=70%", "--require", "recall[3]>=70%"]
    sheet = work / "to-label.xlsx"
    time_command(
        "sample, 1,000,000 rows", "sample", unlabelled, *baseline, *rules, "--label-column", "", "--out", sheet
    )
    hundred = [
        word for rule in range(100) for word in ("--require", f"{('recall', 'precision')[rule % 2]}[{rule // 2}]>=85%")
    ]
    for title, options in [("no rules", []), ("100 rules", hundred)] * 3:
        time_command(
            f"run, 3,000 rows, {title}",
            "run",
            logged(work, "audited", 3_000, 77),
            *baseline,
            *options,
            "--out",
            work / "audit",
        )


def in_small_files(work):
    from_logged(work, "10 logged logits", 5_000, 5_000, [], classes=10)
    whole, folder = logged(work, "audited", 20_000, 10), work / "small-files"
    folder.mkdir(exist_ok=True)
    for number, rows in enumerate(pl.read_parquet(whole).iter_slices(10)):
        rows.write_parquet(folder / f"{number:04}.parquet")
    for title, data in [("one file", whole), ("2,000 files", folder)] * 3:
        time_command(
            f"run --no-pdf, 20,000 rows in {title}",
            "run",
            data,
            "--baseline",
            work / "10 logged logits",
            "--out",
            work / "audit",
            "--no-pdf",
        )


def predicting(work, banking, model):
    """One text at a time from a loaded baseline, and a file beside `run`."""
    trusted = {role: banking / f"{role}.parquet" for role in ("reference", "calibration")}
    baseline, month = (
        auditor.calibrate(model=model, max_error=0.05, out=work / "automating", **trusted),
        banking / "clean_month.parquet",
    )
    loaded, times = auditor.load(baseline), []
    for text in pl.read_parquet(month)["text"].head(1_000):
        start = time.perf_counter()
        loaded.predict(text)
        times.append(time.perf_counter() - start)
    print(
        f"| one text: median {1000 * np.median(times):.1f} ms, and 99 in 100 within "
        f"{1000 * np.quantile(times, 0.99):.1f} ms | | | |"
    )
    for _ in range(2):
        time_command(
            "predict, 3,080 rows", "predict", month, "--baseline", baseline, "--out", work / "predictions.parquet"
        )
        time_command(
            "run --no-pdf, 3,080 rows", "run", month, "--baseline", baseline, "--out", work / "audit", "--no-pdf"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="keeps the generated files; about 5 GB")
    parser.add_argument("model", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    args = parser.parse_args()
    work, banking = args.work, args.data / "banking77"
    work.mkdir(parents=True, exist_ok=True)
    os.environ["CONFIDE_AUDIT_CACHE"] = str(work / "cache")
    baseline = ["--baseline", work / "banking77", "--out", work / "audit"]
    print("| command | seconds | CPU seconds | peak MB |\n| --- | --- | --- | --- |")
    if {"banking77", "texts"} & set(args.cases):
        trusted = ["--reference", banking / "reference.parquet", "--calibration", banking / "calibration.parquet"]
        time_command("banking77: calibrate", "calibrate", "--model", args.model, *trusted, "--out", work / "banking77")
    if "banking77" in args.cases:
        time_command("--help", "--help")
        time_command("banking77: run, 3,172 rows", "run", banking / "bad_month.parquet", *baseline)
    if "texts" in args.cases:
        for rows in (100_000, 1_000_000):
            time_command(f"banking77: run, {rows:,} rows", "run", many_texts(banking, work, rows), *baseline)
    if "logits" in args.cases:
        from_logged(work, "10 logged logits", 5_000, 5_000, [10_000_000], classes=10)
        from_logged(work, "2 logged logits", 5_000, 5_000, [10_000_000], classes=2)
    if "classes" in args.cases:
        from_logged(work, "1,000 classes", 10_000, 20_000, [25_000, 50_000, 100_000], classes=1_000)
    if "p-values" in args.cases:
        from_logged(work, "77 classes", 5_000, 5_000, [], classes=77)
        for rows in (100_000, 1_000_000):
            given = [logged(work, "audited", rows, 77), "--baseline", work / "77 classes", "--p-values"]
            time_command(f"run --p-values, {rows:,} rows", "run", *given, "--out", work / "audit")
            time_command(f"predict --p-values, {rows:,} rows", "predict", *given, "--out", work / "p-values.parquet")
    if "reference" in args.cases:
        from_logged(work, "reference of 1,000,000 x 384", 1_000_000, 2_000, [2_000], classes=10, width=384)
    if "rules" in args.cases:
        with_rules(work)
    if "files" in args.cases:
        in_small_files(work)
    if "predict" in args.cases:
        predicting(work, banking, args.model)
    if "lifecycle" in args.cases:
        for rows in (2_000, 200_000):
            lifecycle.commands_on_logged_scores(args.data, work, rows)
    if "model" in args.cases:
        lifecycle.commands_without_data(work, args.model)
        for rows in (1_000, 20_000):
            lifecycle.commands_with_model(banking, work, args.model, rows)
    if "python" in args.cases:
        for rows in (2_000, 200_000):
            lifecycle.python_calls(args.data, work, rows)
        lifecycle.python_calls_with_model(banking, work, args.model)


if __name__ == "__main__":
    main()
