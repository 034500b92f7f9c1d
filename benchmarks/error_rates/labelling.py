"""How often is a rule called met although the truth lies just under it, when labels come late, or not at all?

python -m benchmarks.error_rates.labelling DATA WORK [--trials 300]

Each trial draws a file of 4,000 rows from a real model's logged scores. The rule asks for a hair more than that file's
true accuracy, so every "met" is wrong. The sheets come from `sample`, and the audits from `run`.
"""

import numpy as np
import polars as pl

from benchmarks.support.encoded_data import arguments
from benchmarks.support.problems import LoggedSplits
from benchmarks.support.simulation import Auditor
from benchmarks.support.tables import print_header, print_row

ROWS, LABELS, ROUNDS = 4_000, 300, 5


def as_drawn(audit, draw, table, rng):
    return [audit([draw([])])]


def late_labels(audit, draw, table, rng):
    """After the sample, the 300 rows that the model is surest of are labelled too."""
    sheet = draw([])
    surest = table.filter(~pl.col("id").is_in(sheet["id"].cast(pl.Int64).implode())).top_k(
        LABELS, by="confidence_score"
    )
    return [audit([sheet, surest.select("id", "label")])]


def hard_rows_blank(audit, draw, table, rng):
    """Two in three of the model's errors are left blank."""
    sheet = draw([])
    blank = table["wrong"].gather(sheet["id"].cast(pl.Int64)) & pl.Series(rng.random(sheet.height) < 2 / 3)
    return [audit([sheet.with_columns(pl.when(~blank).then("label"))])]


def unfinished(audit, draw, table, rng):
    """The last third of the sheet is left blank."""
    return [audit([draw([]).with_columns(pl.when(pl.int_range(pl.len()) < 2 * LABELS // 3).then("label"))])]


def five_looks(audit, draw, table, rng):
    """One sheet is audited after each fifth of it is filled in."""
    sheet = draw([])
    reached = (pl.int_range(pl.len()) < look * LABELS // ROUNDS for look in range(1, ROUNDS + 1))
    return [audit([sheet.with_columns(pl.when(each).then("label"))]) for each in reached]


def five_rounds(audit, draw, table, rng):
    sheets, judged = [], []
    for _ in range(ROUNDS):
        sheets.append(draw(sheets))
        judged.append(audit(sheets))
    return judged


WAYS = {way.__name__: way for way in (as_drawn, late_labels, hard_rows_blank, unfinished, five_looks, five_rounds)}


def trial(splits, simulator, way, seed):
    """Return the requirement as each round judged it."""
    rng = np.random.default_rng(seed)
    file = splits.stream(rng, ROWS)
    table = splits.pool.table(file).with_columns(
        wrong=splits.wrong[file.indices], confidence_score=splits.pool.logits[file.indices].max(axis=1)
    )
    rules = [f"accuracy>={1 - table['wrong'].mean() + 1e-6:.6f}"]

    def audit(sheets):
        return simulator.audit(table.drop("label", "wrong", "confidence_score"), rules, labels=sheets).requirements[0]

    return way(
        audit,
        lambda sheets: simulator.sheet(table.drop("wrong", "confidence_score"), LABELS, rules, sheets),
        table,
        rng,
    )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--data-set", default="20news")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    args = parser.parse_args()
    splits = LoggedSplits(args.data / "logged" / f"{args.data_set}.parquet")
    simulator = Auditor(splits.pool, splits.stream(np.random.default_rng(0), 2_000))
    print_header("labels", "wrongly met", "labels that count", "width of the range")
    for way in (WAYS[name] for name in args.ways):
        trials = [trial(splits, simulator, way, seed + 1) for seed in range(args.trials)]
        met = np.mean([any(each.status == "met" for each in rounds) for rounds in trials])
        last = [rounds[-1] for rounds in trials if rounds[-1].rows]
        width = float(np.median([each.high - each.low for each in last]))
        print_row(way.__name__.replace("_", " "), float(met), f"{np.median([each.rows for each in last]):,.0f}", width)


if __name__ == "__main__":
    main()
