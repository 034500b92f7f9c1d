"""Whole audits with refined int8 beside fp32: the predictions that differ, and each predictor's coverage.

    python -m benchmarks.speed.int8_parity DATA WORK --banking77-model MODEL --goemotions-model GOEMOTIONS_MODEL

Each audit calibrates with up to 2,000 reference rows. SST-2 uses DistilBERT.
"""

import argparse
from pathlib import Path

import auditor

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REFERENCE_ROWS = 2000


def audit(data, test, model, precision, work):
    trusted = {"reference": data / "reference.parquet", "max_reference": REFERENCE_ROWS}
    options = {"model": model, "precision": precision, "device": "cpu", "out": work / "baseline"}
    baseline = auditor.calibrate(data / "calibration.parquet", **trusted, **options)
    return auditor.audit(data / test, baseline=baseline, device="cpu", no_pdf=True, out=work / "audit")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--banking77-model", required=True)
    parser.add_argument("--goemotions-model", required=True)
    args = parser.parse_args()

    for name, test, model in [
        ("banking77", "clean_month.parquet", args.banking77_model),
        ("goemotions", "test.parquet", args.goemotions_model),
        ("sst2", "test.parquet", DISTILBERT),
    ]:
        exact, refined = (
            audit(args.data / name, test, model, precision, args.work / name / precision)
            for precision in ("fp32", "int8")
        )
        differing = exact.to_frame()["predicted"].ne_missing(refined.to_frame()["predicted"]).sum()
        print(f"{name}: {differing} of {exact.rows:,} predictions differ in {refined.record.precision}")
        print(f"  verdict: {exact.verdict}, then {refined.verdict}")
        for before, after in zip(exact.predictors, refined.predictors, strict=True):
            print(
                f"  coverage of {before.name}/{before.calibration}: {before.coverage:.2%}, then {after.coverage:.2%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
