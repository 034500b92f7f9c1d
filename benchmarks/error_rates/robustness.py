"""Robustness on Banking77: the figures, their agreement with transformers, and how often a stability bound is wrong.

python -m benchmarks.error_rates.robustness DATA WORK --banking77-model MODEL

One audit perturbs every row of the test set. Each trial then draws a file from those rows, and the product samples it
and bounds its stability. So the true stability is known, and no text is encoded twice.
"""

import numpy as np
import polars as pl

import auditor
from auditor.core.metrics import METRICS
from auditor.core.perturbations import KINDS, stability_metric
from auditor.runner.perturbation import draw_sample
from auditor.stats.requirements import SIGNIFICANCE_LEVEL
from auditor.stats.stability import PERTURBED_FILE, stability_rate
from benchmarks.support.encoded_data import arguments, model_of
from benchmarks.support.tables import print_header, print_row
from benchmarks.support.timing import many_texts, time_command

FILE_ROWS, SAMPLED_ROWS = 5_000, 1_000


def print_figures(result):
    print_header("kind", "n", "stability", "low", "high", "accuracy before", "after", "caught if changed", "if not")
    for kind in result.stability:
        caught = ("" if share is None else share for share in (kind.caught_changed, kind.caught_unchanged))
        print_row(kind.kind, kind.rows, kind.estimate, kind.low, kind.high, *dict(kind.accuracy).values(), *caught)


def print_agreement(model, lines):
    from transformers import pipeline

    lines = lines.sort(pl.col("text").str.len_chars())
    answers = pipeline("text-classification", model)(lines["text"].to_list(), batch_size=64)
    differing = (lines["predicted"] != pl.Series([answer["label"] for answer in answers])).sum()
    print(f"\nOf {lines.height:,} perturbed texts, transformers predicts {differing} otherwise.")


def draw_file(design, rng, doubt):
    """Return the rows of a file, a key that equal texts share, and any weights."""
    if design == "weighted":  # doubtful rows, whose predictions change most often, are ten times as likely to be in it
        probabilities = np.where(doubt, 10, 1) / np.where(doubt, 10, 1).sum()
        rows = rng.choice(len(doubt), FILE_ROWS, p=probabilities)
        return rows, rng.integers(2**64, size=FILE_ROWS, dtype=np.uint64), 1 / probabilities[rows]
    texts = FILE_ROWS if design == "distinct texts" else 200
    rows, keys = rng.integers(len(doubt), size=texts), rng.integers(2**64, size=texts, dtype=np.uint64)
    copies = np.arange(FILE_ROWS) % texts  # every copy has the same outcome, which is the worst case
    return rows[copies], keys[copies], None


def print_wrong_bounds(lines, doubt, trials):
    """Print how often the lower bound is above the truth, and how often the upper one is below it."""
    truths = dict(lines.group_by("kind").agg(1 - pl.mean("changed")).rows())
    outcomes = lines.select("kind", "row", "changed", group=0)
    print_header("file", *KINDS)
    for design in ("distinct texts", "200 texts, repeated", "weighted"):
        rng, wrong = np.random.default_rng(0), np.zeros((len(KINDS), 2))
        for _ in range(trials):
            rows, keys, weights = draw_file(design, rng, doubt)
            sample = draw_sample(keys, SAMPLED_ROWS, weights)
            sampled = sample.with_columns(row=rows[sample["index"]]).join(outcomes, on="row")
            for index, kind in enumerate(KINDS):
                rate = stability_rate(sampled.filter(kind=kind), METRICS[stability_metric(kind)], 1)[0, 0]
                wrong[index] += (
                    rate.low(SIGNIFICANCE_LEVEL) > truths[kind],
                    rate.high(SIGNIFICANCE_LEVEL) < truths[kind],
                )
        print_row(design, *(f"{low:.1%}, {high:.1%}" for low, high in wrong / trials))


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    parser.add_argument("--large-rows", type=int, default=100_000, help="of the larger file that is timed")
    args = parser.parse_args()
    banking, work, model = args.data / "banking77", args.work / "robustness", model_of(args, "banking77")
    month, baseline = banking / "clean_month.parquet", work / "baseline"
    if not baseline.exists():
        trusted = {name: banking / f"{name}.parquet" for name in ("reference", "calibration")}
        auditor.calibrate(**trusted, model=model, out=baseline)
    options = {"baseline": baseline, "perturb": True, "no_pdf": True}

    usual = auditor.audit(month, out=work / "usual", **options)
    print_figures(usual)
    print_agreement(model, pl.read_parquet(usual.folder / PERTURBED_FILE))
    whole = auditor.audit(month, out=work / "whole", perturb_rows=usual.rows, **options)
    doubt = (whole.to_frame()["credibility"] < 0.2).to_numpy()
    print_wrong_bounds(pl.read_parquet(whole.folder / PERTURBED_FILE), doubt, args.trials)

    print_header("run", "seconds", "CPU seconds", "peak MB")
    for rows, data in ((usual.rows, month), (args.large_rows, many_texts(banking, work, args.large_rows))):
        for option in ("--no-perturb", "--perturb"):
            command = "run", data, "--baseline", baseline, option, "--no-pdf", "--out", work / "timed"
            time_command(f"{rows:,} rows, {option}", *command)


if __name__ == "__main__":
    main()
