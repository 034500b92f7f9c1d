"""How often a planted topic is named, and how well its rows are marked, beside cleanlab's Datalab; and false alarms.

python -m benchmarks.findings.topics DATA WORK [--trials 20] [--tables planted unchanged nber cost]

Every trial is a whole audit of logged logits and embeddings. The cost is that in a run of a million texts.
"""

import contextlib
import io
import time
import warnings
from unittest.mock import patch

import numpy as np
import polars as pl

import auditor
from auditor.auditing import assess
from benchmarks.support.encoded_data import arguments, encoded, model_of
from benchmarks.support.problems import NBER_PERIODS
from benchmarks.support.timing import many_texts

BANKING = "pay_bill bill_balance bill_due interest_rate routing min_payment order_checks spending_history"
CARDS = "credit_score improve_credit_score credit_limit credit_limit_change apr rewards_balance redeem_rewards"
"""The intents of CLINC150's banking and credit card domains that Banking77 lacks."""
COLUMNS = ["text", "logits", "embedding"]
PLANTED, ROWS = 30, 3_000


def calibrated(args, name, calibration=None):
    reference, classes = encoded(args, name, "reference")
    calibration = encoded(args, name, "calibration")[0] if calibration is None else calibration
    logged = {"logits_column": "logits", "embedding_column": "embedding", "classes": classes}
    trusted = [each.select("label", *COLUMNS) for each in (calibration, reference)]
    return auditor.calibrate(trusted[0], reference=trusted[1], out=args.work / f"topics-{name}", **logged)


def audited(args, baseline, rows):
    return auditor.audit(rows, baseline=baseline, out=args.work / "topics-audit", no_pdf=True, review_budget=0)


def datalab_outliers(reference, rows):
    """Datalab names no topic. It is given the reference rows too, and these are the audited ones that it flags."""
    from cleanlab import Datalab

    features = np.concatenate([reference["embedding"].to_numpy(), rows["embedding"].to_numpy()])
    with contextlib.redirect_stdout(io.StringIO()):
        lab = Datalab({"row": range(len(features))})
        lab.find_issues(features=features, issue_types={"outlier": {}})
    return lab.get_issues("outlier")["is_outlier_issue"].to_numpy()[reference.height :]


def planted(args):
    baseline, month = calibrated(args, "banking77"), encoded(args, "banking77", "clean_month")[0]
    others, reference = (
        encoded(args, "banking77", "reference", folder="clinc150")[0],
        encoded(args, "banking77", "reference")[0],
    )
    print(
        "| intent | named | marked rows that are its own | its rows marked | Datalab: own | marked | words |\n"
        + "| --- " * 7
        + "|"
    )
    for intent in f"{BANKING} {CARDS}".split():
        figures, words = [], ""
        for seed in range(args.trials):
            parts = others.filter(label=intent).sample(PLANTED, seed=seed), month.sample(ROWS - PLANTED, seed=seed)
            result = audited(args, baseline, rows := pl.concat(each.select(COLUMNS) for each in parts))
            marked = pl.read_parquet(result.folder / "rows.parquet")["topic"].is_not_null().to_numpy()
            if marked[:PLANTED].any():
                figures.append([marked[:PLANTED].sum() / marked.sum(), marked[:PLANTED].mean()])
                words = ", ".join(result.topics[0].words[:3])
        flagged = datalab_outliers(reference, rows)
        shares = [len(figures) / args.trials, *np.mean(figures or [[np.nan] * 2], axis=0)]
        shares += [flagged[:PLANTED].sum() / max(flagged.sum(), 1), flagged[:PLANTED].mean()]
        print(f"| {intent} | {' | '.join(f'{each:.0%}' for each in shares)} | {words} |", flush=True)


def unchanged(args):
    """Each split's second half is audited as it is, and with each class thinned to a share of its own."""
    held = pl.concat(encoded(args, "banking77", file)[0] for file in ("calibration", "clean_month"))
    alarms = {"unchanged": [], "a strongly changed mix": []}
    for seed in range(5 * args.trials):
        rng, rows = np.random.default_rng(seed), held.sample(fraction=1, shuffle=True, seed=seed)
        baseline, rest = calibrated(args, "banking77", rows.head(2_000)), rows[2_000:]
        kept = rng.random(rest.height) < (rng.random(77) ** 4)[rest["class"].to_numpy()]
        for title, file in zip(alarms, (rest.head(ROWS), rest.filter(kept)), strict=True):
            warned = {
                each.check
                for each in audited(args, baseline, file.select("label", *COLUMNS)).findings
                if each.severity == "warn"
            }
            alarms[title].append(["new_topic" in warned, bool(warned - {"class_vanished"}), bool(warned)])
    print("| file | new_topic | any warning but class_vanished | any warning |\n" + "| --- " * 4 + "|")
    for title, found in alarms.items():
        print(f"| {title} | {' | '.join(f'{each:.0%}' for each in np.mean(found, axis=0))} |", flush=True)


def nber(args):
    baseline, reference = calibrated(args, "nber"), encoded(args, "nber", "reference")[0]
    print("| period | new topics (rows) | Datalab's outliers | of them in a topic |\n" + "| --- " * 4 + "|")
    for period in NBER_PERIODS:
        rows = encoded(args, "nber", period)[0]
        result, flagged = audited(args, baseline, rows.select(COLUMNS)), datalab_outliers(reference, rows)
        marked = pl.read_parquet(result.folder / "rows.parquet")["topic"].is_not_null().to_numpy()
        named = "; ".join(f"{', '.join(each.words[:3])} ({each.rows})" for each in result.topics) or "none"
        print(f"| {period} | {named} | {flagged.sum()} | {(flagged & marked).sum()} |", flush=True)


def cost(args):
    banking, marking = args.data / "banking77", []

    def timed(*given, real=assess.mark_topics):
        start, found = time.perf_counter(), real(*given)
        marking.append(time.perf_counter() - start)
        return found

    trusted = {role: banking / f"{role}.parquet" for role in ("reference", "calibration")}
    baseline = auditor.calibrate(model=model_of(args, "banking77"), out=args.work / "topics-model", **trusted)
    texts = many_texts(banking, args.work, 1_000_000)
    with patch.object(assess, "mark_topics", timed):
        start, result = time.perf_counter(), audited(args, baseline, texts)
    whole = time.perf_counter() - start
    print(f"{len(result.topics)} topics were found and marked in {marking[0]:.1f} s of the run's {whole:.0f} s")


def main():
    tables = {each.__name__: each for each in (planted, unchanged, nber, cost)}
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--tables", nargs="+", default=list(tables), choices=tables)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
