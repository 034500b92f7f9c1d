"""A baseline from twelve sheets that `sample` drew for rules, and the rules that `--threshold auto` then keeps.

    python -m benchmarks.error_rates.renewal DATA WORK [--years 20] [--calibrations 400]

Each month is drawn from a problem's held-out rows, and all those rows give the truth.
"""

from collections import defaultdict
from unittest.mock import patch

import numpy as np
import polars as pl

from auditor.commands.sample import command as sampling
from auditor.core.messages import InputError
from auditor.core.records.rows import Encoded
from auditor.core.rules import parse_rule
from auditor.runner.baseline.measures import measure
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.thresholds import choose_threshold
from auditor.runner.baseline.weights import WEIGHT
from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import LoggedSplits, RareClass, precision_and_recall
from benchmarks.support.simulation import Auditor
from benchmarks.support.tables import print_header, print_row

MONTHS, LABELS, MONTH_ROWS, AUDITS = 12, 400, (3_000, 5_000), 2
STREAMS = {  # the class that the sheets are drawn for, and the error limit for automation
    "goemotions/fear": (1, 0.01),
    "20news": (3, 0.05),
    "imdb": (1, 0.05),
}
RULES = {
    "goemotions/love": [{"recall": 0.25}, {"recall": 0.8}, {"precision": 0.65}, {"precision": 0.6, "recall": 0.25}],
    "goemotions/fear": [{"recall": 0.25}, {"precision": 0.5}, {"precision": 0.4, "recall": 0.3}],
    "20news/3": [{"recall": 0.85}, {"precision": 0.8}, {"precision": 0.7, "recall": 0.6}],
}


def open_stream(data, name):
    return RareClass(data, name) if "/" in name else LoggedSplits(data / "logged" / f"{name}.parquet")


def sheet_rules(stream, label):
    return [f"{metric}[{stream.classes[label]}]>=50%" for metric in ("precision", "recall")]


def year_of_sheets(stream, approved, label, rng):
    """Return twelve filled sheets as one table, with each row's logged scores."""
    sheets = []
    for _ in range(MONTHS):
        month = stream.pool.table(stream.stream(rng, rng.integers(*MONTH_ROWS)))
        sheet = approved.sheet(month, LABELS, sheet_rules(stream, label))
        sheets.append(sheet.with_columns(month["logits"].gather(sheet["id"].cast(pl.Int64))))
    return pl.concat(sheets)


def true_figures(stream, baseline, label):
    """Return the marginal coverage, the class's classwise coverage and the automated error, over the whole pool."""
    scored = baseline.decision.applied(baseline.scorer.score(Encoded(stream.pool.logits)))
    rows, names = measure(scored, stream.labels, baseline.predictors, doubting=True), baseline.method.predictors
    unfamiliar = baseline.flagger.flag_texts(rows.least, rows.second, rows.novelty).unfamiliar
    automated = baseline.automation.accepts(rows.doubt, unfamiliar)
    return (
        rows.covered[names.index("knn/pooled")].mean(),
        rows.covered[names.index("knn/classwise")][stream.labels == label].mean(),
        (automated & ~rows.right).sum() > baseline.automation.max_error * automated.sum(),
        automated.mean(),
    )


def renewals(args):
    columns = ("marginal coverage", "classwise coverage", "error limit broken", "automated", "audits that warn or fail")
    print_header("stream", "calibration rows", "kept", *columns)
    for name, (label, max_error) in STREAMS.items():
        stream, rng, outcomes = open_stream(args.data, name), np.random.default_rng(0), defaultdict(list)
        approved = Auditor(stream.pool, stream.stream(rng, 3_000))
        for _ in range(args.years):
            sheets = year_of_sheets(stream, approved, label, rng)
            choices = {
                "twelve sheets": sheets,
                "the same, weights ignored": sheets.drop("weight", "sample"),
                "as many uniform rows": stream.stream(rng, sheets.height),
            }
            months = [stream.pool.table(stream.stream(rng, MONTH_ROWS[0])) for _ in range(AUDITS)]
            months = [month.with_columns(label=pl.when(pl.col("id") < LABELS).then("label")) for month in months]
            for choice, rows in choices.items():
                renewed = Auditor(stream.pool, rows, max_error=max_error)
                alarms = np.mean([renewed.audit(month).verdict in ("warn", "fail") for month in months])
                outcomes[choice].append(
                    (renewed.baseline.kept.sum(), *true_figures(stream, renewed.baseline, label), alarms)
                )
        for choice, figures in outcomes.items():
            kept, *shares = np.mean(figures, axis=0).tolist()
            print_row(name, choice, f"{kept:,.0f}", *shares)


def sampling_probabilities(stream):
    """Return the probability with which `sample` draws each of the pool's rows."""
    approved = Auditor(stream.pool, stream.stream(np.random.default_rng(0), 3_000))
    pool = stream.pool.table(stream.pool.file(np.arange(len(stream.labels)), stream.labels))
    with patch.object(sampling, "draw", wraps=sampling.draw) as draw:
        approved.sheet(pool, pool.height * LABELS // MONTH_ROWS[1], sheet_rules(stream, 1))
    return draw.call_args.args[0]


def auto(stream, probabilities, targets, rng):
    """Return the true precision and recall at the threshold that a year's labels give, or None if they give none."""
    drawn, weights = [], []
    for _ in range(MONTHS):
        month = rng.integers(len(probabilities), size=MONTH_ROWS[1])
        numbers, of_sheet = sampling.draw(probabilities[month], rng.random(len(month)), LABELS)
        drawn, weights = [*drawn, *month[numbers]], [*weights, *of_sheet]
    frame = pl.DataFrame({WEIGHT: weights}).with_columns(text=pl.lit(None, pl.String))
    keys, logits = np.arange(len(drawn), dtype=np.uint64), stream.pool.logits
    rules = [parse_rule(f"{metric}[{stream.label}]>={target}") for metric, target in targets.items()]
    try:
        threshold = choose_threshold(
            EncodedRows(frame, keys, stream.labels[drawn], Encoded(logits[drawn])), stream.classes, rules
        )
    except InputError:
        return None
    return dict(
        zip(("precision", "recall"), precision_and_recall(stream.labels, threshold.predictions(logits)), strict=True)
    )


def thresholds(args):
    print_header("problem", "rules", "sheets", "threshold found", "rule broken", "precision", "recall")
    for name, rule_sets in RULES.items():
        stream = RareClass(args.data, name)
        designs = {"uniform": np.ones(len(stream.labels)), "weighted": sampling_probabilities(stream)}
        for targets in rule_sets:
            for design, probabilities in designs.items():
                outcomes = (
                    auto(stream, probabilities, targets, np.random.default_rng(seed))
                    for seed in range(args.calibrations)
                )
                found = list(filter(None, outcomes))
                broken = sum(any(truth[metric] < target for metric, target in targets.items()) for truth in found)
                means = [float(np.mean([truth[metric] for truth in found])) for metric in ("precision", "recall")]
                rules = ", ".join(f"{metric} {target:.0%}" for metric, target in targets.items())
                print_row(name, rules, design, len(found) / args.calibrations, broken / args.calibrations, *means)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--years", type=int, default=20)
    parser.add_argument("--calibrations", type=int, default=400)
    args = parser.parse_args()
    if args.years:
        renewals(args)
    if args.calibrations:
        thresholds(args)


if __name__ == "__main__":
    main()
