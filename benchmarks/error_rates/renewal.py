"""A baseline from twelve sheets that `sample` drew for rules, and the rules that `--threshold auto` then keeps.

    python -m benchmarks.error_rates.renewal DATA WORK [--years 10] [--calibrations 200]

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
from auditor.core.thresholds import Threshold
from auditor.data.texts import text_starts
from auditor.runner.baseline import thresholds as choosing
from auditor.runner.baseline.measures import measure
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.weights import WEIGHT
from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import LoggedSplits, RareClass, precision_and_recall
from benchmarks.support.simulation import Auditor
from benchmarks.support.tables import print_header, print_row

MONTHS, LABELS, MONTH_ROWS, AUDITS = 12, 400, (3_000, 5_000), 3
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
    fresh = stream.pool.table(stream.pool.file(np.arange(len(stream.labels)), stream.labels, np.random.default_rng(1)))
    scored = baseline.decision.applied(baseline.scorer.score(Encoded(stream.pool.logits, texts=text_starts(fresh))))
    rows, names = measure(scored, stream.labels, baseline.predictors, doubting=True), baseline.method.predictors
    unfamiliar = baseline.flagger.flag_texts(rows.least, rows.second, rows.novelty).unfamiliar
    automated = baseline.automation.accepts(rows.doubt, unfamiliar)
    return (
        rows.covered[names.index("lac/pooled")].mean(),
        rows.covered[names.index("lac/classwise")][stream.labels == label].mean(),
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
                renewed = Auditor(stream.pool, rows, max_error=max_error, predictors="knn,lac")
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


def year_of_labels(stream, probabilities, rng):
    """Return the rows of twelve sheets, as the choice of a threshold reads them."""
    months = [rng.integers(len(probabilities), size=MONTH_ROWS[1]) for _ in range(MONTHS)]
    sheets = [sampling.draw(probabilities[month], rng.random(len(month)), LABELS) for month in months]
    drawn = np.concatenate([month[numbers] for month, (numbers, _) in zip(months, sheets, strict=True)])
    frame = pl.DataFrame({WEIGHT: np.concatenate([weights for _, weights in sheets])})
    keys, encoded = np.arange(len(drawn), dtype=np.uint64), Encoded(stream.pool.logits[drawn])
    return EncodedRows(frame.with_columns(text=pl.lit(None, pl.String)), keys, stream.labels[drawn], encoded)


def auto_and_edge(stream, rows, targets):
    """Return the true precision and recall at the threshold of `auto`, and at the last one that passes.

    Under rules on both sides, the second is the middle one that passes. Return None if none does.
    """
    rules = [parse_rule(f"{metric}[{stream.label}]>={target}") for metric, target in targets.items()]
    try:
        with patch.object(choosing, "best_threshold", wraps=choosing.best_threshold) as choice:
            chosen = choosing.choose_threshold(rows, stream.classes, rules)
    except InputError:
        return None
    candidates, trials, _ = choice.call_args.args
    passing = candidates[np.all([trial.passed for trial in trials], axis=0)]
    edge = Threshold(1, passing[len(passing) // 2 if len(targets) > 1 else 0 if "precision" in targets else -1])
    return [precision_and_recall(stream.labels, each.predictions(stream.pool.logits)) for each in (chosen, edge)]


def thresholds(args):
    print_header("problem", "rules", "sheets", "found", "auto", "at the edge")
    for name, rule_sets in RULES.items():
        stream = RareClass(args.data, name)
        designs = {"uniform": np.ones(len(stream.labels)), "weighted": sampling_probabilities(stream)}
        for design, probabilities in designs.items():
            years = [
                year_of_labels(stream, probabilities, np.random.default_rng(seed)) for seed in range(args.calibrations)
            ]
            for targets in rule_sets:
                found = np.array(list(filter(None, (auto_and_edge(stream, rows, targets) for rows in years))))
                broken = (found < [targets.get("precision", 0), targets.get("recall", 0)]).any(axis=2).sum(axis=0)
                cells = [
                    f"{precision:.0%}, {recall:.0%} ({times / len(years):.1%})"
                    for (precision, recall), times in zip(found.mean(axis=0), broken, strict=True)
                ]
                rules = ", ".join(f"{metric} {target:.0%}" for metric, target in targets.items())
                print_row(name, rules, design, len(found) / len(years), *cells)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--calibrations", type=int, default=200)
    args = parser.parse_args()
    if args.years:
        renewals(args)
    if args.calibrations:
        thresholds(args)


if __name__ == "__main__":
    main()
