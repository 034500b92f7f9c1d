"""How often `compare` gives each verdict, beside a gate that approves a candidate whose accuracy is within the margin.

python -m benchmarks.error_rates.comparisons DATA WORK [--trials 1000]

Two real classifiers score Banking77's held-out rows: the model, and its nearest neighbours. Each trial draws rows with
replacement. Where the two differ, a coin decides which is the old one, so they are equally good in every class. The
rows then take the place of those of a real audit, and are paired and judged as `compare` does it.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

import auditor
from auditor.commands.compare.command import open_audit
from auditor.commands.compare.judge import judge_models
from auditor.commands.compare.pairing import pair_rows
from auditor.conformal.scorer import fit_scorer
from auditor.core.settings import Method
from benchmarks.support.designs import DESIGNS, MARGIN
from benchmarks.support.encoded_data import arguments, as_encoded, encoded

VERDICTS = ("better", "no_worse", "undecided", "worse")


CANDIDATES = {
    "equally good": (0, False),
    "worse by the margin": (-MARGIN, False),
    "2 points better, but one class loses 3 in 4": (0.02, True),
}


def predictions(rng, held, drawn, change, fallen):
    """Return both models' predictions. `change` is the true change in accuracy, before any class loses its recall."""
    truth, model, knn, second = (held[name].to_numpy() for name in ("label", "model", "knn", "second"))
    flips = (model == truth) != (knn == truth)
    gains = rng.random(len(drawn)) < 0.5 + flips[drawn] * change / (2 * flips.mean())
    by_model = gains == (model == truth)[drawn]
    old, new = np.where(by_model, knn[drawn], model[drawn]), np.where(by_model, model[drawn], knn[drawn])
    if fallen:
        given_up = (new == rng.choice(np.unique(truth))) & (rng.random(len(drawn)) < 0.75)
        new = np.where(given_up, np.where(new == model[drawn], second[drawn], model[drawn]), new)
    return old, new


def compared(audit, rows):
    old, new = (replace(audit, rows=rows.with_columns(predicted=each)) for each in ("old_answer", "new_answer"))
    return judge_models(old, new, pair_rows(old, new), MARGIN)


def trial(rng, audit, held, design, change, fallen):
    drawn = rng.integers(held.height, size=design.rows)
    probabilities = np.where(held["hard"].to_numpy()[drawn] & design.weighted, 4.0, 1.0)
    probabilities = np.minimum(probabilities * design.labels / probabilities.sum(), 1)
    sampled = pl.lit(pl.Series(rng.random(design.rows) < probabilities))
    old, new = (pl.Series(each, dtype=pl.String) for each in predictions(rng, held, drawn, change, fallen))
    rows = pl.DataFrame({"truth": held["label"][drawn], "old_answer": old, "new_answer": new}).with_columns(
        label=pl.when(sampled).then("truth"), weight=pl.when(sampled).then(pl.Series(1 / probabilities))
    )
    rows = (rows.drop_nulls("label") if design.alone else rows).with_row_index("row")
    rows = rows.with_columns(id=pl.col("row").cast(pl.String), credibility=0.5, novelty_score=0.0, duplicate=False)
    comparison, to_label = compared(audit, rows)
    if design.sheet:
        late = pl.col("row").is_in(to_label["row"].head(design.sheet).implode())
        label, weight = pl.when(late).then("truth").otherwise("label"), pl.when(late).then(0.0).otherwise("weight")
        comparison, _ = compared(audit, rows.with_columns(label=label, weight=weight))
    return comparison


def held_out(args):
    """The rows with both classifiers' predictions, and an audit of some of them."""
    reference, classes = encoded(args, "banking77", "reference")
    calibration, month = (encoded(args, "banking77", file)[0] for file in ("calibration", "clean_month"))
    held, names = pl.concat([calibration, month]), np.array(classes)
    scored = fit_scorer(as_encoded(reference), reference["class"].to_numpy(), Method(), "cpu").score(as_encoded(held))
    distance = scored.knn.min(axis=1)
    logged = ["id", "label", "logits"]
    result = auditor.audit(
        month.select(logged),
        calibration=calibration.select(logged),
        logits_column="logits",
        classes=classes,
        out=args.work / "compared-audit",
        no_pdf=True,
    )
    return open_audit(result.folder), held.select(
        "label",
        model=names[scored.predicted],
        knn=names[scored.knn.argmin(axis=1)],
        second=names[held["logits"].to_numpy().argsort(axis=1)[:, -2]],
        hard=distance > np.quantile(distance, 0.8),
    )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    args = parser.parse_args()
    audit, held = held_out(args)
    print(f"| candidate | labels | {' | '.join(VERDICTS)} | gate | interval holds |\n" + "| --- " * 8 + "|")
    for title, (change, fallen) in CANDIDATES.items():
        for name, design in DESIGNS.items():
            rng = np.random.default_rng(0)
            found = [trial(rng, audit, held, design, change, fallen) for _ in range(args.trials)]
            verdicts = Counter(each.verdict for each in found)
            shares = [verdicts[each] / args.trials for each in VERDICTS]
            shares.append(np.mean([(each.accuracy_change or 0) >= -MARGIN for each in found]))
            holds = "" if fallen else f"{np.mean([each.low <= change <= each.high for each in found]):.1%}"
            print(f"| {title} | {name} | {' | '.join(f'{each:.1%}' for each in shares)} | {holds} |", flush=True)


if __name__ == "__main__":
    main()
