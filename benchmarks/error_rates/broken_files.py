"""Files from broken pipelines, and nber's real periods, each through the whole `run`.

python -m benchmarks.error_rates.broken_files DATA WORK [--draws 5]
"""

import tempfile
from collections import Counter

import numpy as np
import polars as pl

import auditor
from benchmarks.support.encoded_data import arguments, encoded, model_of
from benchmarks.support.problems import NBER_PERIODS, TEST_FILES
from benchmarks.support.tables import print_header, print_row


def with_logits(rows, logits):
    return rows.with_columns(logits=logits.astype(np.float32))


def predicted(rows):
    return rows["logits"].to_numpy().argmax(axis=1)


def some(rows, rng, share=0.5):
    return rng.random(rows.height) < share


def zero_logits(rows, rng):
    return with_logits(rows, rows["logits"].to_numpy() * ~some(rows, rng)[:, None] + 0.0)


def time_outs(rows, rng):
    """Half the rows are one text under one label, with the logits of some row of another class."""
    other = (
        rows.filter(predicted(rows) != 0)
        .head(1)
        .with_columns(text=pl.lit("ERROR: upstream timeout"), label=pl.lit(0, pl.Int64))
    )
    return pl.concat([rows.filter(some(rows, rng)), *[other] * (rows.height // 2)])


def random_logits(rows, rng):
    return with_logits(rows, rng.normal(size=rows["logits"].to_numpy().shape))


def one_hot(rows, rng, wrong=0.0):
    classes = rows["logits"].dtype.size
    answers = (predicted(rows) + some(rows, rng, wrong) * rng.integers(1, classes, rows.height)) % classes
    return with_logits(rows, np.eye(classes)[answers])


def one_class_grows(rows, rng):
    logits = rows["logits"].to_numpy().copy()
    logits[some(rows, rng, 0.7), 0] += 30
    return with_logits(rows, logits).with_columns(label=None)


def least_confident(rows, rng):
    top = np.sort(rows["logits"].to_numpy())
    lead = top[:, -1] - top[:, -2]
    return rows.with_columns(label=pl.when(pl.Series(lead < np.quantile(lead, 0.2))).then("label"))


def as_is(rows, rng):
    return rows


def no_texts(change):
    return lambda rows, rng: change(rows, rng).drop("text")


def constant_embeddings(rows, rng):
    return rows.with_columns(embedding=np.ones((rows.height, 8), np.float32))


BROKEN = {  # what is done to the trusted files, and to the audited one
    "half the logits are zeros": (as_is, zero_logits),
    "the same, without texts": (no_texts(as_is), no_texts(zero_logits)),
    "half the rows are one error text": (as_is, time_outs),
    "every row ten times": (as_is, lambda rows, rng: pl.concat([rows] * 10)),
    "random logits throughout": (random_logits, random_logits),
    "constant embeddings": (constant_embeddings, constant_embeddings),
    "one-hot answers, 40% of them newly wrong": (one_hot, lambda rows, rng: one_hot(rows, rng, 0.4)),
    "a class vanishes": (as_is, lambda rows, rng: rows.filter(pl.col("label") != rng.choice(rows["label"]))),
    "the labels are the model's answers": (as_is, lambda rows, rng: rows.with_columns(label=predicted(rows))),
    "no labels, and one class takes most answers": (as_is, one_class_grows),
    "only the least confident fifth has labels": (as_is, least_confident),
}


def logged(args, name, file):
    return encoded(args, name, file)[0].select("text", "logits", "embedding", label=pl.col("class").cast(pl.Int64))


def outcome(args, name, trusted, audited, seed):
    rng = np.random.default_rng(seed)
    reference, calibration = (trusted(logged(args, name, file), rng) for file in ("reference", "calibration"))
    columns = {"logits_column": "logits"} | (
        {"embedding_column": "embedding"} if trusted is constant_embeddings else {}
    )
    with tempfile.TemporaryDirectory() as out:
        rows = audited(logged(args, name, TEST_FILES[name]), rng)
        options = {"reference": reference, "calibration": calibration, "out": out, "no_pdf": True}
        result = auditor.audit(rows, **options, **columns)
    return result.verdict, result.findings[result.stories[0].findings[0]].check if result.stories else ""


def periods(args):
    print_header("nber", "rows", "verdict", "accuracy", "coverage", "unknown labels", "stories")
    folder, work = args.data / "nber", args.work
    baseline = auditor.calibrate(
        folder / "calibration.parquet",
        reference=folder / "reference.parquet",
        model=model_of(args, "nber"),
        out=work / "nber",
    )
    for period in NBER_PERIODS:
        result = auditor.audit(
            folder / f"{period}.parquet", baseline=baseline, out=work / f"nber-{period}", no_pdf=True
        )
        stories = "; ".join(f"{each.title} ({each.cause})" for each in result.stories if each.severity != "info")
        figures = result.accuracy, result.predictors[0].coverage, result.counts.unknown / result.rows
        print_row(period, result.rows, result.verdict, *figures, stories)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    print_header("file", *TEST_FILES)
    for kind, changes in BROKEN.items():
        seen = (Counter(outcome(args, name, *changes, seed) for seed in range(args.draws)) for name in TEST_FILES)
        print_row(
            kind,
            *(", ".join(f"{times} {verdict} ({check})" for (verdict, check), times in each.items()) for each in seen),
        )
    periods(args)


if __name__ == "__main__":
    main()
